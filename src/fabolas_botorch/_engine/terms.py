"""The terms of a kernel, each for H samples of its parameters, with gradients in closed form."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor

from fabolas_botorch._engine.formulas import (
    below_diagonal,
    brownian,
    cholesky_factor,
    nearness,
    subset_covariance,
)

Reader = Callable[[Tensor], Tensor]
# From a symmetric W, which it leaves alone, to ½ tr(W ∂K/∂p) for each of the term's parameters p.
Pullback = Callable[[Tensor], list[Tensor]]


class Term(Protocol):
    def read(self, X: Tensor) -> Any:
        """What the other methods need of the points. It does not depend on the parameters."""

    def covariance(self, a: Any, b: Any) -> Tensor:
        """`H x A x B`."""

    def variance(self, a: Any) -> Tensor | float:
        """`H x C`."""

    def gram(self, a: Any) -> tuple[Tensor, Pullback]:
        """`covariance(a, a)`, which the caller may overwrite, and a pullback to call once."""


class Matern52:
    """(1 + r + r²/3)·exp(−r), with r = √5 · the distance in lengthscales."""

    def __init__(self, columns: Tensor, log_lengthscale: Tensor) -> None:
        self.columns = columns
        self.stretch = math.sqrt(5) * log_lengthscale.neg().exp().unsqueeze(-2)

    def read(self, X: Tensor) -> Tensor:
        return X.index_select(-1, self.columns) - 0.5  # centred, so that less cancels in r²

    def covariance(self, a: Tensor, b: Tensor) -> Tensor:
        return self._value_and_slope(self._squared_distances(a, b))[0]

    def variance(self, a: Tensor) -> float:
        return 1.0

    def gram(self, a: Tensor) -> tuple[Tensor, Pullback]:
        value, slope = self._value_and_slope(self._squared_distances(a, a))

        def pullback(W: Tensor) -> list[Tensor]:
            G = slope.mul_(W)
            # ½ Σᵢⱼ Gᵢⱼ (xᵢ − xⱼ)², without the n x n x d differences.
            spread = G.sum(-1) @ a.square() - (G @ a * a).sum(-2)
            return [spread * self.stretch.squeeze(-2).square() / 3]

        return value, pullback

    def _squared_distances(self, a: Tensor, b: Tensor) -> Tensor:
        a, b = a * self.stretch, b * self.stretch
        products = (a @ (-2 * b).mT).add_(a.square().sum(-1, keepdim=True))
        return products.add_(b.square().sum(-1).unsqueeze(-2))

    @staticmethod
    def _value_and_slope(r2: Tensor) -> tuple[Tensor, Tensor]:
        """The slope, (1 + r)·exp(−r), is −6 times the value's derivative by r²."""
        r = r2.clamp_min_(1e-30).sqrt()  # the root has no gradient at 0
        decay = r.neg().exp_()
        slope = torch.addcmul(decay, r, decay)
        return torch.addcmul(slope, r2, decay, value=1 / 3), slope


class Subset:
    """φ(s)ᵀ FFᵀ φ(s'). `read` gives φ."""

    def __init__(self, read: Reader, log_diagonal: Tensor, off_diagonal: Tensor) -> None:
        self.read, self.factor = read, cholesky_factor(log_diagonal, off_diagonal)

    def covariance(self, a: Tensor, b: Tensor) -> Tensor:
        return subset_covariance(a, b, self.factor)

    def variance(self, a: Tensor) -> Tensor:
        return subset_covariance(a, a, self.factor, diag=True)

    def gram(self, a: Tensor) -> tuple[Tensor, Pullback]:
        def pullback(W: Tensor) -> list[Tensor]:
            by_factor = a.mT @ (W @ a) @ self.factor
            by_log_diagonal = (by_factor * self.factor).diagonal(dim1=-2, dim2=-1)
            return [by_log_diagonal, below_diagonal(by_factor)]

        return self.covariance(a, a), pullback


class Brownian:
    """rate · min(u, u'). `read` gives u."""

    def __init__(self, read: Reader, log_variance: Tensor) -> None:
        self.read, self.rate = read, log_variance.exp()

    def covariance(self, a: Tensor, b: Tensor) -> Tensor:
        return brownian(a, b, self.rate)

    def variance(self, a: Tensor) -> Tensor:
        return brownian(a, a, self.rate, diag=True)

    def gram(self, a: Tensor) -> tuple[Tensor, Pullback]:
        shape = brownian(a, a, a.new_ones(1))

        def pullback(W: Tensor) -> list[Tensor]:
            return [0.5 * self.rate * (W.flatten(-2) @ shape.view(-1, 1))]

        return self.rate.unsqueeze(-1) * shape, pullback


class Nearby:
    """`nearness`, which has no parameters."""

    def __init__(self, columns: Tensor) -> None:
        self.columns = columns

    def read(self, X: Tensor) -> Tensor:
        return X.index_select(-1, self.columns)

    def covariance(self, a: Tensor, b: Tensor) -> Tensor:
        return nearness(a, b)

    def variance(self, a: Tensor) -> float:
        return 1.0

    def gram(self, a: Tensor) -> tuple[Tensor, Pullback]:
        return nearness(a, a), lambda W: []


class Features:
    """g(a)ᵀg(b), which has no parameters. `read` gives g."""

    def __init__(self, read: Reader) -> None:
        self.read = read

    def covariance(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b.mT

    def variance(self, a: Tensor) -> Tensor:
        return a.square().sum(-1)

    def gram(self, a: Tensor) -> tuple[Tensor, Pullback]:
        return a @ a.mT, lambda W: []


class _Pair:
    def __init__(self, left: Term, right: Term) -> None:
        self.left, self.right = left, right

    def read(self, X: Tensor) -> tuple[Any, Any]:
        return self.left.read(X), self.right.read(X)


class Sum(_Pair):
    def covariance(self, a: Any, b: Any) -> Tensor:
        return self.left.covariance(a[0], b[0]).add_(self.right.covariance(a[1], b[1]))

    def variance(self, a: Any) -> Tensor | float:
        return self.left.variance(a[0]) + self.right.variance(a[1])

    def gram(self, a: Any) -> tuple[Tensor, Pullback]:
        (left, to_left), (right, to_right) = self.left.gram(a[0]), self.right.gram(a[1])
        return left.add_(right), lambda W: to_left(W) + to_right(W)


class Product(_Pair):
    def covariance(self, a: Any, b: Any) -> Tensor:
        return self.left.covariance(a[0], b[0]) * self.right.covariance(a[1], b[1])

    def variance(self, a: Any) -> Tensor | float:
        return self.left.variance(a[0]) * self.right.variance(a[1])

    def gram(self, a: Any) -> tuple[Tensor, Pullback]:
        (left, to_left), (right, to_right) = self.left.gram(a[0]), self.right.gram(a[1])
        return left * right, lambda W: to_left(right.mul_(W)) + to_right(left * W)
