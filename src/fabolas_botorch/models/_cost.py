"""The model of training time over (x, s)."""

import math
from functools import partial
from typing import Any, Self

import torch
from botorch.acquisition.objective import PosteriorTransform
from botorch.models.transforms import Log
from botorch.models.transforms.input import InputTransform
from botorch.posteriors import GPyTorchPosterior, Posterior
from botorch.posteriors.fully_bayesian import GaussianMixturePosterior
from gpytorch.distributions import MultivariateNormal
from linear_operator import to_linear_operator
from torch import Tensor

from fabolas_botorch._checks import check_columns
from fabolas_botorch._engine.belief import Belief
from fabolas_botorch._fidelities import FractionDim
from fabolas_botorch.kernels._bases import BasisFunction, CostBasis, as_basis
from fabolas_botorch.models._base import SubsetGP, check_training_data
from fabolas_botorch.models._beliefs import belief_of
from fabolas_botorch.models._members import training_inputs
from fabolas_botorch.models._warp import StandardizeLog

LEAST_SECONDS = 1e-9
LOG_COST_LIMIT = 50.0  # however far the model extrapolates, seconds stay finite and positive
EXPONENT_SD = 0.5  # around 1, of the power of s that the cost follows
LEAST_SPREAD = 1.0  # of log seconds: trials that cost alike do not show that all trials will


class FabolasCostModel(SubsetGP):
    """A Gaussian process of log seconds, with φ(s) = (1, s). It takes and returns seconds.

    Until the data say otherwise, it expects a cost in proportion to s.

    Args:
        train_X: `n x (d + 1)`, as for `FabolasModel`.
        train_cost: `n x 1` seconds.
        input_transform, fraction_dim, basis, log_scale, residual: As for `FabolasModel`, with
            `CostBasis` as the default.
    """

    def __init__(
        self,
        train_X: Tensor,
        train_cost: Tensor,
        input_transform: InputTransform | None = None,
        *,
        fraction_dim: FractionDim = -1,
        basis: BasisFunction | None = None,
        log_scale: bool = True,
        residual: bool = False,
    ) -> None:
        columns = check_training_data(train_X, fraction_dim, train_cost=train_cost)
        if train_cost.shape[1:] != (1,):
            raise ValueError(f"train_cost must be n x 1, but has shape {tuple(train_cost.shape)}.")
        if (train_cost < 0).any():
            raise ValueError("train_cost holds seconds, which cannot be negative.")
        basis = as_basis(CostBasis(log_scale=log_scale) if basis is None else basis, log_scale)
        super().__init__(
            train_X,
            _log_seconds(train_cost),
            None,
            StandardizeLog(1, min_stdv=LEAST_SPREAD),
            input_transform,
            columns=columns,
            basis=basis,
            residual=residual,
        )
        if type(basis) is CostBasis and basis.log_scale:
            self._expect_proportion(basis, columns.fidelities_of(train_X))

    def expected_cost(self, X: Tensor) -> Tensor:
        """Seconds, averaged over the ensemble: `... x (d + 1)` to `...`."""
        check_columns("X", X, training_inputs(self).shape[-1])
        seconds = expected_seconds(log_cost_belief(self), X.reshape(-1, X.shape[-1]))
        return seconds.reshape(X.shape[:-1]).to(X)

    def posterior(
        self,
        X: Tensor,
        output_indices: list[int] | None = None,
        observation_noise: bool | Tensor = False,
        posterior_transform: PosteriorTransform | None = None,
    ) -> Posterior:
        """A log-normal in seconds whose mean is `expected_cost`, with no ensemble dimension."""
        points = X if self._is_ensemble else X.unsqueeze(-3)
        members = super().posterior(points, output_indices, observation_noise)
        covariance = GaussianMixturePosterior(members.distribution).mixture_covariance_matrix
        covariance = to_linear_operator(covariance.to_dense())
        moments = (m.squeeze(-1).movedim(-2, 0) for m in (members.mean, members.variance))
        log_mean = _mean_of_log_normals(*moments).log()
        log_cost = MultivariateNormal(log_mean - covariance.diagonal() / 2, covariance)
        posterior = Log().untransform_posterior(GPyTorchPosterior(log_cost))
        return posterior_transform(posterior=posterior, X=X) if posterior_transform else posterior

    def condition_on_observations(self, X: Tensor, Y: Tensor, **kwargs: Any) -> Self:
        return super().condition_on_observations(X, _log_seconds(Y), **kwargs)

    @torch.no_grad()
    def _expect_proportion(self, basis: CostBasis, fidelities: Tensor) -> None:
        """Centre the mean's prior on log(s + ε), which rises by log(1 + 1/ε) over u."""
        slope = math.log1p(1 / basis.epsilon) / self.outcome_transform.stdvs.squeeze()
        intercepts = -slope * basis.scale(fidelities).mean(0)  # the targets are centred
        weights = torch.stack([intercepts, slope.expand_as(intercepts)], dim=-1).flatten()
        self.mean_module.weights_prior.loc = weights
        self.mean_module.weights_prior.scale[1::2] = EXPONENT_SD * slope
        self.mean_module.weights.copy_(weights)


def log_cost_belief(model: FabolasCostModel) -> Belief:
    return belief_of(model, partial(SubsetGP.posterior, model))


def expected_seconds(log_cost: Belief, X: Tensor) -> Tensor:
    at = log_cost.marginals(X)
    return _mean_of_log_normals(at.mean, at.variance)


def _mean_of_log_normals(mean: Tensor, variance: Tensor) -> Tensor:
    return (mean + variance / 2).clamp(-LOG_COST_LIMIT, LOG_COST_LIMIT).exp().mean(0)


def _log_seconds(cost: Tensor) -> Tensor:
    """A cost of 0 is below the timer's resolution, so it counts as the smallest one measured."""
    smallest = cost.where(cost > 0, cost.max()).min()
    return cost.maximum(smallest).clamp_min(LEAST_SECONDS).log()
