"""The model of training time over (x, s)."""

from typing import Any, Self

import torch
from botorch.acquisition.objective import PosteriorTransform
from botorch.models.transforms import Log
from botorch.models.transforms.input import InputTransform
from botorch.posteriors import GPyTorchPosterior, Posterior
from botorch.posteriors.fully_bayesian import GaussianMixturePosterior
from botorch.utils.types import DEFAULT
from gpytorch.distributions import MultivariateNormal
from linear_operator import to_linear_operator
from torch import Tensor

from fabolas_botorch._checks import check_columns
from fabolas_botorch.kernels._bases import BasisFunction, CostBasis, as_basis
from fabolas_botorch.models._base import SubsetGP, check_training_data
from fabolas_botorch.models._process import Marginals


def log_seconds(cost: Tensor) -> Tensor:
    """A cost of 0 is below the timer's resolution, so it counts as the smallest one measured."""
    smallest = cost.where(cost > 0, cost.max()).min()
    return cost.maximum(smallest).clamp_min(1e-9).log()


class FabolasCostModel(SubsetGP):
    """A Gaussian process of log seconds, with φ(s) = (1, s). It takes and returns seconds.

    Args:
        train_X: `n x (d + 1)`, as for `FabolasModel`.
        train_cost: `n x 1` seconds.
        input_transform, fraction_dim, basis, log_scale: As for `FabolasModel`, with `CostBasis`
            as the default.
    """

    def __init__(
        self,
        train_X: Tensor,
        train_cost: Tensor,
        input_transform: InputTransform | None = None,
        *,
        fraction_dim: int = -1,
        basis: BasisFunction | None = None,
        log_scale: bool = True,
    ) -> None:
        check_training_data(train_X, train_cost=train_cost)
        if train_cost.shape[1:] != (1,):
            raise ValueError(f"train_cost must be n x 1, but has shape {tuple(train_cost.shape)}.")
        if (train_cost < 0).any():
            raise ValueError("train_cost holds seconds, which cannot be negative.")
        basis = as_basis(basis or CostBasis(log_scale=log_scale), log_scale)
        super().__init__(
            train_X,
            log_seconds(train_cost),
            None,
            DEFAULT,
            input_transform,
            fraction_dim,
            basis,
            False,
        )

    def expected_cost(self, X: Tensor) -> Tensor:
        """Seconds, averaged over the ensemble: `... x (d + 1)` to `...`."""
        check_columns("X", X, self._architecture.dims + 1)
        marginals = self._process().marginals(X.reshape(-1, X.shape[-1]))
        return marginals.expected_exp().reshape(X.shape[:-1]).to(X)

    def posterior(
        self,
        X: Tensor,
        output_indices: list[int] | None = None,
        observation_noise: bool | Tensor = False,
        posterior_transform: PosteriorTransform | None = None,
    ) -> Posterior:
        """A log-normal in seconds whose mean is `expected_cost`, with no ensemble dimension."""
        members = super().posterior(X.unsqueeze(-3), output_indices, observation_noise)
        covariance = GaussianMixturePosterior(members.distribution).mixture_covariance_matrix
        covariance = to_linear_operator(covariance.to_dense())
        mean, variance = (m.squeeze(-1).movedim(-2, 0) for m in (members.mean, members.variance))
        seconds = Marginals(mean, variance, torch.zeros_like(mean)).expected_exp()
        log_cost = MultivariateNormal(seconds.log() - covariance.diagonal() / 2, covariance)
        posterior = Log().untransform_posterior(GPyTorchPosterior(log_cost))
        return posterior_transform(posterior=posterior, X=X) if posterior_transform else posterior

    def condition_on_observations(self, X: Tensor, Y: Tensor, **kwargs: Any) -> Self:
        return super().condition_on_observations(X, log_seconds(Y), **kwargs)
