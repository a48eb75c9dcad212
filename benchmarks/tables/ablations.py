"""Take one part out of the search at a time, and run many seeds of the rest in a batch."""

import contextlib
import math
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.manual import mean_of_means, table
from benchmarks.saved import cases
from benchmarks.tables import batched
from benchmarks.tables.problems import DEVELOPMENT
from benchmarks.tables.scores import complete
from fabolas_botorch import EntropySearchPerCost
from fabolas_botorch.acquisition import _cost, _recommend
from fabolas_botorch.models import _frontier, _loss
from fabolas_botorch.models._defaults import Defaults
from fabolas_botorch.models._warp import LossWarp
from fabolas_botorch.search import _propose, _selection
from fabolas_botorch.space import Space

SEEDS = 16  # in a batch


class WithoutFrontier(LossWarp):
    def __init__(self, layouts):
        super().__init__()

    def in_wide_gaps(self, loss):
        return 0 * loss


def at_random(acqf, X):
    return torch.rand(X.shape[:-2], dtype=X.dtype)


def without_centre(space, random, design=Space.design):
    return design(space, random)[..., 1:, :]


# This finds no trial whose curve has turned upwards, so the model gets no bumps.
NO_BUMPS = _loss, "find_breakdowns", lambda X, *_: (X[..., 0] < -1, X[..., 0] < -1)
ABLATIONS = {
    "no-entropy-search": [(EntropySearchPerCost, "information_gain", at_random)],
    "no-frontier": [(_loss, "FrontierWarp", WithoutFrontier)],
    "no-bowl": [(Defaults, "bowl_mean", lambda self, X: self.basis_mean())],
    # A term with a log variance of −20 takes its place, which is as good as none.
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


CASES = cases(DEVELOPMENT, ["whole", *ABLATIONS])


def run(case, options):
    with contextlib.ExitStack() as stack:
        for change in ABLATIONS.get(case.method, []):
            stack.enter_context(patch.object(*change))
        scores = batched.search(case, options, SEEDS)[0].scores()
    return scores[["place", "final_place"]].to_dict("list")


def tables(runs):
    names, methods = complete(runs, DEVELOPMENT, ["whole", *ABLATIONS])

    def change(method, score):
        without, whole = (
            [batched.by_seed(runs, n, m, score) for n in names] for m in (method, "whole")
        )
        return mean_of_means(np.subtract(without, whole), "+.2f")

    methods = methods if "whole" in methods else []  # Each change is from the whole search.
    rows = [[f"`{m}`", change(m, "place"), change(m, "final_place")] for m in methods[1:]]
    return {"ablations": table(["Change in", "Place", "Final place"], rows)}
