"""The usual methods to compare with, as functions of the trials of B runs.

Beside the arguments of a user's method, each takes the number of fidelities, which are the last
columns of the points.
"""

import math
import warnings
from typing import Any

import torch
from botorch.acquisition import AcquisitionFunction, LogExpectedImprovement
from botorch.exceptions import InputDataWarning, OptimizationWarning
from botorch.models import SingleTaskGP, SingleTaskMultiFidelityGP
from botorch.optim.fit import fit_gpytorch_mll_scipy
from gpytorch.mlls import ExactMarginalLogLikelihood
from torch import Tensor

from fabolas_botorch._groups import take
from fabolas_botorch.acquisition._optimize import optimize_batched_acqf
from fabolas_botorch.models._cost import log_seconds
from fabolas_botorch.models._warp import LossWarp


def at_random(X: Tensor, loss: Tensor, cost: Tensor, bounds: Tensor, fidelities: int) -> Tensor:
    """Choose a point of the bounds at random."""
    return bounds[0].lerp(bounds[1], torch.rand_like(bounds[0].expand(len(X), 1, -1)))


def expected_improvement(
    X: Tensor, loss: Tensor, cost: Tensor, bounds: Tensor, fidelities: int
) -> Tensor:
    """Maximise BoTorch's log expected improvement on the full data."""
    scores = _scores(loss)
    model = _fitted(SingleTaskGP, X[..., :-fidelities], scores)
    acqf = LogExpectedImprovement(model, best_f=scores.amax(-2))
    configs, _ = optimize_batched_acqf(acqf, bounds[:, :-fidelities])
    return _at_target(configs, fidelities)


def gibbon(
    X: Tensor, loss: Tensor, cost: Tensor, bounds: Tensor, fidelities: int
) -> tuple[Tensor, Tensor]:
    """Maximise multi-fidelity GIBBON per second. BoTorch's models get the log of each fidelity."""
    d = X.shape[-1] - fidelities
    span = -bounds[0, d:].log().clamp_max(-1e-9)
    X = torch.cat([X[..., :d], (1 + X[..., d:].log() / span).clamp(0, 1)], dim=-1)
    model = _fitted(
        SingleTaskMultiFidelityGP,
        X,
        _scores(loss),
        data_fidelities=list(range(d, d + fidelities)),
        linear_truncated=fidelities == 1,  # With more, this kernel fails on a batch of runs.
    )
    targets, cube = _at_target(X[..., :d], fidelities), torch.stack([0 * bounds[1], bounds[1]])
    random = _at_target(torch.rand_like(X[:, :1, :d].expand(-1, 256, -1)), fidelities)
    maxima = sample_maxima(model, torch.cat([targets, random], dim=-2))
    acqf = Gibbon(model, maxima, _fitted(SingleTaskGP, X, log_seconds(cost)), fidelities)
    new, _ = optimize_batched_acqf(acqf, cube)
    with torch.no_grad():
        best = take(targets, model.posterior(targets).mean.argmax(-2))
    return torch.cat([new[..., :d], (span * (new[..., d:] - 1)).exp()], dim=-1), best


class Gibbon(AcquisitionFunction):
    """The bound of Moss et al. (2021) on what one trial tells about the maximum, per second.

    It is BoTorch's `qMultiFidelityLowerBoundMaxValueEntropy`, which takes no batch of runs.

    Args:
        maxima: `B x S` samples of the highest value at the target fidelity.
        log_cost: A model of the log of the seconds.
        fidelities: How many of the last columns are fidelities.
    """

    def __init__(self, model: Any, maxima: Tensor, log_cost: Any, fidelities: int = 1) -> None:
        super().__init__(model)
        self.maxima, self.log_cost, self.fidelities = maxima, log_cost, fidelities

    def forward(self, X: Tensor) -> Tensor:
        both = torch.cat([X, _at_target(X[..., : -self.fidelities], self.fidelities)], dim=-2)
        joint = self.model.posterior(both).distribution
        shared, target = joint.covariance_matrix[..., 1].split(1, dim=-1)
        own = self.model.posterior(X, observation_noise=True).variance[..., 0]
        correlation = shared.square() / (own * (target := target.clamp_min(1e-8)))
        gap = (self.maxima - joint.mean[..., 1:]) / target.sqrt()
        ratio = (-gap.square() / 2 - torch.special.log_ndtr(gap)).exp() / math.sqrt(2 * math.pi)
        gain = -0.5 * (1 - correlation * ratio * (gap + ratio)).clamp_min(1e-8).log().mean(-1)
        return gain / self.log_cost.posterior(X).mean[..., 0, 0].exp()


@torch.no_grad()
def sample_maxima(model: Any, X: Tensor, count: int = 10) -> Tensor:
    """Draw the highest value at the points, taken as independent, as BoTorch does."""
    posterior = model.posterior(X.movedim(-2, 0).unsqueeze(-2))
    mean, sd = posterior.mean[..., 0], posterior.variance[..., 0].clamp_min(1e-12).sqrt()
    return (mean + sd * torch.randn_like(mean.expand(-1, -1, count))).amax(0)


def _scores(loss: Tensor) -> Tensor:
    """Return the losses on a log-like scale, negated and standardised."""
    warped = LossWarp()(loss)[0]
    spread = warped.std(-2, keepdim=True)
    return (warped.mean(-2, keepdim=True) - warped) / spread.where(spread > 0, 1.0)


def _fitted(kind: Any, X: Tensor, Y: Tensor, **options: Any) -> Any:
    """Fit each run's hyperparameters. A fit that stalls is kept, so that it stops no others."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InputDataWarning)
        warnings.simplefilter("ignore", OptimizationWarning)
        model = kind(X, Y, **options)
        mll = ExactMarginalLogLikelihood(model.likelihood, model)
        fit_gpytorch_mll_scipy(mll, options={"maxiter": 100})
    return model.eval()


def _at_target(configs: Tensor, fidelities: int) -> Tensor:
    return torch.nn.functional.pad(configs, (0, fidelities), value=1.0)
