"""Earlier runs as evidence about today's task.

Today's process is Σ wᵢ·fᵢ + g. Each fᵢ is the posterior mean of an earlier run's model, its weight
wᵢ is sampled with the other hyperparameters, and g is a process of today's own. This is the model
of Tighineanu et al. (2024), but only the closest earlier run passes its uncertainty on too.
"""

import math
from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any, Self

import torch
from botorch.models.model import Model
from gpytorch.kernels import MaternKernel
from torch import Tensor

from fabolas_botorch._checks import MAX_FORECAST, check_fraction
from fabolas_botorch._columns import Columns
from fabolas_botorch._engine.latent import ClosedFormPosterior
from fabolas_botorch._engine.terms import Matern52
from fabolas_botorch._random import Random
from fabolas_botorch.kernels._bases import SMALLEST_FRACTION
from fabolas_botorch.models._base import SubsetGP
from fabolas_botorch.models._members import run_shape, training_inputs
from fabolas_botorch.models._translate import closed_form_posterior

# Several runs' means are interpolated between this many random points and each run's best ones,
# so that a step's time does not grow with the runs. It trades accuracy against that time.
RANDOM_KNOTS = 224
LEAST_SPAN = 8  # the largest size over the smallest, from which a run shows growth; set by hand


class EarlierModels:
    """Fitted models of earlier runs, prepared once to serve as `earlier=` at every step.

    It keeps copies, so later edits to the models do not reach it.

    Args:
        models: Fitted models with their default modules, all of one kind: from
            `FabolasModel.for_losses`, from `FabolasModel.for_outcomes`, or of `FabolasCostModel`.
            Their points have the same columns as today's.
        fractions: For each, its full data as a share of today's. By default they are equal.

    Example:
        >>> import torch
        >>> from fabolas_botorch import EarlierModels, FabolasModel
        >>> X = torch.tensor([[x / 8, 1.0] for x in range(9)], dtype=torch.float64)
        >>> last_week = FabolasModel.for_losses(X, 0.1 + (X[:, :1] - 0.75) ** 2)
        >>> earlier = EarlierModels([last_week], fractions=[0.5])  # The data has doubled since.
        >>> today = FabolasModel.for_losses(X[:1], X.new_tensor([[0.6]]), earlier=earlier)
        >>> X[today.posterior(X).mean.argmin(), 0].item()
        0.75
    """

    def __init__(self, models: Sequence[Model], fractions: Sequence[float] | None = None) -> None:
        if not isinstance(models, Sequence) or not models:
            raise TypeError(f"earlier must be a list of fitted models, not {models!r}.")
        self.fractions = [1.0] * len(models) if fractions is None else list(fractions)
        if len(self.fractions) != len(models):
            raise ValueError(f"fractions must have one number for each of {len(models)} models.")
        for fraction in self.fractions:
            check_fraction("Each of fractions", fraction, most=MAX_FORECAST)
        self.models: list[Any] = deepcopy(list(models))
        self.posteriors = [_posterior_of(model) for model in self.models]
        layouts = {Columns.for_model(m, None, training_inputs(m).shape[-1]) for m in self.models}
        if len(layouts) > 1:
            raise ValueError("The models in earlier must have the same columns and fraction_dim.")
        (self.columns,), self._like = layouts, training_inputs(self.models[0]).double()
        self._interpolant = _Interpolant(self) if len(self) > 1 else None

    def __len__(self) -> int:
        return len(self.models)

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # It never changes.

    @cached_property
    def has_many_sizes(self) -> bool:
        """Whether each run has trials of such different sizes that it shows how outcomes grow."""
        shares = (self.columns.share_of(training_inputs(model)) for model in self.models)
        return all(share.max() >= LEAST_SPAN * share.min() for share in shares)

    def resized(self, X: Tensor, factor: float) -> Tensor:
        """Return the points as the models take them, with their fractions times the factor."""
        is_fraction = torch.arange(X.shape[-1], device=self._like.device)
        X = X.to(self._like)
        return (factor * X).where(is_fraction == self.columns.fidelities[0], X)

    def points_of(self, index: int) -> Tensor:
        """Return the training points of one run, with their fractions as shares of today's data."""
        return self.resized(training_inputs(self.models[index]), self.fractions[index])

    def mean(self, index: int, X: Tensor) -> Tensor:
        """Return one run's Gaussian means, at points whose fractions are shares of today's data."""
        own = self.resized(X, 1 / self.fractions[index]).unsqueeze(-3)
        return self.posteriors[index].mean_at(own).mean(-2).to(X)

    def means(self, X: Tensor, exact: int | None = None) -> Tensor:
        """Return `... x C x k` means of all runs. All but the `exact` run's are interpolated."""
        if self._interpolant is None:
            return self.mean(0, X).unsqueeze(-1)
        means = self._interpolant(X.to(self._like)).to(X)
        if exact is None:
            return means
        is_exact = torch.arange(len(self), device=X.device) == exact
        return self.mean(exact, X).unsqueeze(-1).where(is_exact, means)

    def closest(self, X: Tensor, y: Tensor) -> int:
        """Return the run that best predicts the order of today's trials of equal size.

        Of runs that do equally well, it is the last, which is taken to be the most recent.
        """
        if len(self) == 1:
            return 0
        means, share = self.means(X).T, self.columns.share_of(X)
        observed = (y[:, None] - y).sign() * (share[:, None] == share)
        agreement = ((means[..., None] - means[:, None]).sign() * observed).sum((1, 2))
        return len(self) - 1 - int(agreement.flip(0).argmax())


class Uncertainty:
    """The posterior covariance of one earlier run, times `scale`, as a term of the engine."""

    def __init__(self, earlier: EarlierModels, index: int, scale: Tensor) -> None:
        self.earlier, self.index, self.scale = earlier, index, scale

    def features(self, X: Tensor) -> "_Points":
        return _Points(self, X)

    def covariance(self, a: "_Points", b: "_Points") -> Tensor:
        return a.gram if b is a else a.covariance(b)

    def variance(self, a: "_Points") -> Tensor:
        return (self.scale * a.at.variance.mean(-2)).to(a.X)

    def gram(self, a: "_Points") -> tuple[Tensor, Any]:
        return a.gram, lambda W: []  # It has no parameters, and so no gradient.

    def key(self, a: "_Points") -> list[Any]:
        return [a.gram]


class _Points:
    """What `Uncertainty` needs of some points. No parameter of today's model changes it."""

    def __init__(self, term: Uncertainty, X: Tensor) -> None:
        self.term, self.X, earlier = term, X, term.earlier
        own = earlier.resized(X, 1 / earlier.fractions[term.index])
        self.at = earlier.posteriors[term.index].at(own.unsqueeze(-3))

    @cached_property
    def gram(self) -> Tensor:
        return self.covariance(self)

    def covariance(self, other: "_Points") -> Tensor:
        members = self.term.earlier.posteriors[self.term.index].covariance(self.at, other.at)
        return (self.term.scale * members.mean(-3)).to(self.X)


class _Interpolant:
    """All runs' means from one kernel, whose lengthscales are typical of theirs."""

    @torch.no_grad()
    def __init__(self, earlier: EarlierModels) -> None:
        self.columns, runs = earlier.columns, range(len(earlier))
        knots = torch.cat([self._random_points(earlier), *(_best_of(earlier, i) for i in runs)])
        kernels = (k for m in earlier.models for k in m.modules() if isinstance(k, MaternKernel))
        typical = torch.cat([k.lengthscale.flatten(0, -2).log() for k in kernels]).mean(0)
        typical = typical[: len(self.columns.config)]  # A moving optimum's has the scales too.
        # Learning curves are smooth, so sizes get a long lengthscale, of 8 in their log.
        in_log_size = typical.new_full((len(self.columns.fidelities),), math.log(8))
        self.kernel = Matern52(torch.nn.Identity(), torch.cat([typical, in_log_size]).double())
        self.knots = self._inputs(knots)
        values = torch.stack([earlier.mean(i, knots) for i in runs], dim=-1)
        gram = self.kernel.covariance(self.knots, self.knots)
        gram.diagonal().add_(1e-3)  # Knots may lie close together.
        self.level = values.mean(0)
        self.weights = torch.linalg.solve(gram, values - self.level)

    def __call__(self, X: Tensor) -> Tensor:
        return self.level + self.kernel.covariance(self._inputs(X), self.knots) @ self.weights

    def _inputs(self, X: Tensor) -> Tensor:
        log_sizes = self.columns.fidelities_of(X).clamp_min(SMALLEST_FRACTION).log()
        return torch.cat([self.columns.config_of(X), log_sizes], dim=-1)

    def _random_points(self, earlier: EarlierModels) -> Tensor:
        """Return points whose fidelities are 1 half of the time, and otherwise log-uniform."""
        tried = torch.cat([earlier.points_of(i) for i in range(len(earlier))])
        unit = Random(0, tried.device).uniform(RANDOM_KNOTS, tried.shape[-1])
        is_fidelity = self.columns.at_target(self.columns.config_of(0 * tried[0])) > 0
        return (tried.amin(0).clamp_max(1) ** (2 * unit - 1).clamp_min(0)).where(is_fidelity, unit)


def _best_of(earlier: EarlierModels, index: int) -> Tensor:
    """Return a run's best configurations as points on the full data: about 96 for all runs."""
    X = earlier.columns.at_target(earlier.columns.config_of(earlier.points_of(index)))
    return X[earlier.mean(index, X).argsort()[: math.ceil(96 / len(earlier))]]


def _posterior_of(model: Any) -> ClosedFormPosterior:
    is_plain = isinstance(model, SubsetGP) and not hasattr(model, "input_transform")
    is_plain = is_plain and not run_shape(model)
    posterior = closed_form_posterior(model, any_kernel=False) if is_plain else None
    if posterior is None:
        raise ValueError(
            "Each model in earlier must be one of this package's, for a single run, with its "
            f"default modules and no input transform. This {type(model).__name__} is not."
        )
    return posterior
