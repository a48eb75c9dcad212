"""Which columns of X are fidelities, such as the fraction s, and which are the configuration."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from fabolas_botorch._checks import check_count
from fabolas_botorch._private_api import stock_fidelities

FractionDim = int | Sequence[int]
USUAL_WIDTH = math.log(100)  # of a range in its log, if it has no log scale or none is known


@dataclass(frozen=True)
class Columns:
    """The positions of the configuration's columns, and those of the fidelities."""

    config: tuple[int, ...]
    fidelities: tuple[int, ...]

    @classmethod
    def of(cls, fraction_dim: FractionDim, count: int) -> Self:
        """Read a user's `fraction_dim`, for points with `count` columns."""
        named = list(fraction_dim) if isinstance(fraction_dim, Sequence) else [fraction_dim]
        for column in named:
            check_count("fraction_dim", column, -count, count - 1)
        fidelities = tuple(int(column) % count for column in named)
        if not 0 < len(set(fidelities)) == len(fidelities) < count:
            raise ValueError(
                f"fraction_dim must name some of the {count} columns, each once, and leave at "
                f"least one for the configuration, but is {fraction_dim!r}."
            )
        return cls(tuple(i for i in range(count) if i not in fidelities), fidelities)

    @classmethod
    def for_model(cls, model: Any, fraction_dim: FractionDim | None, count: int) -> Self:
        """Use `fraction_dim`, or else the model's, or else the last column. They must agree."""
        own = getattr(model, "fraction_dim", stock_fidelities(model))
        columns = cls.of(next(d for d in (fraction_dim, own, -1) if d is not None), count)
        if own is not None and cls.of(own, count).config != columns.config:
            raise ValueError(
                f"{type(model).__name__} has fraction_dim={own}, but here it is {fraction_dim}: "
                "the models and the acquisition read the same points."
            )
        return columns

    def __len__(self) -> int:
        return len(self.config) + len(self.fidelities)

    def config_of(self, X: Tensor) -> Tensor:
        return X.index_select(-1, as_index(self.config, X))

    def fidelities_of(self, X: Tensor) -> Tensor:
        return X.index_select(-1, as_index(self.fidelities, X))

    def share_of(self, X: Tensor) -> Tensor:
        """Return each point's share of a full training, which is the product of its fidelities."""
        return self.fidelities_of(X).prod(-1)

    def joined(self, x: Tensor, fidelities: Tensor) -> Tensor:
        """Return the points that have these configurations and fidelities."""
        X, places = torch.cat([x, fidelities], dim=-1), self.config + self.fidelities
        order = sorted(range(len(places)), key=places.__getitem__)
        return X if order == sorted(order) else X.index_select(-1, as_index(order, X))

    def at_target(self, x: Tensor) -> Tensor:
        """Turn configurations into points whose fidelities are all 1."""
        for column in sorted(self.fidelities):
            x = torch.cat([x[..., :column], torch.ones_like(x[..., :1]), x[..., column:]], dim=-1)
        return x


def as_index(columns: Sequence[int], like: Tensor) -> Tensor:
    """Return the columns as a tensor. A range is made on the device, so nothing is copied there."""
    first, end = columns[0], columns[0] + len(columns)
    if tuple(columns) == tuple(range(first, end)):
        return torch.arange(first, end, device=like.device)
    return torch.tensor(columns, device=like.device)
