"""BoTorch's stock GPs for a batch of runs, fitted and evaluated so that no run can affect another.

The kernels, priors and starting values are BoTorch's. Its own fit would run on the host, its own
posterior would copy the `n x n` factor for every candidate, and both raise an error for the whole
batch if one run's Cholesky factorisation fails.
"""

import math
import warnings
from typing import Any

import torch
from botorch.exceptions import InputDataWarning
from botorch.models import SingleTaskGP
from botorch.models.model import Model
from botorch.posteriors import GPyTorchPosterior
from gpytorch.distributions import MultivariateNormal
from linear_operator.operators import DenseLinearOperator
from torch import Tensor
from torch.distributions import Distribution
from torch.func import functional_call

from fabolas_botorch._engine.formulas import NOISE_FLOOR, factorise
from fabolas_botorch._private_api import allow_any_value
from fabolas_botorch.benchmark._lbfgs import minimise_each

# Each fit evaluates the likelihood this often, since a test of convergence would wait for the
# device. On test functions of up to 20 columns, 30 did as well as 100 iterations of L-BFGS-B.
EVALUATIONS = 40


def fitted(kind: type[SingleTaskGP], X: Tensor, Y: Tensor, **options: Any) -> "PeerModel":
    """Return a model of `B x n x d` points and `B x n x 1` values, at each run's posterior mode."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InputDataWarning)
        # BoTorch would refuse the whole batch for one NaN. That run's predictions are NaN instead.
        gp = kind(X, Y.nan_to_num(0.0, 0.0, 0.0), **options)
    fit(gp)
    return PeerModel(gp, X, Y)


@torch.no_grad()
def fit(gp: SingleTaskGP) -> None:
    """Maximise what `ExactMarginalLogLikelihood` gives for each run, on the model's device."""
    density, runs = _LogDensity(gp), len(gp.train_targets)
    parameters = dict(density.named_parameters())
    # BoTorch leaves some lower bounds to the optimiser. Those are searched as log(value − bound).
    bounds = {
        f"gp.{name}": constraint.lower_bound
        for name, _, constraint in gp.named_parameters_and_constraints()
        if constraint is not None and not constraint.enforced
    }

    def values_at(x: Tensor) -> dict[str, Tensor]:
        parts = x.split([p.numel() // runs for p in parameters.values()], dim=-1)
        return {
            name: (bounds[name] + part.exp() if name in bounds else part).reshape(parameter.shape)
            for (name, parameter), part in zip(parameters.items(), parts, strict=True)
        }

    start = [(p - bounds[name]).log() if name in bounds else p for name, p in parameters.items()]
    best = minimise_each(
        lambda x: -functional_call(density, values_at(x), ()),
        torch.cat([part.reshape(runs, -1) for part in start], dim=-1),
        EVALUATIONS,
    )
    for name, value in values_at(best).items():
        parameters[name].copy_(value)
    gp.requires_grad_(False)


class _LogDensity(torch.nn.Module):
    """Each run's log likelihood plus its log priors, for each trial. It is −∞ where K fails."""

    def __init__(self, gp: SingleTaskGP) -> None:
        super().__init__()
        self.gp, self.priors = gp, list(gp.named_priors())
        # A check of a prior's argument would wait for the device, and could stop all runs.
        for _, _, prior, *_ in self.priors:
            for each in prior, getattr(prior, "base_dist", None):
                if isinstance(each, Distribution):
                    allow_any_value(each)

    def forward(self) -> Tensor:
        (X,), y = self.gp.train_inputs, self.gp.train_targets
        *_, density = _factorise(self.gp, X, y, _noise(self.gp, X))
        for _, module, prior, value_of, _ in self.priors:
            density = density + prior.log_prob(value_of(module)).reshape(len(y), -1).sum(-1)
        return density / y.shape[-1]


class PeerModel(Model):
    """The posterior of a fitted GP of B runs. It is NaN for a run whose model has failed.

    Args:
        gp: It gives the hyperparameters and the standardisation.
        X: The `B x n x d` points on which to condition.
        Y: Their `B x n x 1` values.
        noise: The `B x n` standardised variances of those. By default they are the GP's.
    """

    def __init__(self, gp: Any, X: Tensor, Y: Tensor, noise: Tensor | None = None) -> None:
        super().__init__()
        self.gp, self.X, self.Y = gp, X, Y
        self.noise = _noise(gp, X) if noise is None else noise
        self.shift, self.scale = gp.outcome_transform.means, gp.outcome_transform.stdvs
        standardised = ((Y - self.shift) / self.scale)[..., 0]
        self.cholesky, whitened, density = _factorise(gp, X, standardised, self.noise)
        self.whitened = whitened.where(density.isfinite()[:, None, None], math.nan)

    @property
    def batch_shape(self) -> torch.Size:
        return self.X.shape[:1]

    @property
    def num_outputs(self) -> int:
        return 1

    def posterior(
        self, X: Tensor, observation_noise: bool = False, posterior_transform: None = None
    ) -> GPyTorchPosterior:
        """Return the joint posterior of each q of `C x B x q x d` points."""
        # With all of a run's candidates side by side, they share its factor.
        cross = _covariance(self.gp, self.X, X.transpose(0, 1).flatten(1, 2))
        cross = torch.linalg.solve_triangular(self.cholesky, cross, upper=False)
        update = (self.whitened.mT @ cross).unflatten(-1, (len(X), -1))[:, 0].transpose(0, 1)
        cross = cross.unflatten(-1, (len(X), -1)).movedim(2, 0)
        covariance = _covariance(self.gp, X, X) - cross.mT @ cross
        if observation_noise:
            covariance = covariance + _noise(self.gp, X).diag_embed()
        mean = self.shift[..., 0] + self.scale[..., 0] * (self.gp.mean_module(X) + update)
        return GPyTorchPosterior(
            MultivariateNormal(mean, DenseLinearOperator(self.scale.square() * covariance))
        )

    def mean_at(self, X: Tensor) -> Tensor:
        """Return the `B x m x 1` posterior means at `B x m x d` points."""
        return self.posterior(X.transpose(0, 1)[:, :, None]).mean[:, :, 0].transpose(0, 1)

    def given_pending(self, X: Tensor, *, is_noisy: bool) -> "PeerModel":
        """Return the model after `B x m x d` running trials have given their predicted values."""
        noise = _noise(self.gp, X) if is_noisy else torch.full_like(X[..., 0], NOISE_FLOOR)
        parts = (self.X, X), (self.Y, self.mean_at(X)), (self.noise, noise)
        return PeerModel(self.gp, *(torch.cat(both, dim=1) for both in parts))


def _factorise(gp: Any, X: Tensor, y: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return what `factorise` does, for `B x n` standardised values at `B x n x d` points."""
    return factorise(_covariance(gp, X, X) + noise.diag_embed(), y - gp.mean_module(X))


def _covariance(gp: Any, X1: Tensor, X2: Tensor) -> Tensor:
    return gp.covar_module(X1, X2).to_dense()


def _noise(gp: Any, X: Tensor) -> Tensor:
    """Return the `B x m` variances of the noise at m points."""
    return gp.likelihood.noise.expand(-1, X.shape[-2])
