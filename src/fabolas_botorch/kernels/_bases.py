"""The bases φ(s): the shapes that a loss or a log cost may take as the subset grows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

BasisFunction = Callable[[Tensor], Tensor | Sequence[Tensor]]

SMALLEST_FRACTION = 1e-6  # keeps a user's log s or 1/s finite where BoTorch passes s = 0


@dataclass(frozen=True, kw_only=True)
class Basis(ABC):
    """Maps plain fractions `...` to features `... x k`.

    Args:
        log_scale: Whether s enters on a log scale, u = log(1 + s/ε) / log(1 + 1/ε), or as u = s.
        epsilon: The ε above. Fractions well below it are not told apart.
    """

    log_scale: bool = True
    epsilon: float = 1e-3

    def __post_init__(self) -> None:
        if not self.epsilon > 0:
            raise ValueError(f"epsilon must be positive, not {self.epsilon!r}.")

    def scale(self, s: Tensor) -> Tensor:
        """u(s), which runs from 0 at s = 0 to 1 at s = 1."""
        if self.log_scale:
            return torch.log1p(s / self.epsilon) / math.log1p(1 / self.epsilon)
        return s

    @abstractmethod
    def __call__(self, s: Tensor) -> Tensor: ...

    @property
    def size(self) -> int:
        """The number of features, k."""
        return self(torch.ones(1, device="cpu")).shape[-1]


class LossBasis(Basis):
    """φ = (1, (1 − u)²): monotone in s, and flat at the full data."""

    def __call__(self, s: Tensor) -> Tensor:
        return torch.stack([torch.ones_like(s), (1 - self.scale(s)).square()], dim=-1)


class CostBasis(Basis):
    """φ = (1, u): on the log scale, a log cost that is linear in u is a power law in s."""

    def __call__(self, s: Tensor) -> Tensor:
        return torch.stack([torch.ones_like(s), self.scale(s)], dim=-1)


@dataclass(frozen=True)
class UserBasis(Basis):
    """A user's function of the plain fraction."""

    function: BasisFunction

    def __call__(self, s: Tensor) -> Tensor:
        features = self.function(s.clamp_min(SMALLEST_FRACTION))
        if not isinstance(features, Tensor):
            columns = (torch.as_tensor(f, dtype=s.dtype, device=s.device) for f in features)
            features = torch.stack([column.expand_as(s) for column in columns], dim=-1)
        if features.shape[:-1] != s.shape:
            raise ValueError(
                "basis must return k features for each fraction, as a tuple or stacked in a new "
                f"last dimension, but turned shape {tuple(s.shape)} into {tuple(features.shape)}."
            )
        return features


def as_basis(basis: BasisFunction, log_scale: bool = True) -> Basis:
    return basis if isinstance(basis, Basis) else UserBasis(basis, log_scale=log_scale)
