"""Count the tensor calls of one batched step, and its waits for the device, on a pretend GPU.

On a GPU, each call has a fixed cost however small its tensors are, and each wait leaves the device
idle. The runs of a batch share those costs, as long as the counts do not grow with their number.
"""

import itertools
from collections import Counter
from typing import NamedTuple

from benchmarks.speed import batched_loop, synthetic
from fabolas_botorch.benchmark import Problem, compare
from tests.pretend_gpu import pretend_gpu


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

    def loss(X):
        return synthetic.loss_and_cost(X)[0].squeeze(-1)

    problem = Problem.from_function(loss, cost, bounds=synthetic.bounds(dims), optimal_value=0)
    with pretend_gpu() as device:
        compare(problem, [method], runs, trials, device="cuda", batch_size=runs, progress=False)
    return _differences(totals)[-steps:]


def _totals(device):
    return Counts(device.calls, device.waits_at.copy())


def _differences(totals):
    return [
        Counts(b.calls - a.calls, b.waits_at - a.waits_at) for a, b in itertools.pairwise(totals)
    ]
