"""The mean, noise and input transform of the BoTorch models."""

from typing import Any

import torch
from botorch.models.transforms.input import InputTransform
from gpytorch.distributions import MultivariateNormal
from gpytorch.lazy import LazyEvaluatedKernelTensor
from gpytorch.likelihoods import _GaussianLikelihoodBase
from gpytorch.likelihoods.noise_models import Noise
from gpytorch.means import Mean
from gpytorch.priors import Prior
from linear_operator.operators import DiagLinearOperator
from torch import Tensor

from fabolas_botorch.kernels import Basis
from fabolas_botorch.kernels._parameters import add_parameter
from fabolas_botorch.models._prior import basis_mean, subset_noise


class BasisMean(Mean):
    def __init__(self, basis: Basis, column: int, prior: Prior, batch_shape: torch.Size) -> None:
        super().__init__()
        self.basis, self.column = basis, column
        add_parameter(self, "weights", (*batch_shape, basis.size), prior)

    def forward(self, x: Tensor) -> Tensor:
        return basis_mean(self.basis(x[..., self.column]), self.weights)


class SubsetNoise(Noise):
    def __init__(self, basis: Basis, column: int, prior: Prior, batch_shape: torch.Size) -> None:
        super().__init__()
        self.basis, self.column = basis, column
        add_parameter(self, "weights", (*batch_shape, 2), prior)

    def forward(
        self, *inputs: Any, shape: torch.Size, noise: Tensor | None = None
    ) -> DiagLinearOperator:
        if noise is not None:
            return DiagLinearOperator(noise)
        if inputs:  # GPyTorch passes X, or a list that holds it
            s = (inputs[0] if isinstance(inputs[0], Tensor) else inputs[0][0])[..., self.column]
        else:
            s = self.weights.new_ones(shape)
        return DiagLinearOperator(subset_noise(self.basis.scale(s), self.weights))


class SubsetLikelihood(_GaussianLikelihoodBase):
    """Gaussian noise that depends on s. Where s is not known, it is that of the full data."""

    @property
    def noise(self) -> Tensor:
        weights = self.noise_covar.weights
        return subset_noise(weights.new_ones(1), weights)

    def marginal(
        self, function_dist: MultivariateNormal, *inputs: Any, **kwargs: Any
    ) -> MultivariateNormal:
        covariance = function_dist.lazy_covariance_matrix
        # Hand-written training loops call `mll(model(X), y)`, without X.
        if not inputs and isinstance(covariance, LazyEvaluatedKernelTensor):
            inputs = (covariance.x1,)
        return super().marginal(function_dist, *inputs, **kwargs)


class KeepFraction(InputTransform):
    """Applies a transform but restores s: normalised, the largest size seen would become 1."""

    transform_on_train = transform_on_eval = transform_on_fantasize = True

    def __init__(self, inner: InputTransform, column: int) -> None:
        super().__init__()
        self.inner, self.column = inner, column
        self.is_one_to_many = inner.is_one_to_many

    def transform(self, X: Tensor) -> Tensor:
        return self._restore(self.inner(X), X)

    def untransform(self, X: Tensor) -> Tensor:
        return self._restore(self.inner.untransform(X), X)

    def preprocess_transform(self, X: Tensor) -> Tensor:
        return self._restore(self.inner.preprocess_transform(X), X)

    def _restore(self, transformed: Tensor, X: Tensor) -> Tensor:
        if transformed.shape[-1] != X.shape[-1]:
            raise ValueError(
                "input_transform must keep the columns of train_X, so that s is found."
            )
        if transformed.shape[-2] != X.shape[-2]:  # perturbations repeat each point
            X = X.repeat_interleave(transformed.shape[-2] // X.shape[-2], dim=-2)
        is_fraction = torch.arange(X.shape[-1], device=X.device) == self.column
        return X.where(is_fraction, transformed)
