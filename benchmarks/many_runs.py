"""Time runs in a batch against runs in a loop, and test that their regrets are alike."""

import argparse

import torch
from botorch.test_functions import SyntheticTestFunction
from scipy.stats import ks_2samp

from benchmarks import synthetic
from benchmarks.timing import seconds, table
from fabolas_botorch.benchmark import Problem, compare

TRIALS = 30


class Smooth(SyntheticTestFunction):
    """The timing problem of `synthetic`. Its regrets are from a bound, which shifts them all."""

    _optimal_value = 0.08

    def __init__(self, dims):
        self.dim, self.continuous_inds = dims + 1, list(range(dims + 1))
        super().__init__(bounds=[(0.0, 1.0)] * self.dim)

    def _evaluate_true(self, X):
        return synthetic.loss_and_cost(X)[0].squeeze(-1)


def problem_of(dims):
    return Problem.from_function(Smooth(dims), lambda X: synthetic.loss_and_cost(X)[1])


def timed(problem, runs, batch_size, device, trials=TRIALS):
    """Return the milliseconds for each run and step, and the final regrets."""
    found, options = [], {"device": device, "batch_size": batch_size, "progress": False}
    taken = seconds(
        lambda: found.append(compare(problem, ["fabolas"], runs, trials, **options)), device
    )
    return 1000 * taken / (runs * trials), found[0].scores().regret


def rows(device, sizes, alone, trials=TRIALS):
    for dims in 2, 8:
        timed(problem := problem_of(dims), 2, 2, device, 6)  # This warms everything up.
        loop, looped = timed(problem, alone, 1, "cpu", trials)
        for size in sizes:
            batch, batched = timed(problem, size, size, device, trials)
            times = f"{loop:.1f}", f"{batch:.2f}", f"{loop / batch:.1f}"
            yield str(dims), f"{size:,}", *times, f"{ks_2samp(looped, batched).pvalue:.2f}"


HEADER = "Parameters", "Runs", "In a loop on a core, ms", "In a batch, ms", "Ratio", "p of the test"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--alone", type=int, default=32, help="runs in the loop")
    args = parser.parse_args()
    torch.set_num_threads(1)
    sizes = [64] if args.device == "cpu" else [64, 1024]
    print(table(list(rows(args.device, sizes, args.alone)), HEADER))
