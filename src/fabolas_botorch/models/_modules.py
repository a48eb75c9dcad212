"""The mean and the noise of the models, and the wrapper around a user's kernel."""

from collections.abc import Sequence
from typing import Any

import torch
from gpytorch.distributions import MultivariateNormal
from gpytorch.kernels import Kernel
from gpytorch.lazy import LazyEvaluatedKernelTensor
from gpytorch.likelihoods import _GaussianLikelihoodBase
from gpytorch.likelihoods.noise_models import Noise
from gpytorch.means import Mean
from gpytorch.priors import Prior
from linear_operator.operators import DiagLinearOperator
from torch import Tensor

from fabolas_botorch._engine.formulas import linear, log_linear_noise
from fabolas_botorch.kernels._bases import AnyBasis
from fabolas_botorch.kernels._parameters import add_parameter


class ConfigKernel(Kernel):
    """Shows `base_kernel` the configuration's columns alone, without changing that kernel."""

    def __init__(self, base_kernel: Kernel, columns: Sequence[int]) -> None:
        super().__init__(active_dims=columns)
        self.base_kernel = base_kernel

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Any:
        return self.base_kernel(x1, x2, diag=diag, **params)


class BasisMean(Mean):
    """φ(s)ᵀw, summed over the fidelities. Unlike a constant, it keeps the trend in s everywhere."""

    def __init__(
        self, basis: AnyBasis, columns: Sequence[int], prior: Prior, batch_shape: torch.Size
    ) -> None:
        super().__init__()
        self.basis, self.columns, self.batch_shape = basis, columns, batch_shape
        add_parameter(self, "weights", (*batch_shape, basis.size * len(columns)), prior)

    def features(self, X: Tensor) -> Tensor:
        return torch.cat([self.basis(X[..., column]) for column in self.columns], dim=-1)

    def forward(self, x: Tensor) -> Tensor:
        return linear(self.features(x), self.weights)


class SubsetNoise(Noise):
    """The variance exp(w₀ + w₁(1 − u)), with a w₁ for each fidelity: w₁ > 0 makes subsets noisier.

    `slack` is a further variance for each training point. As with GPyTorch's fixed noise, a call
    is taken to be about the training points if it has as many.
    """

    slack: Tensor | None

    def __init__(
        self, basis: AnyBasis, columns: Sequence[int], prior: Prior, batch_shape: torch.Size
    ) -> None:
        super().__init__()
        self.basis, self.columns = basis, columns
        add_parameter(self, "weights", (*batch_shape, 1 + len(columns)), prior)
        self.register_buffer("slack", None, persistent=False)  # it belongs to the data

    def features(self, X: Tensor) -> Tensor:
        shortfalls = [1 - self.basis.scale(X[..., column]) for column in self.columns]
        return torch.stack([torch.ones_like(shortfalls[0]), *shortfalls], dim=-1)

    def at(self, X: Tensor) -> Tensor:
        """The variance of new observations."""
        return log_linear_noise(self.features(X), self.weights)

    def at_target(self) -> Tensor:
        return self.at(self.weights.new_ones(1, max(self.columns) + 1))

    def forward(
        self, *inputs: Any, shape: torch.Size, noise: Tensor | None = None
    ) -> DiagLinearOperator:
        if noise is not None:
            return DiagLinearOperator(noise)
        if inputs:  # GPyTorch passes X, or a list that holds it
            noise = self.at(inputs[0] if isinstance(inputs[0], Tensor) else inputs[0][0])
        else:
            noise = self.at_target() * self.weights.new_ones(shape)
        if self.slack is not None and len(self.slack) == shape[-1]:
            noise = noise + self.slack
        return DiagLinearOperator(noise)


class SubsetLikelihood(_GaussianLikelihoodBase):
    """Gaussian noise that depends on s. Where s is not known, it is that of the full data."""

    @property
    def noise(self) -> Tensor:
        return self.noise_covar.at_target()

    def marginal(
        self, function_dist: MultivariateNormal, *inputs: Any, **kwargs: Any
    ) -> MultivariateNormal:
        covariance = function_dist.lazy_covariance_matrix
        # Hand-written training loops call `mll(model(X), y)`, without X.
        if not inputs and isinstance(covariance, LazyEvaluatedKernelTensor):
            inputs = (covariance.x1,)
        return super().marginal(function_dist, *inputs, **kwargs)
