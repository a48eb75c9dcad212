"""Take one part out of the search at a time, and run many seeds of the rest in a batch."""

import argparse
import contextlib
import math
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import torch

from benchmarks.tables import DEVELOPMENT, TABLES, read_runs
from benchmarks.timing import table
from fabolas_botorch import EntropySearchPerCost
from fabolas_botorch.acquisition import _cost, _recommend
from fabolas_botorch.benchmark import Problem, compare
from fabolas_botorch.models import _frontier, _loss
from fabolas_botorch.models._defaults import Defaults
from fabolas_botorch.models._warp import LossWarp
from fabolas_botorch.search import _propose, _selection
from fabolas_botorch.space import Space

OVERHEAD = 0.08  # seconds for each step, which is about what the tuner takes in the race


class WithoutFrontier(LossWarp):
    def __init__(self, layouts):
        super().__init__()

    def in_wide_gaps(self, loss):
        return 0 * loss


def at_random(acqf, X):
    return torch.rand(X.shape[:-2], dtype=X.dtype)


def without_centre(space, random, design=Space.design):
    return design(space, random)[..., 1:, :]


NO_BUMPS = _loss, "find_breakdowns", lambda X, *_: (X[..., 0] < -1, X[..., 0] < -1)
ABLATIONS = {
    "no-entropy-search": [(EntropySearchPerCost, "information_gain", at_random)],
    "no-frontier": [(_loss, "FrontierWarp", WithoutFrontier)],
    "no-bowl": [(Defaults, "bowl_mean", lambda self, X: self.basis_mean())],
    "no-short-range": [
        (
            Defaults,
            "short_range_kernel",
            lambda self: self._residual(self.columns.fidelities[0], -20.0, 0.1),
        )
    ],
    "no-centre": [(Space, "design", without_centre)],
    "no-growing-overhead": [(_cost, "OVERHEAD_SHARE", 0.0)],
    "no-checks": [(_propose, "CHECK_SHARE", 0)],
    "no-rivals": [(_propose, "promote_rival", lambda *_, **__: None)],
    "no-ending": [(_propose, "MAX_FULL_RUNS", 0)],
    # The small constants, and the rules that only a hostile input needs.
    "no-small-rules": [
        NO_BUMPS,
        (_selection, "BLIND_TIES", math.inf),
        (_recommend, "LEAST_GAIN", 0.0),
        (_propose, "COST_MARGIN", 1.0),
        (_frontier, "LEVELLING_DISTANCE", 1e6),
    ],
}


def scores(ablation, args):
    """Return the places of each table and seed, with the ablation's changes in place."""
    frames = {}
    with contextlib.ExitStack() as stack:
        for change in ABLATIONS.get(ablation, []):
            stack.enter_context(patch.object(*change))
        for name in args.problems:
            problem = Problem.from_table(read_runs(name, args.data))
            folder = args.out / ablation / name
            options = {"overhead": OVERHEAD, "device": args.device, "storage": folder}
            frames[name] = compare(problem, ["fabolas"], args.seeds, **options).scores()
    return pd.concat(frames)[["place", "final_place"]]


def described(frame, sign=""):
    """Return the mean over the tables of each column, with its standard error."""
    tables = frame.groupby(level=0)
    errors = (tables.sem() ** 2).sum() ** 0.5 / len(tables)
    return [f"{mean:{sign}.2f} ± {errors[name]:.2f}" for name, mean in tables.mean().mean().items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds the public tables")
    parser.add_argument("--problems", nargs="+", choices=TABLES, default=DEVELOPMENT)
    parser.add_argument("--ablations", nargs="*", choices=ABLATIONS, default=list(ABLATIONS))
    parser.add_argument("--seeds", type=int, default=64)
    parser.add_argument("--device")
    parser.add_argument("--out", type=Path, default=Path("results/ablations"))
    args = parser.parse_args()
    whole = scores("auto", args)
    rows = [(name, *described(scores(name, args) - whole, "+")) for name in args.ablations]
    print(table([("auto", *described(whole)), *rows], ("Change in", "Place", "Final place")))


if __name__ == "__main__":
    main()
