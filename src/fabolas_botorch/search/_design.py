"""The trials that no model chooses: the initial design, and random ones."""

import itertools
import math

import torch
from torch import Tensor

from fabolas_botorch._groups import order_by
from fabolas_botorch._random import Random
from fabolas_botorch.search._candidates import Proposal
from fabolas_botorch.search._setup import Budget, Setup, Strategy
from fabolas_botorch.search._table import Table

DESIGN_TRIALS = (
    4  # of "auto", or a third of the run if that is fewer; set on the development tables
)
PAPER_CONFIGS = 10  # in the design of Klein et al. (2017)
PAPER_FRACTIONS = 1 / 64, 1 / 32, 1 / 16, 1 / 8  # at which they run each of those


def from_design(
    setup: Setup, table: Table, strategy: Strategy, budget: Budget, seed: int
) -> Proposal | None:
    """Return the next trial of the initial design, or None if that is complete."""
    smallest = min(size[0] for size in setup.size_list)
    fractions, indices = [max(s, smallest) for s in PAPER_FRACTIONS], range(1, 1 + PAPER_CONFIGS)
    design = {  # Each trial is an index into the domain's design, and a fraction (0: the least).
        "auto": [(i, 0.0) for i in range(math.ceil(min(DESIGN_TRIALS, budget.trials / 3)))],
        "paper": list(dict.fromkeys(itertools.product(indices, fractions))),
        "paper-short": list(zip(indices, itertools.cycle(fractions))),
    }[strategy.name][budget.designed :]
    if not design:
        return None
    points, (first, *others) = setup.domain.design(seed), _telling_sizes(setup)[0].tolist()
    for index, fraction in design:
        config, size = (
            points[index : index + 1],
            [max(fraction or first, _workable(setup, table)), *others],
        )
        if len(config) and table.highest(config, table.sizes[:, 0]) < size[0]:
            return Proposal(config[0], size, "design")
    return None


def untried(setup: Setup, table: Table, seed: int) -> Proposal | None:
    """Return a random trial of the least tried configuration, unless all have run in full."""
    random = Random(seed, table.configs.device)
    for count in (64, 2**15):  # The second sample finds the last configurations of a small space.
        configs = setup.domain.sample(count, random)
        if ((tried := table.highest(configs, table.share)) < 1).any():
            config = configs[tried.argmin()]
            return Proposal(config, smallest_new_size(setup, table, config), "random")
    return None


def smallest_new_size(setup: Setup, table: Table, config: Tensor) -> list[float]:
    """Return the smallest size that is new for the configuration, or else the full size."""
    sizes = _telling_sizes(setup)
    new = (sizes[:, 0] >= _workable(setup, table)) & table.is_new(config[None], sizes)[0]
    return torch.cat([sizes[new], sizes[-1:]])[0].tolist()


def _telling_sizes(setup: Setup) -> Tensor:
    """Return the sizes that save no more than one fidelity alone could, the smallest first.

    Few rows for few epochs can rank configurations backwards, which a model without data cannot
    know. Of equal shares, the one with more rows comes first, because it overfits less.
    """
    sizes = setup.sizes[setup.sizes.prod(1) >= setup.sizes.min()]
    return sizes[order_by(sizes.prod(1), -sizes[:, 0])]


def _workable(setup: Setup, table: Table) -> float:
    """Return the smallest fraction worth trying, since a trial can fail for want of rows.

    That is the smallest that has worked. Before any has, it quadruples after every second failure.
    """
    fractions, failures = sorted({size[0] for size in setup.size_list}), int(table.failed.sum())
    if failures and len(worked := table.sizes[table.has("loss"), 0]):
        return max(float(worked.min()), fractions[0])
    return fractions[min(failures // 2 * 2, len(fractions) - 1)]
