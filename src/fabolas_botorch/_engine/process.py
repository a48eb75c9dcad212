"""A Gaussian process before it has seen data, and its marginal likelihood p(y | θ)."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fabolas_botorch._engine.formulas import (
    NOISE_FLOOR,
    factorise,
    inverse_of,
    linear,
    log_linear_noise,
)
from fabolas_botorch._engine.terms import Features, Term


class TrainingData(NamedTuple):
    """A model's observations after its transforms, in double precision."""

    X: Tensor
    y: Tensor
    fixed_noise: Tensor  # The known variance of each, which is 0 if the process learns the noise.


class Linear(NamedTuple):
    """A linear function of some features of the points, with weights for each of H members."""

    features: Features
    weights: Tensor


class Process(NamedTuple):
    """H processes. Each has a linear mean and, unless the noise is known, a log-linear noise."""

    kernel: Term
    mean: Linear
    log_noise: Linear | None = None

    def features(self, X: Tensor) -> list[Any]:
        """Return the features that the kernel, the mean and the noise need of the points."""
        return [None if part is None else part.features(X) for part in self]

    def mean_and_noise(self, features: list[Any]) -> tuple[Tensor, Tensor | None]:
        """Return the prior mean and the learned noise variance, each `H x C`."""
        noise = log_linear_noise(features[2], self.log_noise.weights) if self.log_noise else None
        return linear(features[1], self.mean.weights), noise


class Recipe(NamedTuple):
    """How to make a process, or a part of one, for any values of its parameters.

    Each of the `arguments` of `make` is another recipe, or else stands for one block of θ.
    """

    make: Callable[..., Any]
    arguments: tuple[Any, ...] = ()

    def parameters(self) -> Iterator[Any]:
        """Yield the arguments that stand for blocks of θ, in the order of θ."""
        for argument in self.arguments:
            yield from argument.parameters() if isinstance(argument, Recipe) else [argument]

    def build(self, blocks: Iterator[Tensor]) -> Any:
        """Call `make`, with the next of the `blocks` of θ for each parameter."""
        values = [
            a.build(blocks) if isinstance(a, Recipe) else next(blocks) for a in self.arguments
        ]
        return self.make(*values)


class MarginalLikelihood:
    """The Cholesky factor L of K + noise, and log p(y | θ), for each of a process's H members."""

    def __init__(self, process: Process, data: TrainingData, features: list[Any]) -> None:
        K, self._kernel_gradient = process.kernel.gram(features[0])
        self._features, (mean, self._noise) = features, process.mean_and_noise(features)
        noise = data.fixed_noise if self._noise is None else self._noise
        covariance = K + noise.diag_embed()
        self.cholesky, self.whitened, self.log_density = factorise(covariance, data.y - mean)

    def gradient(self) -> Tensor:
        """Return the `H x D` gradient of the log density by θ: the kernel, the mean, the noise.

        Each derivative of K contributes ½ tr(W ∂K), with W = ααᵀ − K⁻¹ and α = K⁻¹(y − mean).
        """
        inverse = inverse_of(self.cholesky)
        alpha = inverse.mT @ self.whitened
        W = (inverse.mT @ inverse).neg_().addcmul_(alpha, alpha.mT)
        blocks = [*self._kernel_gradient(W), linear(self._features[1].mT, alpha.squeeze(-1))]
        if self._noise is not None:
            by_log_noise = 0.5 * W.diagonal(dim1=-2, dim2=-1) * (self._noise - NOISE_FLOOR)
            blocks.append(linear(self._features[2].mT, by_log_noise))
        return torch.cat(blocks, dim=-1)
