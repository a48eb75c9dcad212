"""Giving a model the mean and the kernel that bring earlier runs in. See `_earlier_models`."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from botorch.models.model import Model
from gpytorch.priors import NormalPrior
from torch import Tensor

from fabolas_botorch._columns import Columns
from fabolas_botorch.models._earlier_models import EarlierModels, Uncertainty
from fabolas_botorch.models._members import run_shape, training_inputs
from fabolas_botorch.models._modules import EarlierMean, FixedKernel, ScaledKernel

AnyEarlier: TypeAlias = EarlierModels | Sequence[Model] | None


class Doubt(NamedTuple):
    """The priors that say how far today's process may differ from the earlier runs'."""

    trust_sd: float  # of the closest run's weight, where the weights' means sum to 1
    trend_sd: float  # of today's own level and trends
    log_own_variance: tuple[float, float]  # the mean and the deviation, for the factor on g


# These were chosen on the development tables, with the data doubled and with related tasks.
USUAL_DOUBT = Doubt(0.5, 0.3, (-2.0, 2.0))
# Other data or another machine changes all costs by about one factor. With the usual doubt, two
# small trials would move the forecast of a full run's cost by orders of magnitude.
COST_DOUBT = Doubt(0.05, 0.1, (-4.0, 1.5))


def prepared(earlier: AnyEarlier, model: Any) -> EarlierModels:
    """Return a user's `earlier` as `EarlierModels`, or raise an error if they do not suit."""
    if run_shape(model) or hasattr(model, "input_transform"):
        raise ValueError("earlier cannot be combined with a batch of runs or an input_transform.")
    earlier = earlier if isinstance(earlier, EarlierModels) else EarlierModels(earlier or [])
    if earlier.columns != Columns.for_model(model, None, training_inputs(model).shape[-1]):
        raise ValueError("The models in earlier must have today's columns and fraction_dim.")
    if others := [_kind(each) for each in earlier.models if _kind(each) != _kind(model)]:
        raise ValueError(
            "The models in earlier must be built as today's is, by the same constructor, but "
            f"one has the outcome transforms {others[0]}, and today's has {_kind(model)}."
        )
    return earlier


def add_earlier(
    model: Any, earlier: AnyEarlier, closest: int | None = None, of_costs: bool = False
) -> None:
    """Make the earlier runs' means features of the model's mean, and shrink its own kernel.

    Without `closest`, the features are centred on the model's points, as its targets are. With it,
    the caller has put the targets on that run's scale, and so the features keep their level.
    """
    if earlier is None:
        return
    earlier, X = prepared(earlier, model), training_inputs(model)
    doubt = COST_DOUBT if of_costs and earlier.has_many_sizes else USUAL_DOUBT
    *_, standardise = model.outcome_transform.modules()
    centre, spread = standardise.means[0], standardise.stdvs[0]
    if closest is None:
        closest = earlier.closest(X, model.train_targets)
        centre = earlier.means(X, closest).mean(0)
    # The runs share the trust equally at first, but the closest may well earn all of it.
    own, count = model.mean_module.weights_prior, len(earlier)
    is_closest = (torch.arange(count, device=X.device) == closest).to(X)
    # Their means hold the level and the trends, so the model's own weights start out near 0.
    loc = torch.cat([torch.zeros_like(own.loc), torch.full_like(is_closest, 1 / count)])
    trust = doubt.trust_sd * is_closest.clamp_min(count**-0.5)
    scale = torch.cat([own.scale.clamp_max(doubt.trend_sd), trust])
    prior = NormalPrior(loc, scale, validate_args=False)
    features = _Features(earlier, closest, centre.detach(), spread)
    model.mean_module = EarlierMean(model.mean_module, features, prior)
    inherited = FixedKernel(Uncertainty(earlier, closest, spread.double() ** -2))
    model.covar_module = ScaledKernel(model.covar_module, _normal(X, *doubt.log_own_variance))
    model.covar_module += ScaledKernel(inherited, _normal(X, 0.0, 0.5))


def earlier_weights(model: Any) -> Tensor:
    """Return the `H x k` weights that a model's members give to its k earlier runs."""
    mean = model.mean_module
    return torch.atleast_2d(mean.weights.detach())[:, -len(mean.earlier.models) :]


class _Features:
    """The earlier runs' means, on the scale of today's standardised targets."""

    def __init__(self, models: EarlierModels, closest: int, centre: Tensor, spread: Tensor) -> None:
        self.models, self.closest, self.centre, self.spread = models, closest, centre, spread

    def __call__(self, X: Tensor) -> Tensor:
        return (self.models.means(X, self.closest) - self.centre.to(X)) / self.spread.to(X)


def _normal(like: Tensor, mean: float, sd: float) -> NormalPrior:
    return NormalPrior(like.new_full((1,), mean), like.new_full((1,), sd), validate_args=False)


def _kind(model: Any) -> tuple[str, ...]:
    transform = getattr(model, "outcome_transform", torch.nn.Identity())
    return tuple(type(step).__name__ for step in transform.modules())
