"""The search's other inputs: the trials that it may run, how to choose, and its budget."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol, Self

import torch
from botorch.acquisition import AcquisitionFunction
from botorch.models.model import Model
from torch import Tensor

from fabolas_botorch._columns import Columns
from fabolas_botorch._fidelities import Fidelities
from fabolas_botorch._random import Random
from fabolas_botorch.acquisition._representers import Domain
from fabolas_botorch.models._earlier_models import EarlierModels

MakeModel = Callable[[Tensor, Tensor], Model]
MakeAcquisition = Callable[[Model, Model, Tensor, Tensor | None], AcquisitionFunction]
# A baseline is "unmeasured" until its full run has ended, or has turned out "too costly" to make.
BaselineState = Literal["unmeasured", "measured", "failed", "breaks a limit", "too costly"]

COST_MARGIN = 1.25  # the factor by which a predicted cost may be off; from the development tables


class Configurations(Domain, Protocol):
    """The valid configurations, as points of the unit cube with a column for each parameter."""

    parameters: list[Any]
    dims: int  # The number of columns of `features`.
    believed: Tensor  # The configuration that the user thinks likeliest, as `1 x p`, or `0 x p`.
    widths: list[float]  # Those of the `features`, as `FabolasModel.for_scales` takes them.

    def features(self, configs: Tensor) -> Tensor:
        """Return what the models see of the configurations."""

    def shifted(self, configs: Tensor, shifts: Tensor) -> Tensor:
        """Move the configurations by these changes of their features. They need not stay valid."""

    def design(self, random: Random) -> Tensor:
        """Return the centre of the space, if it is valid, and then quasi-random configurations."""

    def log_belief(self, configs: Tensor) -> Tensor:
        """Return the log density of the user's belief about the best, which is at most 0."""


class Limit(NamedTuple):
    """The range in which an outcome must lie on the full data. An open end is infinite."""

    name: str
    low: float
    high: float

    @classmethod
    def of(cls, name: str, ends: Sequence[float | None]) -> "Limit":
        """Make a limit from its two ends, with None for an open one."""
        low, high = ends
        return cls(name, -math.inf if low is None else low, math.inf if high is None else high)

    @property
    def outcome(self) -> str:
        return outcome_key(self.name)


def outcome_key(name: str) -> str:
    """Return what the table calls the outcome that a user knows by this name."""
    return name if name == "cost" else f"attr_{name}"


class Earlier(NamedTuple):
    """What the search knows of earlier runs.

    Attributes:
        models: For each outcome, the models of the runs that observed it.
        configs: Their best configurations, the most promising first.
        ids: The place of each of those among the trials of all earlier runs.
        forecast: The `1 x p` configuration, tried or not, that the last of them forecasts to be the
            best on today's data, or `0 x p` if today's search makes such forecasts itself, or
            `configs` is empty.
        untried: Configurations with the choices that none of those runs has tried.
        plateaus: The widths of the plateaus in the last run that had any.
    """

    models: Mapping[str, EarlierModels]
    configs: Tensor
    ids: Tensor
    forecast: Tensor
    untried: Tensor
    plateaus: Tensor | None


@dataclass(frozen=True)
class Setup:
    """The trials that may run: any configuration of the domain, at any of the `sizes`.

    Attributes:
        baseline: It is `1 x p`, and all NaN if it lies outside the space, as an untuned estimator
            may.
        fraction_dim: The models' columns for the fidelities, if those are not the last.
        timeout: The seconds after which a trial is stopped, or 0 if the search has not been told.
            It is infinite if costs are not seconds on the wall.
        is_wall_clock: Whether the budget is time on the wall, which trials that overlap share.
    """

    domain: Configurations
    fidelities: Fidelities
    limits: tuple[Limit, ...] = ()
    earlier: Earlier | None = None
    baseline: Tensor | None = None
    fraction_dim: Sequence[int] | None = None
    timeout: float = 0.0
    is_wall_clock: bool = False

    def with_limits(self, limits: Sequence[Limit]) -> Self:
        return replace(self, limits=tuple(limits))

    @cached_property
    def columns(self) -> Columns:
        count = len(self.fidelities)
        return Columns.of(self.fraction_dim or range(-count, 0), self.domain.dims + count)

    @cached_property
    def sizes(self) -> Tensor:
        """The `K x F` sizes, by their `shares`. The last is the target, or else nearest to it."""
        with torch.inference_mode(False):  # A user's acquisition may use them under autograd.
            return self.domain.believed.new_tensor(self.fidelities.ladder)

    @property
    def shares(self) -> Tensor:
        """Each size's share of a full run."""
        return self.fidelities.share(self.sizes)

    @property
    def fractions(self) -> Tensor:
        """Each size's share of the rows, or of the scales' targets."""
        return self.fidelities.fraction(self.sizes)

    @property
    def target(self) -> Tensor:
        return torch.ones_like(self.sizes[-1])

    @property
    def has_epochs(self) -> bool:
        """Whether a training can stop early, as it may have to in order to meet the limits."""
        return self.fidelities.epochs is not None and self.fidelities.epochs.target > 1

    @property
    def bounds(self) -> Tensor:
        """The `2 x (d + F)` bounds of the models' points."""
        zeros = self.sizes.new_zeros(self.domain.dims)
        lower, upper = self.sizes.aminmax(dim=0)
        return self.columns.joined(torch.stack([zeros, zeros + 1]), torch.stack([lower, upper]))

    def points(self, configs: Tensor, sizes: Tensor | None = None) -> Tensor:
        """Return the models' points for `m x p` configurations, by default at the target."""
        sizes = self.target if sizes is None else sizes
        features = self.domain.features(configs)
        return self.columns.joined(features, sizes.expand(*configs.shape[:-1], -1))

    def grid(self, configs: Tensor) -> Tensor:
        """Return the points of each configuration at each size, as `(m · K) x (d + F)`."""
        repeated = configs.unsqueeze(-2).expand(*configs.shape[:-1], len(self.sizes), -1)
        return self.points(repeated, self.sizes).flatten(-3, -2)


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
    seconds: Any = math.inf  # This and the next may be `B x 1 x 1` tensors.
    seconds_left: Any = math.inf
    trials: float = math.inf
    trials_left: float = math.inf
    designed: int = 0  # The number of trials that count towards the initial design.
    costs_are_known: bool = True  # It is False while every cost may be mostly one-off start-up.

    @property
    def has_seconds(self) -> bool:
        return isinstance(self.seconds, Tensor) or math.isfinite(self.seconds)
