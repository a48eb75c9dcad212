"""The bases φ(s): the shapes that a loss or a log cost may take as the subset grows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

BasisFunction = Callable[[Tensor], Tensor | Sequence[Tensor]]

SMALLEST_FRACTION = 1e-6  # of the data; it keeps log s and 1/s finite where BoTorch passes s = 0


@dataclass(frozen=True, kw_only=True)
class Basis(ABC):
    """A basis φ, which maps plain fractions of shape `...` to features of shape `... x k`.

    A plain function can serve as a basis too. It never sees an s below 10⁻⁶. Define it at the top
    level of a module if the model is to be pickled.

    Args:
        log_scale: Whether s enters on a log scale, u = log(1 + s/ε) / log(1 + 1/ε), or as u = s.
        epsilon: The ε above. Fractions well below it are not told apart. For a batch of
            runs, it may be a `batch_shape x 1` tensor.
        highest: The largest s that a model with this basis accepts. Raise it for a scale whose
            values may lie above its target.

    Example:
        >>> import torch
        >>> from fabolas_botorch.kernels import Basis
        >>> class Quadratic(Basis):
        ...     def __call__(self, s):
        ...         u = self.scale(s)
        ...         return torch.stack([torch.ones_like(u), u, u**2], dim=-1)
        >>> Quadratic().size
        3
    """

    log_scale: bool = True
    epsilon: float | Tensor = 1e-3
    highest: float = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.epsilon, Tensor) and not self.epsilon > 0:
            raise ValueError(f"epsilon must be positive, not {self.epsilon!r}.")

    def scale(self, s: Tensor) -> Tensor:
        """Return u(s), which runs from 0 at s = 0 to 1 at s = 1."""
        if not self.log_scale:
            return s
        if isinstance(self.epsilon, Tensor):
            epsilon = self.epsilon.to(s)
            return torch.log1p(s / epsilon) / torch.log1p(1 / epsilon)
        return torch.log1p(s / self.epsilon) / math.log1p(1 / self.epsilon)

    @abstractmethod
    def __call__(self, s: Tensor) -> Tensor:
        """Return the `... x k` features of the fractions."""

    @property
    def size(self) -> int:
        """The number of features, k."""
        return self(torch.ones(1, device="cpu")).shape[-1]


class LossBasis(Basis):
    """The paper's basis of the loss, φ = (1, (1 − u)²): monotone in s, and flat at s = 1.

    Args:
        log_scale: Whether u is s on a log scale, as `Basis` defines it, or s itself.
        epsilon: The fraction below which the log scale becomes linear.

    Example:
        >>> import torch
        >>> from fabolas_botorch.kernels import LossBasis
        >>> LossBasis(log_scale=False)(torch.tensor([0.5, 1.0])).tolist()
        [[1.0, 0.25], [1.0, 0.0]]
    """

    def __call__(self, s: Tensor) -> Tensor:
        u = self.scale(s)
        return torch.stack([torch.ones_like(u), (1 - u).square()], dim=-1)


class CostBasis(Basis):
    """The paper's basis of the log cost, φ = (1, u). On the log scale, that is a power law in s.

    Args:
        log_scale: Whether u is s on a log scale, as `Basis` defines it, or s itself.
        epsilon: The fraction below which the log scale becomes linear.

    Example:
        >>> import torch
        >>> from fabolas_botorch.kernels import CostBasis
        >>> CostBasis()(torch.tensor([0.0, 1.0])).round(decimals=3).tolist()
        [[1.0, 0.0], [1.0, 1.0]]
    """

    def __call__(self, s: Tensor) -> Tensor:
        u = self.scale(s)
        return torch.stack([torch.ones_like(u), u], dim=-1)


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


class LearnedBasis(torch.nn.Module):
    """A user's module as a basis. It is a module too, so that GPyTorch finds its parameters.

    In an ensemble, each parameter has a leading dimension of members. The user's module need not
    expect that, so it is called for one member at a time, through `vmap`.
    """

    def __init__(self, function: torch.nn.Module, log_scale: bool) -> None:
        super().__init__()
        self.function, self.log_scale, self.batch_shape = function, log_scale, torch.Size()
        like = next(function.parameters())
        self.size = UserBasis(function)(like.new_ones(1)).shape[-1]

    def scale(self, s: Tensor) -> Tensor:
        return UserBasis(self.function, log_scale=self.log_scale).scale(s)

    def forward(self, s: Tensor) -> Tensor:
        if not self.batch_shape:
            return UserBasis(self.function)(s)

        def for_one_member(parameters: Any, s: Tensor) -> Tensor:
            return UserBasis(partial(torch.func.functional_call, self.function, parameters))(s)

        learned = {name: p for name, p in self.function.named_parameters() if p.requires_grad}
        s = s.expand(*s.shape[:-2], *self.batch_shape, -1)
        return torch.vmap(for_one_member, in_dims=(0, -2), out_dims=-3)(learned, s)


AnyBasis = Basis | LearnedBasis


def as_basis(basis: BasisFunction, log_scale: bool = True) -> AnyBasis:
    """Wrap a user's function or module so that it has a `scale` and a `size`."""
    if isinstance(basis, AnyBasis):
        return basis
    if isinstance(basis, torch.nn.Module) and list(basis.parameters()):
        return LearnedBasis(basis, log_scale)
    return UserBasis(basis, log_scale=log_scale)


def highest_of(basis: Any) -> float:
    """Return the largest s for a user's `basis`, which may be a plain function or None."""
    return basis.highest if isinstance(basis, Basis) else 1.0


def epsilon_for(fractions: Tensor) -> float | Tensor:
    """Return each run's ε, which makes the scale logarithmic over its `n x F` fractions."""
    smallest = fractions.detach().where(fractions > 0, 1.0).amin((-2, -1)).double()
    epsilon = smallest.clamp_min(SMALLEST_FRACTION) / 4
    return epsilon[..., None] if epsilon.ndim else float(epsilon)
