"""A ConfigSpace space, as tensors."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from ConfigSpace import ConfigurationSpace
from torch import Tensor

from fabolas_botorch._fidelities import Columns
from fabolas_botorch._random import Random
from fabolas_botorch.acquisition._representers import perturb
from fabolas_botorch.tuning.space._entries import read_space
from fabolas_botorch.tuning.space._parameter import Parameter

Config = dict[str, Any]
SpaceLike = ConfigurationSpace | Mapping[str, Any]

MAX_PARAMETERS = 200
MAX_FEATURES = 1000
ONE_HOT = 0.5  # so that two categories are about as far apart as the ends of a range


class Space:
    """Converts between a configuration's forms, and draws rows that can really run.

    A trial's size is its fraction and its *length*: its share of `max_epochs`, or 1 without those.
    """

    def __init__(
        self, space: SpaceLike, device: torch.device, max_epochs: int | None = None
    ) -> None:
        (self.source, self.paths), self.device = read_space(space), device
        self.max_epochs = max_epochs
        self.parameters = parameters = [Parameter.of(p) for p in self.source.values()]
        columns = [(i, *column) for i, p in enumerate(parameters) for column in _columns(p)]
        if len(parameters) > MAX_PARAMETERS or len(columns) > MAX_FEATURES:
            raise ValueError(
                f"space is too large: at most {MAX_PARAMETERS} parameters are supported, and "
                f"{MAX_FEATURES:,} if each choice of a category counts as one. "
                f"It has {len(parameters):,} and {len(columns):,}."
            )
        columns = columns or [(0, 0.5, False)]  # all constants
        self.dims, fidelities = len(columns), [-1] if max_epochs is None else [-2, -1]
        self.columns = Columns.of(fidelities, self.dims + len(fidelities))
        self.forbidden, self._conditional = (
            self.source.forbidden_clauses,
            bool(self.source.conditions),
        )
        self._low, self._high, self._lower, self._upper = self.tensor(
            [(*p.span, p.lower, p.upper) for p in parameters]
        ).unbind(-1)
        self._log, self._whole, self._ordered = (
            self.tensor([(p.log, p.whole, p.ordered) for p in parameters]).bool().unbind(-1)
        )
        owner, self._centre, one_hot = self.tensor(columns).unbind(-1)
        self._owner, self._one_hot = owner.long(), one_hot.bool()
        self._salt = 2 * Random(0, device).integers(2**62, len(parameters)) + 1

    @property
    def constrained(self) -> bool:
        return self._conditional or bool(self.forbidden)

    def tensor(self, values: Sequence[Any] | np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float64, device=self.device)

    def numbers(self, rows: Tensor) -> Tensor:
        scaled = self._low.lerp(self._high, rows)
        numbers = scaled.exp().where(self._log, scaled)
        return numbers.round().where(self._whole, numbers).clamp(self._lower, self._upper)

    def rows(self, numbers: Tensor) -> Tensor:
        return (numbers.log().where(self._log, numbers) - self._low) / (self._high - self._low)

    def values(self, numbers: Iterable[float]) -> Config:
        """By parameter name, where `config` nests them."""
        pairs = zip(self.parameters, numbers, strict=True)
        return {p.name: p.value(number) for p, number in pairs if not math.isnan(number)}

    def config(self, numbers: Iterable[float]) -> Config:
        config: Config = {}
        for name, value in self.values(numbers).items():
            *above, key = self.paths.get(name, (name,))
            reduce(lambda inner, step: inner.setdefault(step, {}), above, config)[key] = value
        return config

    def flat(self, config: Mapping[str, Any], prefix: str = "") -> Config:
        """From a `config` to its `values`."""
        values: Config = {}
        for key, value in config.items():
            name = f"{prefix}{key}"
            nested = self.paths and isinstance(value, Mapping) and name not in self.source
            values |= self.flat(value, f"{name}.") if nested else {name: value}
        return values

    def features(self, rows: Tensor) -> Tensor:
        """An inactive parameter sits at its centre, so it never tells two configurations apart."""
        own = rows[:, self._owner]
        chosen = ONE_HOT * ((own - self._centre).abs() < 1e-9)
        return chosen.double().where(self._one_hot, own.nan_to_num(0.5))

    def points(
        self, rows: Tensor, fraction: Tensor | float, length: Tensor | float = 1.0
    ) -> Tensor:
        """What the models see: the features, the fraction and, with epochs, the length."""
        size = (fraction,) if self.max_epochs is None else (fraction, length)
        columns = (torch.as_tensor(s, dtype=rows.dtype, device=rows.device) for s in size)
        return torch.column_stack([self.features(rows), *(s.expand(len(rows)) for s in columns)])

    def length(self, epochs: int | None) -> float:
        return 1.0 if epochs is None or self.max_epochs is None else epochs / self.max_epochs

    def epochs(self, length: float) -> int | None:
        return None if self.max_epochs is None else round(length * self.max_epochs)

    def keys(self, rows: Tensor) -> Tensor:
        """Integers that are equal where the configurations are."""
        return ((rows.nan_to_num(-1) * 2**30).round().long() * self._salt).sum(-1)

    def sample(self, count: int, random: Random) -> Tensor:
        return self.snap(random.uniform(count, len(self.parameters)))

    def sobol(self, count: int, seed: int) -> Tensor:
        with torch.device("cpu"):  # where torch's Sobol engine lives
            engine = torch.quasirandom.SobolEngine(len(self.parameters), scramble=True, seed=seed)
            points = engine.draw(count, dtype=torch.float64)
        return self.snap(points.to(self.device))

    def centre(self) -> Tensor:
        """One row, or none if it is forbidden."""
        return self.snap(self.tensor([[0.5] * len(self.parameters)]))

    def neighbours(self, rows: Tensor, count: int, random: Random) -> Tensor:
        rows = rows.where(~rows.isnan(), random.uniform(*rows.shape))
        moved = perturb(rows, count, random)
        # No category is nearer than another, so a category is drawn anew instead.
        kept = self._ordered | (random.uniform(*moved.shape) > 1 / (1 + len(self.parameters)))
        return self.snap(moved.where(kept, random.uniform(*moved.shape)))

    def snap(self, points: Tensor) -> Tensor:
        """The rows that would really run: rounded, with inactive parameters NaN, none forbidden."""
        numbers = self.numbers(points)
        if self.constrained:
            blanked, allowed = self.constrain(numbers.cpu().numpy())
            numbers = torch.from_numpy(blanked[allowed]).to(self.device)
        return self.rows(numbers)

    def constrain(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Blank the inactive parameters of complete configurations, and say which are allowed."""
        vectors = np.empty(numbers.T.shape)
        for i, p in enumerate(self.parameters):  # ConfigSpace puts parents before children
            vectors[i] = p.vector(self.source[p.name], numbers[:, i])
            for condition in self.source.parent_conditions_of[p.name]:
                vectors[i, ~condition.satisfied_by_vector_array(vectors)] = np.nan
        numbers = np.where(np.isnan(vectors.T), np.nan, numbers)
        if not (clauses := self.forbidden):
            return numbers, np.ones(len(numbers), dtype=bool)
        # One by one, since ConfigSpace's test of a whole array inverts one kind of clause.
        configs = map(self.values, numbers.tolist())
        allowed = [not any(c.is_forbidden_value(values) for c in clauses) for values in configs]
        return numbers, np.array(allowed, dtype=bool)


def _columns(p: Parameter) -> list[tuple[float, bool]]:
    """A parameter's features: for each, the row value that it marks, and whether it is one-hot."""
    if p.lower == p.upper:
        return []
    if p.ordered or p.upper == 1:
        return [(0.5, False)]
    count = int(p.upper) + 1
    return [((index + 0.5) / count, True) for index in range(count)]
