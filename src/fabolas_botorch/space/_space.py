"""A ConfigSpace space, as tensors."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from ConfigSpace import ConfigurationSpace
from torch import Tensor

from fabolas_botorch._columns import USUAL_WIDTH
from fabolas_botorch._fidelities import Fidelities
from fabolas_botorch._random import Random
from fabolas_botorch._trial import Config
from fabolas_botorch.space._beliefs import BINS, belief_of
from fabolas_botorch.space._entries import MAX_PARAMETERS, read_space
from fabolas_botorch.space._parameter import Parameter
from fabolas_botorch.space._rule import Rule

SpaceLike = ConfigurationSpace | Mapping[str, Any]

LEAST_LOG_BELIEF = -5.0  # below its peak, so that a belief rules nothing out; set by hand
MAX_FEATURES = 1000  # a documented limit, for which each choice of a category counts as one
DRAWS = 32  # of 1,024 configurations, among which `allowed` must admit one; a documented limit
HALVINGS = 6  # of the way to the boundary of `allowed`, which is then missed by under 2% of a step


class Space:
    """Converts between a configuration's forms, and draws configurations that can really run.

    Attributes:
        fidelities: The sizes at which the configurations can run.
        widths: For each feature, the length of its range in the parameter's log.
        rule: The user's function `allowed`, if there is one.
        outside: The values of a baseline that is no point of the space. Its numbers are all NaN.
    """

    def __init__(
        self,
        space: SpaceLike,
        device: torch.device,
        fidelities: Fidelities | None = None,
        allowed: Callable[[Config], Any] | None = None,
    ) -> None:
        (self.source, self.paths), self.device = read_space(space), device
        self.fidelities = fidelities or Fidelities()
        self.rule = None if allowed is None else Rule(allowed)
        self.outside: Config = {}
        self.parameters = parameters = [Parameter.of(p) for p in self.source.values()]
        columns = [(i, *column) for i, p in enumerate(parameters) for column in _columns(p)]
        if len(parameters) > MAX_PARAMETERS or len(columns) > MAX_FEATURES:
            raise ValueError(
                f"space is too large: at most {MAX_PARAMETERS} parameters are supported, and "
                f"{MAX_FEATURES:,} if each choice of a category counts as one. "
                f"It has {len(parameters):,} and {len(columns):,}."
            )
        columns = columns or [(0, 0.5, False)]  # A space of constants still needs a feature.
        self.dims, self.forbidden = len(columns), self.source.forbidden_clauses
        self._low, self._high, self._lower, self._upper = self.tensor(
            [(*p.span, p.lower, p.upper) for p in parameters]
        ).unbind(-1)
        self._log, self._whole, self._ordered = (
            self.tensor([(p.log, p.whole, p.ordered) for p in parameters]).bool().unbind(-1)
        )
        owner, self._centre, one_hot = self.tensor(columns).unbind(-1)
        self._owner, self._one_hot = owner.long(), one_hot.bool()
        self.widths = [_width(parameters[i]) for i, *_ in columns]
        self._has_one_hot = any(is_one_hot for *_, is_one_hot in columns)

        beliefs = [belief_of(self.source[p.name], p) for p in parameters]
        middle = self.numbers(torch.full_like(self._low, 0.5)).tolist()
        # The numbers that stand in for values that a user leaves out.
        self.defaults = [b.likeliest if b else m for b, m in zip(beliefs, middle, strict=True)]
        self.believed, self._log_beliefs = self._low.new_empty(0, len(parameters)), None
        if any(beliefs):
            self.believed = self.snap(self.unit(self.tensor([self.defaults])))
            flat = np.zeros(BINS)
            self._log_beliefs = self.tensor(
                np.array([b.log_density if b else flat for b in beliefs])
            )
        if self.rule and not any(len(self.sample(1024, Random(i, device))) for i in range(DRAWS)):
            raise ValueError(
                f"allowed is false for all of {1024 * DRAWS:,} random configurations. Narrow the "
                "ranges, or derive one parameter from the others in the objective."
            )

    @property
    def max_epochs(self) -> int | None:
        return None if self.fidelities.epochs is None else int(self.fidelities.epochs.target)

    @property
    def constrained(self) -> bool:
        return bool(self.forbidden or self.rule or self.source.conditions)

    def tensor(self, values: Sequence[Any] | np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float64, device=self.device)

    def numbers(self, unit: Tensor) -> Tensor:
        """Return the numbers of points of the unit cube, rounded where a parameter is whole."""
        scaled = self._low.lerp(self._high, unit)
        numbers = scaled.exp().where(self._log, scaled)
        return numbers.round().where(self._whole, numbers).clamp(self._lower, self._upper)

    def unit(self, numbers: Tensor) -> Tensor:
        """Scale numbers to the unit cube."""
        return (numbers.log().where(self._log, numbers) - self._low) / (self._high - self._low)

    def values(self, numbers: Iterable[float]) -> Config:
        """Return the active parameters' values by name, in one flat dict."""
        pairs = zip(self.parameters, numbers, strict=True)
        return {p.name: p.value(number) for p, number in pairs if not math.isnan(number)}

    def config(self, numbers: Iterable[float]) -> Config:
        """Return the dict that the objective is given, nested as the user's space was."""
        config: Config = {}
        for name, value in self.values(numbers).items():
            *above, key = self.paths.get(name, (name,))
            reduce(lambda inner, step: inner.setdefault(step, {}), above, config)[key] = value
        return config

    def shown(self, numbers: Sequence[float]) -> Config:
        """Return the `config` with the user's own values in place of any stand-ins."""
        if all(map(math.isnan, numbers)):
            return dict(self.outside)
        if not any(p.alias for p in self.parameters):
            return self.config(numbers)
        pairs = zip(self.parameters, numbers, strict=True)
        return {p.key: p.shown(number) for p, number in pairs if p.key and not math.isnan(number)}

    def breaks_rule(self, numbers: Sequence[float]) -> bool:
        """Return whether the user's function `allowed` is false for the configuration."""
        return self.rule is not None and not self.rule(self.config(numbers))

    def flat(self, config: Mapping[str, Any], above: tuple[str, ...] = ()) -> Config:
        """Turn a nested `config` into its `values`. Families that share a key all get its value."""
        values: Config = {}
        for key, value in config.items():
            path = *above, str(key)
            names = [name for name, own in self.paths.items() if own == path]
            is_parent = any(own[:-1][: len(path)] == path for own in self.paths.values())
            if is_parent and isinstance(value, Mapping):
                values |= self.flat(value, path)
            else:
                values |= dict.fromkeys(names or [".".join(path)], value)
        return values

    def features(self, unit: Tensor) -> Tensor:
        """Return the models' columns. An inactive parameter sits at its centre."""
        own = unit[..., self._owner]
        if not self._has_one_hot:
            return own.nan_to_num(0.5)
        # A one-hot feature is 0.5, so that two categories are about as far apart as a range's ends.
        chosen = 0.5 * ((own - self._centre).abs() < 1e-9)
        return chosen.double().where(self._one_hot, own.nan_to_num(0.5))

    def feature_of(self, parameter: Parameter) -> int:
        """Return the column of the `features` that holds an ordered parameter."""
        return self._owner.tolist().index(self.parameters.index(parameter))

    def shifted(self, unit: Tensor, shifts: Tensor) -> Tensor:
        """Move points by these changes of their features, but not out of the unit cube."""
        return unit.index_add(-1, self._owner, shifts).clamp(0, 1)

    def sample(self, count: int, random: Random) -> Tensor:
        return self.snap(random.uniform(*random.runs, count, len(self.parameters)))

    def design(self, random: Random) -> Tensor:
        """Return the defaults and then Sobol points: many, since the space may forbid most."""
        with torch.device("cpu"):  # Torch's Sobol engine only works there.
            engine = torch.quasirandom.SobolEngine(len(self.parameters), True, random.seed % 2**32)
            points = engine.draw(256, dtype=torch.float64).to(self.device)
        if random.runs:  # Flipping the same random bits in every point gives another Sobol design.
            flips = random.integers(2**30, *random.runs, 1, len(self.parameters))
            points = ((points * 2**30).long() ^ flips).double() / 2**30
        points = torch.nn.functional.pad(points, (0, 0, 1, 0), value=0.5)
        if self._log_beliefs is not None:
            points[..., 0, :] = self.unit(self.tensor(self.defaults))
        return self.snap(points)

    def log_belief(self, unit: Tensor) -> Tensor:
        """Return the log density of the user's belief about the best, which is at most 0."""
        if self._log_beliefs is None:
            return torch.zeros_like(unit[..., 0])
        bins = (BINS * unit.nan_to_num(0.0)).long().clamp(0, BINS - 1)
        each = self._log_beliefs[torch.arange(unit.shape[-1], device=self.device), bins]
        return each.where(~unit.isnan(), 0.0).sum(-1).clamp_min(LEAST_LOG_BELIEF)

    def inside(self, numbers: Sequence[float]) -> tuple[float, ...]:
        """Return the nearest numbers within the ranges, for those of an earlier run."""
        whole = self.tensor(numbers).round().where(self._whole, self.tensor(numbers))
        return tuple(whole.clamp(self._lower, self._upper).tolist())

    def nearest(self, unit: Tensor) -> tuple[Tensor, Tensor]:
        """Return the nearest configurations within the ranges, and a mask of the allowed ones."""
        numbers = self.numbers(unit)
        filled = numbers.where(~numbers.isnan(), self._lower).cpu().numpy()
        return self.unit(numbers), self.tensor(self.constrain(filled)[1]) > 0

    def neighbours(self, unit: Tensor, count: int, random: Random) -> Tensor:
        unit = unit.where(~unit.isnan(), random.uniform(*unit.shape))
        moved = random.neighbours(unit, count)
        # No category is nearer than another, so a category is drawn anew instead.
        kept = self._ordered | (random.uniform(*moved.shape) > 1 / (1 + len(self.parameters)))
        moved = moved.where(kept, random.uniform(*moved.shape))
        return self.snap(moved if self.rule is None else self._pulled_back(moved, unit))

    def _pulled_back(self, points: Tensor, centres: Tensor) -> Tensor:
        """Move each point that is not allowed towards the nearest centre, up to the boundary.

        The best configuration often lies on that boundary, which random steps would seldom hit.
        """

        def is_allowed(unit: Tensor) -> Tensor:
            return self.tensor(self.constrain(self.numbers(unit).cpu().numpy())[1])[:, None] > 0

        is_kept = is_allowed(points)[:, 0]
        beyond = points[~is_kept]
        inside = centres[torch.cdist(beyond, centres).argmin(-1)]
        for _ in range(HALVINGS):
            middle = (inside + beyond) / 2
            is_inside = is_allowed(middle)
            inside, beyond = middle.where(is_inside, inside), beyond.where(is_inside, middle)
        return torch.cat([points[is_kept], inside])

    def snap(self, points: Tensor) -> Tensor:
        """Round the points, make their inactive parameters NaN, and drop the forbidden ones."""
        numbers = self.numbers(points)
        if self.constrained:
            may_drop = self.forbidden or self.rule
            blanked, allowed = self.constrain(numbers.flatten(0, -2).cpu().numpy())
            blanked = blanked[allowed] if may_drop else blanked.reshape(numbers.shape)
            numbers = torch.from_numpy(np.ascontiguousarray(blanked)).to(self.device)
        return self.unit(numbers)

    def constrain(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Blank the inactive parameters of complete configurations, and say which are allowed."""
        vectors = np.empty(numbers.T.shape)
        for i, p in enumerate(self.parameters):  # ConfigSpace puts parents before children.
            vectors[i] = p.vector(self.source[p.name], numbers[:, i])
            for condition in self.source.parent_conditions_of[p.name]:
                vectors[i, ~condition.satisfied_by_vector_array(vectors)] = np.nan
        numbers = np.where(np.isnan(vectors.T), np.nan, numbers)
        if not (self.forbidden or self.rule):
            return numbers, np.ones(len(numbers), dtype=bool)
        return numbers, np.array(list(map(self._is_allowed, numbers.tolist())), dtype=bool)

    def _is_allowed(self, numbers: list[float]) -> bool:
        # One by one, since ConfigSpace's test of a whole array inverts one kind of clause.
        values = self.values(numbers) if self.forbidden else {}
        is_forbidden = any(clause.is_forbidden_value(values) for clause in self.forbidden)
        return not (is_forbidden or self.breaks_rule(numbers))


def _columns(p: Parameter) -> list[tuple[float, bool]]:
    """Describe each feature of a parameter: the unit value that it marks, and if it is one-hot."""
    if p.lower == p.upper:
        return []
    if p.ordered or p.upper == 1:
        return [(0.5, False)]
    count = int(p.upper) + 1
    return [((index + 0.5) / count, True) for index in range(count)]


def _width(p: Parameter) -> float:
    """Return the length of a parameter's range in its log, or infinity if it cannot move."""
    if not p.ordered or p.lower == p.upper:
        return math.inf
    return p.span[1] - p.span[0] if p.log else USUAL_WIDTH
