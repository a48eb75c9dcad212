"""The model of a trial's seconds."""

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

from fabolas_botorch._chunks import over_runs
from fabolas_botorch._columns import FractionDim
from fabolas_botorch._engine.latent import LatentPosterior
from fabolas_botorch._private_api import StandardizeLog
from fabolas_botorch._tensor_checks import check_columns
from fabolas_botorch.kernels._bases import BasisFunction, CostBasis, as_basis, highest_of
from fabolas_botorch.models._base import SubsetGP, check_training_data
from fabolas_botorch.models._latent import latent_posterior
from fabolas_botorch.models._members import count_members, run_shape, training_inputs
from fabolas_botorch.models._transfer import AnyEarlier, add_earlier
from fabolas_botorch.models._translate import behaves_as

LEAST_SECONDS = 1e-9  # a timer's resolution; it keeps logs and rates finite where trials are free
POWER_SD = 0.5  # of the power of s in the cost, before any data; from roots to squares


class FabolasCostModel(SubsetGP):
    """A Gaussian process of log seconds, with φ(s) = (1, u). It takes and returns seconds.

    Until the data say otherwise, it expects a cost in proportion to s.

    Args:
        train_X: A `batch_shape x n x (d + 1)` tensor of points, as for `FabolasModel`.
        train_cost: A `batch_shape x n x 1` tensor of the seconds that they took.
        input_transform: A transform of all d + 1 columns, after which s is restored.
        fraction_dim: The column of s, or the columns of several fidelities.
        basis: φ. By default it is a `CostBasis`, which makes the cost a power of s.
        log_scale: Whether s enters on a log scale. A `Basis` object carries its own choice.
        residual: Whether to add a `ResidualKernel` to the kernel in s.
        earlier: `EarlierModels`, or a list of fitted cost models, for related tasks.

    Example:
        >>> import torch
        >>> from fabolas_botorch import FabolasCostModel
        >>> train_X = torch.tensor([[0.2, 0.05], [0.5, 0.1], [0.8, 0.2]], dtype=torch.float64)
        >>> cost_model = FabolasCostModel(train_X, train_cost=60 * train_X[:, 1:])
        >>> cost_model.expected_cost(train_X).round().tolist()
        [3.0, 6.0, 12.0]
    """

    averages_members = True  # Its posterior has no members, so to BoTorch it is no ensemble.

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
        earlier: AnyEarlier = None,
    ) -> None:
        columns = check_training_data(
            train_X, fraction_dim, highest_of(basis), train_cost=train_cost
        )
        basis = as_basis(CostBasis(log_scale=log_scale) if basis is None else basis, log_scale)
        # A few trials that cost alike do not show that all will, so the scale has a lower limit.
        targets = log_seconds(train_cost)
        standardise = StandardizeLog(1, batch_shape=train_X.shape[:-2], min_stdv=1.0)
        super().__init__(
            train_X, targets, None, standardise, input_transform, columns, basis, residual
        )
        if behaves_as(basis) is CostBasis and basis.log_scale:
            self._expect_proportion(basis, columns.fidelities_of(train_X))
        add_earlier(self, earlier, of_costs=True)

    @property
    def batch_shape(self) -> torch.Size:
        """The batch shape of the posterior, which leaves out the members."""
        return super().batch_shape[: -1 if count_members(self) else None]

    def expected_cost(self, X: Tensor) -> Tensor:
        """Return the expected seconds of `... x (d + 1)` points, as a tensor of shape `...`.

        For a batch of runs, the points are `... x batch_shape x q x (d + 1)`, as for `posterior`.
        """
        check_columns("X", X, training_inputs(self).shape[-1])
        seconds = partial(expected_seconds, log_cost_posterior(self))
        values = over_runs(seconds, torch.atleast_2d(X), run_shape(self)).to(X)
        return values if X.ndim > 1 else values[..., 0]

    def posterior(
        self,
        X: Tensor,
        output_indices: list[int] | None = None,
        observation_noise: bool | Tensor = False,
        posterior_transform: PosteriorTransform | None = None,
    ) -> Posterior:
        """Return a log-normal in seconds with the mean `expected_cost`, and no members."""
        members = super().posterior(X, output_indices, observation_noise)
        if not count_members(self):
            one = members.distribution
            covariance = to_linear_operator(one.covariance_matrix.unsqueeze(-3))
            members = GPyTorchPosterior(MultivariateNormal(one.mean.unsqueeze(-2), covariance))
        covariance = GaussianMixturePosterior(members.distribution).mixture_covariance_matrix
        covariance = to_linear_operator(covariance.to_dense())
        moments = (m.squeeze(-1).movedim(-2, 0) for m in (members.mean, members.variance))
        log_mean = _mean_of_log_normals(*moments).log()
        log_cost = MultivariateNormal(log_mean - covariance.diagonal() / 2, covariance)
        posterior = Log().untransform_posterior(GPyTorchPosterior(log_cost))
        return posterior_transform(posterior=posterior, X=X) if posterior_transform else posterior

    def condition_on_observations(self, X: Tensor, Y: Tensor, **kwargs: Any) -> Self:
        """Return a model that has also seen the seconds Y at X."""
        X = X.expand(*Y.shape[:-1], -1) if count_members(self) else X  # Y has no members.
        return super().condition_on_observations(X, log_seconds(Y), **kwargs)

    @torch.no_grad()
    def _expect_proportion(self, basis: Any, fidelities: Tensor) -> None:
        """Centre the mean's prior on log(s + ε), which makes the cost a power 1 of the size."""
        # As u goes from 0 to 1, log(s + ε) rises by log(1 + 1/ε).
        slope = math.log1p(1 / basis.epsilon) / self.outcome_transform.stdvs[..., 0]
        intercepts = -slope * basis.scale(fidelities).mean(-2)  # The targets have mean 0.
        weights = torch.stack([intercepts, slope.expand_as(intercepts)], dim=-1).flatten(-2)
        prior = self.mean_module.weights_prior
        prior.loc, prior.scale = weights, prior.scale.expand_as(weights).clone()
        prior.scale[..., 1::2] = POWER_SD * slope
        self.mean_module.weights.copy_(weights)


def log_cost_posterior(model: FabolasCostModel) -> LatentPosterior:
    """Read the model as it is now, in log seconds."""
    return latent_posterior(model, partial(SubsetGP.posterior, model))


def expected_seconds(log_cost: LatentPosterior, X: Tensor) -> Tensor:
    """Return the expected seconds of `C x (d + 1)` points, averaged over the members."""
    at = log_cost.marginals(X)
    return _mean_of_log_normals(at.mean, at.variance)


def _mean_of_log_normals(mean: Tensor, variance: Tensor) -> Tensor:
    # The limits keep seconds finite and positive, however far the model extrapolates.
    return (mean + variance / 2).clamp(-50, 50).exp().mean(0)


def log_seconds(cost: Tensor) -> Tensor:
    """A cost of 0 is below the timer's resolution, so it counts as the smallest one measured."""
    smallest = cost.where(cost > 0, cost.amax(-2, keepdim=True)).amin(-2, keepdim=True)
    return cost.maximum(smallest).clamp_min(LEAST_SECONDS).log()
