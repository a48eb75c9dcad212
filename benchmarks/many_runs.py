"""Time runs in a batch against one run on a core, in the README's loop and in `compare`."""

import argparse
import itertools
from functools import cache, partial
from pathlib import Path
from statistics import median

import torch
from botorch.test_functions import SyntheticTestFunction
from scipy.stats import ks_2samp

from benchmarks import batched_loop, synthetic
from benchmarks.saved_tables import SavedTables
from benchmarks.timing import seconds
from fabolas_botorch.benchmark import Problem, compare

TRIALS = 30
PARAMETERS = 2, 8

_TIMES = "One run on a core, ms", "For each run, ms", "Ratio"
LOOP_HEADER = "Parameters", "Runs", "Precision", *_TIMES
COMPARE_HEADER = "Parameters", "Runs", *_TIMES, "p of the test"


class Smooth(SyntheticTestFunction):
    """The timing problem of `synthetic`. Its regrets are from a bound, which shifts them all."""

    _optimal_value = 0.08

    def __init__(self, dims):
        self.dim, self.continuous_inds = dims + 1, list(range(dims + 1))
        super().__init__(bounds=[(0.0, 1.0)] * self.dim)

    def _evaluate_true(self, X):
        return synthetic.loss_and_cost(X)[0].squeeze(-1)

    evaluate_true = _evaluate_true  # BoTorch's would check the points, and wait for the device.


def problem_of(dims):
    return Problem.from_function(Smooth(dims), lambda X: synthetic.loss_and_cost(X)[1])


def batch_sizes(device):
    return [1, 64] if device == "cpu" else [1, 64, 1024]


def loop_jobs(device, sizes, parameters=PARAMETERS, trials=TRIALS, repeats=7):
    """Return a job for each figure of the README's loop. The largest batches come last."""
    cases = itertools.product(sizes, ["float64", "float32"], parameters)
    return [partial(loop_row, *case, device, trials, repeats) for case in cases]


def loop_row(runs, precision, dims, device, trials, repeats):
    labels = str(dims), f"{runs:,}"
    if precision == "float32":
        error = _float32_error(dims, trials, device)
        if not error <= batched_loop.FLOAT32_TOLERANCE:
            yield *labels, f"float32 is not timed, since its error is {error:.0e}", "", "", ""
            return
    core = _loop_milliseconds(1, "float64", dims, "cpu", trials, repeats)
    batch = _loop_milliseconds(runs, precision, dims, device, trials, repeats)
    name = f"float32 (error {error:.0e})" if precision == "float32" else precision
    yield *labels, name, *_times(core, batch)


_float32_error = cache(batched_loop.float32_error)


@cache
def _loop_milliseconds(runs, precision, dims, device, trials, repeats):
    step = batched_loop.warm_step(runs, dims, trials, device, getattr(torch, precision))
    return 1000 * median(seconds(step, device) for _ in range(repeats)) / runs


def compare_jobs(device, sizes, parameters=PARAMETERS, trials=TRIALS, alone=16):
    """Return a job for each figure of `compare`, which always works in float64."""
    cases = itertools.product(sizes, parameters)
    return [partial(compare_row, *case, device, trials, alone) for case in cases]


def compare_row(runs, dims, device, trials, alone):
    """The test is whether the regrets in a batch are like those of runs alone on the CPU."""
    _compared(2, 2, dims, device, 6)  # This warms everything up.
    core, looped = _compared(alone, 1, dims, "cpu", trials)
    # On the CPU, batches of one run have just been timed.
    seeds = alone if (runs, device) == (1, "cpu") else runs
    batch, batched = _compared(seeds, runs, dims, device, trials)
    p = f"{ks_2samp(looped, batched).pvalue:.2f}" if runs > 1 else ""
    yield str(dims), f"{runs:,}", *_times(core, batch), p


@cache
def _compared(seeds, batch_size, dims, device, trials):
    """Return the milliseconds for each run and step, and the final regrets."""
    problem, found = problem_of(dims), []
    options = {"device": device, "batch_size": batch_size, "progress": False}
    taken = seconds(
        lambda: found.append(compare(problem, ["fabolas"], seeds, trials, **options)), device
    )
    return 1000 * taken / (seeds * trials), found[0].scores().regret


def _times(core, batch):
    return f"{core:.1f}", f"{batch:.2f}", f"{core / batch:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--alone", type=int, default=32, help="runs of compare, one at a time")
    parser.add_argument("--only", choices=["loop", "compare"])
    parser.add_argument("--out", type=Path, default=Path("results/many_runs.md"))
    args = parser.parse_args()
    torch.set_num_threads(1)
    sizes, tables = batch_sizes(args.device), SavedTables(args.out)
    if args.only != "compare":
        tables.add("The README's loop", LOOP_HEADER, loop_jobs(args.device, sizes))
    if args.only != "loop":
        tables.add("compare", COMPARE_HEADER, compare_jobs(args.device, sizes, alone=args.alone))
    tables.exit_if_any_failed()


if __name__ == "__main__":
    main()
