"""Count the tensor calls of one batched step, and its waits for the device, on a pretend GPU.

On a GPU, each call has a fixed cost however small its tensors are, and each wait leaves the device
idle. The runs of a batch share those costs, as long as the counts do not grow with their number.
"""

import argparse
import itertools
from collections import Counter
from statistics import mean
from typing import NamedTuple

import torch

from benchmarks import batched_loop, many_runs, synthetic
from benchmarks.timing import table
from fabolas_botorch.benchmark import Problem, compare
from tests.pretend_gpu import pretend_gpu

HEADER = "A step of", "Runs", "Calls", "Waits", "Waits in the worst step"


class Counts(NamedTuple):
    calls: int
    waits_at: Counter


def loop_steps(runs, dims, trials, steps):
    """Return the counts of each of that many steps of the README's loop."""
    with pretend_gpu() as device:
        step = batched_loop.warm_step(runs, dims, trials - steps + 1, "cuda")
        totals = [_totals(device)]
        for _ in range(steps):
            step()
            totals.append(_totals(device))
    return _differences(totals)


def compare_steps(method, runs, dims, trials, steps):
    """Return the counts of each of the last steps of a method in `compare`."""
    totals = []

    def cost(X):  # It is called once in each step.
        totals.append(_totals(device))
        return synthetic.loss_and_cost(X)[1]

    problem = Problem.from_function(many_runs.Smooth(dims), cost)
    with pretend_gpu() as device:
        compare(problem, [method], runs, trials, device="cuda", batch_size=runs, progress=False)
    return _differences(totals)[-steps:]


def _totals(device):
    return Counts(device.calls, device.waits_at.copy())


def _differences(totals):
    return [
        Counts(b.calls - a.calls, b.waits_at - a.waits_at) for a, b in itertools.pairwise(totals)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    kinds = ["loop", "fabolas", "ei", "gibbon"]
    parser.add_argument("--of", nargs="+", choices=kinds, default=kinds[:2])
    parser.add_argument("--runs", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--parameters", type=int, default=2)
    parser.add_argument("--trials", type=int, default=many_runs.TRIALS, help="at the last step")
    parser.add_argument("--steps", type=int, default=4, help="over which to average")
    parser.add_argument("--where", action="store_true", help="list the lines that wait")
    args = parser.parse_args()
    if not 0 < args.steps < args.trials - 1:
        parser.error("--steps must be from 1 to two less than --trials.")
    torch.set_num_threads(1)
    print(table([], HEADER))
    places = []
    for kind, runs in itertools.product(args.of, args.runs):
        sizes = runs, args.parameters, args.trials, args.steps
        steps = loop_steps(*sizes) if kind == "loop" else compare_steps(kind, *sizes)
        name = "the README's loop" if kind == "loop" else f'`"{kind}"` in `compare`'
        calls, waits = mean(s.calls for s in steps), [s.waits_at.total() for s in steps]
        print(
            f"| {name} | {runs:,} | {calls:,.0f} | {mean(waits):.0f} | {max(waits)} |", flush=True
        )
        for line, count in sum((s.waits_at for s in steps), Counter()).most_common():
            places.append((name, f"{runs:,}", line, f"{count / len(steps):.2f}"))
    if args.where:
        print("\n" + table(places, ("A step of", "Runs", "Line", "Waits")))


if __name__ == "__main__":
    main()
