"""The ways in which a trial can differ in size from the target: rows, epochs and users' scales.

A trial's *size* holds each fidelity's value divided by its target, so the target is all ones.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

ROWS, EPOCHS = "fraction", "epochs"  # the names of those two fidelities
EPOCH_HALVINGS = 5  # of max_epochs, down to the shortest trial; docs/epochs.md states it
MAX_FIDELITIES = 4  # a documented limit, since the search scores combinations of their values
FEW_VALUES = 4  # of each of three or more fidelities, whose combinations would be too many

Amount = float | Mapping[str, float]  # A fraction of the rows, or the values of scales by name.


@dataclass(frozen=True)
class Fidelity:
    """One way in which a trial can differ in size from the target.

    Attributes:
        name: What the user calls it.
        values: Those among which the search chooses, in ascending order.
        target: The value for which the answer is wanted. It need not be among them.
    """

    name: str
    values: tuple[float, ...]
    target: float

    @staticmethod
    def rows(least: float = 1.0, most: float = 1.0) -> "Fidelity":
        """Return shares of the rows: the `most`, its halves and quarters, and the `least`."""
        halvings = range(max(0, math.floor(math.log2(most / least) - 0.5)) + 1)
        return Fidelity(ROWS, tuple(sorted({least, *(most * 0.5**k for k in halvings)})), 1.0)

    @staticmethod
    def epochs(most: int, stoppable: bool = True) -> "Fidelity":
        """Return the lengths of trials. One that is not `stoppable` always has the `most`."""
        halvings = range(1 + EPOCH_HALVINGS * stoppable)
        lengths = sorted({math.ceil(most / 2**k) for k in halvings})
        return Fidelity(EPOCHS, tuple(lengths), most)

    def including_target(self) -> Self:
        """Return the fidelity with its target among the values, if that lies between them."""
        is_between = self.values[0] < self.target < self.values[-1]
        return (
            replace(self, values=tuple(sorted({*self.values, self.target}))) if is_between else self
        )

    def spaced(self, count: int) -> list[float]:
        """Return `count` values or fewer, evenly spaced, and the target too if that can run."""
        places = (round(i / (count - 1) * (len(self.values) - 1)) for i in range(count))
        return sorted({self.values[i] for i in places} | {self.target} & set(self.values))

    def value_at(self, ratio: float) -> float:
        """Return the value that is this multiple of the target, exactly so if it is listed."""
        listed = (
            value
            for value in self.values
            if math.isclose(value / self.target, ratio, rel_tol=1e-12)
        )
        return next(listed, ratio * self.target)


@dataclass(frozen=True)
class Fidelities:
    """The F fidelities of a run. The methods for tensors take `... x F` sizes.

    Attributes:
        amounts: Those that set how large a training is: the rows, or the user's scales.
        epochs: The one along which a training can be resumed, if there is one. It comes last.
    """

    amounts: tuple[Fidelity, ...] = (Fidelity(ROWS, (1.0,), 1.0),)
    epochs: Fidelity | None = None

    @classmethod
    def of_rows(
        cls, least: float, most: float = 1.0, max_epochs: int | None = None, stoppable: bool = True
    ) -> Self:
        epochs = None if max_epochs is None else Fidelity.epochs(max_epochs, stoppable)
        return cls((Fidelity.rows(least, most),), epochs)

    def __iter__(self) -> Iterator[Fidelity]:
        return iter((*self.amounts, self.epochs) if self.epochs else self.amounts)

    def __len__(self) -> int:
        return len(self.amounts) + bool(self.epochs)

    @property
    def scales(self) -> tuple[Fidelity, ...]:
        """The user's own scales, which take the place of the rows."""
        return () if self.amounts[0].name == ROWS else self.amounts

    @cached_property
    def target_runs(self) -> bool:
        return all(each.target in each.values for each in self)

    @cached_property
    def needs_laws(self) -> bool:
        """Whether the search goes by scaling laws, as it does unless the target is the largest."""
        return any(each.values[-1] != each.target for each in self)

    @cached_property
    def ladder(self) -> list[tuple[float, ...]]:
        """The sizes among which the search chooses, in the order of their `share`."""
        values = [f.spaced(FEW_VALUES) if len(self) > 2 else f.values for f in self]
        ratios = [[v / f.target for v in own] for f, own in zip(self, values, strict=True)]
        return sorted(itertools.product(*ratios), key=share_of)

    @property
    def nearest_to_target(self) -> Amount:
        """The amount that can run and is nearest to the target, which is usually the largest."""
        return self.amount_of(self.ladder[-1])

    def with_epochs_above(self, epochs: int) -> Self:
        assert self.epochs is not None
        longer = tuple(n for n in self.epochs.values if n > epochs)
        return replace(self, epochs=replace(self.epochs, values=longer))

    def size(self, amount: Amount = 1.0, epochs: int | None = None) -> list[float]:
        """Return the size of a trial. What is left out is at its target.

        With scales, a number as the `amount` is the share of its target that each has.
        """
        if isinstance(amount, Mapping):
            size = [amount.get(each.name, each.target) / each.target for each in self.amounts]
        else:
            size = [float(amount)] * len(self.amounts)
        if self.epochs is None:
            return size
        return [*size, (epochs or self.epochs.target) / self.epochs.target]

    def amount_of(self, size: Sequence[float]) -> Amount:
        """Return what the objective is given for a trial of this size."""
        values = {f.name: f.value_at(ratio) for f, ratio in zip(self.amounts, size, strict=False)}
        return values if self.scales else values[ROWS]

    def epochs_of(self, size: Sequence[float]) -> int | None:
        return None if self.epochs is None else round(size[-1] * self.epochs.target)

    def fraction_and_scales(self, amount: Amount) -> dict[str, Any]:
        """Return a trial's `fraction` and `scales`. With scales, the fraction is the `share`."""
        if isinstance(amount, Mapping):
            return {"fraction": share_of(self.size(amount)), "scales": dict(amount)}
        return {"fraction": float(amount), "scales": {}}

    def share(self, sizes: Tensor) -> Tensor:
        """Return the shares of a full run, as `share_of` does. Only the target's is 1."""
        # Without laws, no size is above its target.
        return (torch.minimum(sizes, 1 / sizes) if self.needs_laws else sizes).prod(-1)

    def amounts_in(self, X: Tensor) -> Tensor:
        """Return sizes, or points that end in them, without the epochs."""
        return X[..., :-1] if self.epochs else X

    def fraction(self, sizes: Tensor) -> Tensor:
        """Return the `share` that the trials would have after all epochs."""
        return self.share(self.amounts_in(sizes))

    def length(self, sizes: Tensor) -> Tensor:
        """Return the shares of all epochs."""
        return sizes[..., -1] if self.epochs else torch.ones_like(sizes[..., -1])


def share_of(size: Sequence[float]) -> float:
    """Return one size's share of a full run, in which twice a target counts as half of it."""
    return math.prod(min(ratio, 1 / ratio) for ratio in size)
