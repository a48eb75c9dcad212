"""The search's other inputs: the trials that it may run, how to choose, and its budget."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import torch
from botorch.acquisition import AcquisitionFunction
from botorch.models.model import Model
from torch import Tensor

from fabolas_botorch._fidelities import Columns
from fabolas_botorch._random import Random
from fabolas_botorch.acquisition._representers import Domain

MakeModel = Callable[[Tensor, Tensor], Model]
MakeAcquisition = Callable[[Model, Model, Tensor, Tensor | None], AcquisitionFunction]


class Configurations(Domain, Protocol):
    """The valid configurations, as points of the unit cube with a column for each parameter."""

    parameters: list[Any]
    dims: int  # The number of columns of `features`.

    def features(self, configs: Tensor) -> Tensor:
        """Return what the models see of the configurations."""

    def design(self, random: Random) -> Tensor:
        """Return the centre of the space, if it is valid, and then quasi-random configurations."""


@dataclass(frozen=True)
class Setup:
    """The trials that may run: any configuration of the domain, at any of `K x F` sizes.

    The sizes ascend in their share of a full run, and the last is the full run.
    """

    domain: Configurations
    sizes: Tensor

    @cached_property
    def columns(self) -> Columns:
        fidelities = self.sizes.shape[-1]
        return Columns.of(range(-fidelities, 0), self.domain.dims + fidelities)

    @cached_property
    def size_list(self) -> list[list[float]]:
        return self.sizes.tolist()

    @property
    def bounds(self) -> Tensor:
        """The `2 x (d + F)` bounds of the models' points."""
        lower = torch.nn.functional.pad(self.sizes.amin(0), (self.domain.dims, 0))
        return torch.stack([lower, torch.ones_like(lower)])

    def points(self, configs: Tensor, sizes: Tensor | None = None) -> Tensor:
        """Return the models' points for `m x p` configurations, by default at the full size."""
        sizes = self.sizes[-1] if sizes is None else sizes
        return torch.cat(
            [self.domain.features(configs), sizes.expand(*configs.shape[:-1], -1)], dim=-1
        )

    def grid(self, configs: Tensor) -> Tensor:
        """Return the points of each configuration at each size, as `(m · K) x (d + F)`."""
        repeated = configs.unsqueeze(-2).expand(*configs.shape[:-1], len(self.sizes), -1)
        return self.points(repeated, self.sizes).flatten(-3, -2)


def fractions_from(smallest: float) -> list[float]:
    """Return the fractions that trials may have: the smallest, and powers of two above it."""
    halvings = range(max(0, math.floor(math.log2(1 / smallest) - 0.5)) + 1)
    return sorted({smallest, *(0.5**k for k in halvings)})


@dataclass(frozen=True)
class Strategy:
    """How the loss is modelled, and how trials are chosen.

    Attributes:
        name: "auto", or for the published method, "paper" or "paper-short".
        reserve_share: The most of the budget that "auto" keeps for full runs at the end.
        model: A user's function that builds the model of the loss.
        acquisition: A user's function that builds the acquisition.
    """

    name: str = "auto"
    reserve_share: float = 0.3
    model: MakeModel | None = None
    acquisition: MakeAcquisition | None = None


class Budget(NamedTuple):
    """How far a run has come. A limit that the run does not have is infinite."""

    overhead: float = 0.0  # The search's own seconds for one step.
    seconds: float = math.inf
    seconds_left: Any = math.inf  # For a batch, it is a `B x 1 x 1` tensor.
    trials: float = math.inf
    trials_left: float = math.inf
    designed: int = 0  # The number of trials that count towards the initial design.
    costs_are_known: bool = True  # It is False while every cost may be mostly one-off start-up.
