"""Which columns of X are fidelities, such as the fraction s, and which the configuration."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from fabolas_botorch._checks import check_count

FractionDim = int | Sequence[int]


@dataclass(frozen=True)
class Columns:
    config: tuple[int, ...]
    fidelities: tuple[int, ...]

    @classmethod
    def of(cls, fraction_dim: FractionDim, count: int) -> Self:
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

    def __len__(self) -> int:
        return len(self.config) + len(self.fidelities)

    def config_of(self, X: Tensor) -> Tensor:
        return _select(X, self.config)

    def fidelities_of(self, X: Tensor) -> Tensor:
        return _select(X, self.fidelities)

    def size_of(self, X: Tensor) -> Tensor:
        """The share of a full run: the product of the fidelities."""
        return self.fidelities_of(X).prod(-1)

    def at_target(self, x: Tensor) -> Tensor:
        """Configurations as points, with every fidelity at 1."""
        for column in sorted(self.fidelities):
            x = torch.cat([x[..., :column], torch.ones_like(x[..., :1]), x[..., column:]], dim=-1)
        return x


def _select(X: Tensor, columns: tuple[int, ...]) -> Tensor:
    first, count = columns[0], len(columns)
    if columns == tuple(range(first, first + count)):  # a view, with no index to send to a GPU
        return X.narrow(-1, first, count)
    return X[..., list(columns)]
