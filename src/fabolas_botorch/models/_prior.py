"""The hyperparameters θ, their priors, and the Gaussian process prior that they define."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from fabolas_botorch.kernels import Basis
from fabolas_botorch.kernels._formulas import brownian, cholesky_factor, matern52, subset_covariance

NOISE_FLOOR = 1e-6  # of the standardised targets' variance; keeps repeated points factorisable


class Points(NamedTuple):
    """What the kernel needs of X; none of it depends on θ."""

    x: Tensor
    phi: Tensor
    u: Tensor


@dataclass(frozen=True)
class Architecture:
    """Which terms a process has. It lays θ out, and holds the only copy of its priors."""

    dims: int
    basis: Basis
    residual: bool = False
    learn_noise: bool = True

    @cached_property
    def priors(self) -> dict[str, tuple[list[float], float]]:
        """The means and the standard deviation of each block's Normal, for standardised targets."""
        k = self.basis.size
        return {
            # Distances in the unit cube grow like √d, so lengthscales must too.
            "log_lengthscale": ([math.log(0.35 * math.sqrt(self.dims))] * self.dims, 1.0),
            # The first feature carries most of the signal: subsets resemble the full data.
            "log_diagonal": ([0.0] + [-1.0] * (k - 1), 0.75),
            "off_diagonal": ([0.0] * (k * (k - 1) // 2), 0.5),
            "log_residual": ([-2.0] * self.residual, 1.0),
            "mean_weights": ([0.0] * k, 3.0),
            "noise_weights": ([-5.5, 1.5] * self.learn_noise, 1.5),
        }

    def prior_moments(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """The prior mean and standard deviation of θ."""
        pairs = [(mean, sd) for means, sd in self.priors.values() for mean in means]
        mean, sd = like.new_tensor(pairs).unbind(-1)
        return mean, sd

    def split(self, theta: Tensor) -> dict[str, Tensor]:
        sizes = [len(means) for means, _ in self.priors.values()]
        return dict(zip(self.priors, theta.split(sizes, dim=-1), strict=True))

    def join(self, blocks: dict[str, Tensor]) -> Tensor:
        return torch.cat([blocks[name] for name, (means, _) in self.priors.items() if means], -1)

    def points(self, X: Tensor) -> Points:
        s = X[..., -1]
        return Points(X[..., :-1], self.basis(s), self.basis.scale(s))


def basis_mean(phi: Tensor, weights: Tensor) -> Tensor:
    """φ(s)ᵀw. Unlike a constant mean, it keeps the trend in s away from the data."""
    return (phi * weights.unsqueeze(-2)).sum(-1)


def subset_noise(u: Tensor, weights: Tensor) -> Tensor:
    """The noise variance exp(w₀ + w₁(1 − u)): w₁ > 0 makes small subsets noisier."""
    return NOISE_FLOOR + torch.exp(weights[..., :1] + weights[..., 1:] * (1 - u))


class Prior:
    """The mean, kernel and noise of H processes, one for each row of θ."""

    def __init__(self, architecture: Architecture, theta: Tensor) -> None:
        self.blocks = blocks = architecture.split(theta)
        self.lengthscale = blocks["log_lengthscale"].exp()
        self.factor = cholesky_factor(blocks["log_diagonal"], blocks["off_diagonal"])
        self.residual = blocks["log_residual"].exp() if architecture.residual else None

    def mean(self, a: Points) -> Tensor:
        return basis_mean(a.phi, self.blocks["mean_weights"])

    def noise(self, a: Points) -> Tensor:
        return subset_noise(a.u, self.blocks["noise_weights"])

    def size_covariance(self, a: Points, b: Points, diag: bool = False) -> Tensor:
        covariance = subset_covariance(a.phi, b.phi, self.factor, diag)
        if self.residual is not None:
            covariance += brownian(a.u, b.u, self.residual, diag)
        return covariance

    def covariance(self, a: Points, b: Points) -> Tensor:
        return matern52(a.x, b.x, self.lengthscale)[0] * self.size_covariance(a, b)
