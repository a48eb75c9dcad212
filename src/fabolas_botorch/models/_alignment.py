"""An earlier run's losses, moved to the level and the scale of today's.

The frontier and δ of `for_losses` cannot be learnt from a few trials: a lone trial at some size is
on the frontier however poor it is. So they are learnt from today's trials together with these. The
moved losses only serve to learn that warp, and are not observations.

The earlier run forecasts today's trials. Where they clearly differ from that forecast, its own
losses are changed in the same way. In the shapes, the earlier run has N trials and today has n.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from fabolas_botorch.models._earlier_models import EarlierModels
from fabolas_botorch.models._members import training_outcomes
from fabolas_botorch.models._warp import EXPLODED, typical_gap

CLEAR = 2  # standard errors, within which a difference from the forecast is put down to chance
MAX_STRETCH = 4  # Trials that are spread more widely than this set the scale by themselves.
SIZE_WIDTH = 0.5  # in log size, of the Gaussian that says how near two trials are in size
NEAR_WEIGHT = 10  # A near trial has over 1/10 of the nearest's weight: about a factor of 3 in size.
FRONTIER_GAPS = 3  # typical gaps, by which the frontier may lie below a lone trial of today's


@torch.no_grad()
def aligned(earlier: EarlierModels, index: int, X: Tensor, loss: Tensor) -> tuple[Tensor, Tensor]:
    """Return the points of one earlier run, and the losses that they would have today.

    Args:
        earlier: The earlier runs.
        index: Which of them to move.
        X: Today's `n x (d + 1)` points.
        loss: Their `n` losses.

    Returns:
        The run's `N x (d + 1)` points, with fractions of today's data, and its `N` moved losses.
    """
    old_X = earlier.points_of(index)
    old_loss = _without_explosions(training_outcomes(earlier.models[index]).double())
    new_loss = _without_explosions(loss.to(old_X))

    # 1. Put both runs, and the earlier one's forecast of today's trials, on one log scale.
    scale = _LogScale(torch.cat([old_loss, new_loss]))
    old, new = scale.of(old_loss), scale.of(new_loss)  # N, and n
    forecast = _forecast(earlier, index, X, scale)

    # 2. If configurations differ more today, or less, stretch the earlier run to match.
    centre, factor = forecast.median.mean(), _ratio_of_spreads(new, forecast)
    old, forecast = _stretched(old, centre, factor), forecast.stretched(centre, factor)

    # 3. If today's losses are higher or lower, shift each of its losses to match.
    nearness = _nearness_in_size(earlier, old_X, X)  # N x n
    shift = _shift_to_todays_level(new, forecast, nearness)  # N

    # 4. Shift a loss further up if the frontier would still lie far below today's trials.
    # Where step 3 found no difference, the run is not misleading, and stays as it is.
    least = _least_shift(new, forecast, nearness, typical_gap(old))  # N
    shift = torch.where(shift == 0, 0.0, shift.maximum(least))

    return old_X.to(X), scale.loss_of(old + shift).to(X)


class _LogScale:
    """log(loss − floor), for the losses of two runs.

    The floor is 0 if none is negative, −1 if none is below that, or else far below the lowest.
    """

    def __init__(self, losses: Tensor) -> None:
        lowest, gap = losses.min(), typical_gap(losses)
        floor = torch.where(lowest >= -1, -(lowest < 0).to(losses), lowest - 100 * gap)
        self.floor = floor.minimum(lowest - gap / 100)  # The lowest loss may be exactly 0 or −1.
        self.least_height = (lowest - self.floor) / 100  # A forecast may lie below the floor.

    def of(self, loss: Tensor) -> Tensor:
        return (loss - self.floor).maximum(self.least_height).log()

    def loss_of(self, value: Tensor) -> Tensor:
        return self.floor + value.exp()


class _Forecast(NamedTuple):
    """What the earlier run expects of today's trials: `n` values of each, on the log scale."""

    median: Tensor
    sd: Tensor  # It includes the noise.
    frontier: Tensor  # What the best configuration would get at the trial's size.

    def stretched(self, centre: Tensor, factor: Tensor) -> "_Forecast":
        median, frontier = (_stretched(v, centre, factor) for v in (self.median, self.frontier))
        return _Forecast(median, factor * self.sd, frontier)


def _forecast(earlier: EarlierModels, index: int, X: Tensor, scale: _LogScale) -> _Forecast:
    """Ask one earlier run about today's `n x (d + 1)` points."""
    X = earlier.resized(X, 1 / earlier.fractions[index])  # The fractions are now of its own data.
    warp = earlier.models[index].outcome_transform["warp"]
    gap, gap_sd = earlier.posteriors[index].marginals(X).mixture(noisy=True)

    def log_loss(gap: Tensor, fall: float = 0.0) -> Tensor:
        return scale.of(warp.unwarp(gap, X, fall))

    # Both the gap above the frontier and the frontier's fall are uncertain. A small gap and a fast
    # fall give the lower end of the band, each by one standard deviation.
    lower, upper = log_loss(gap - gap_sd, fall=1.0), log_loss(gap + gap_sd, fall=-1.0)
    return _Forecast(log_loss(gap), (upper - lower) / 2, frontier=log_loss(0 * gap))


def _ratio_of_spreads(new: Tensor, forecast: _Forecast) -> Tensor:
    """Return the spread of today's `n` values over the forecast spread, shrunk towards 1."""
    expected = (forecast.median.var(correction=0) + forecast.sd.square().mean()).sqrt()
    # One trial, or several that are equal, have no spread and so say nothing of it.
    log_ratio = (new.std(correction=0) / expected).log().nan_to_num(0.0, 0.0, 0.0)
    by_chance = CLEAR / max(len(new) - 1, 1) ** 0.5
    return torch.nn.functional.softshrink(log_ratio, by_chance).exp().clamp_max(MAX_STRETCH)


def _stretched(values: Tensor, centre: Tensor, factor: Tensor) -> Tensor:
    return centre + factor * (values - centre)


def _nearness_in_size(earlier: EarlierModels, old_X: Tensor, new_X: Tensor) -> Tensor:
    """Return `N x n` weights of today's trials for each earlier trial. Each row adds up to 1."""
    old_size, new_size = (earlier.columns.share_of(X.to(old_X)).log() for X in (old_X, new_X))
    distance = (old_size[:, None] - new_size).nan_to_num(0.0)  # Two sizes of 0 are equal.
    return (-(distance / SIZE_WIDTH).square() / 2).softmax(-1)


def _shift_to_todays_level(new: Tensor, forecast: _Forecast, nearness: Tensor) -> Tensor:
    """Return `N` shifts: by how much today's trials exceed the forecast, near each one's size."""
    excess, variance = new - forecast.median, forecast.sd.square()  # n of each
    at_all_sizes = _clear_mean(torch.full_like(new, 1 / len(new)), excess, variance)
    # Learning curves differ between tasks, so what is left over may depend on the size.
    at_this_size = _clear_mean(nearness, excess - at_all_sizes, variance)
    return at_all_sizes + at_this_size


def _clear_mean(weights: Tensor, values: Tensor, variances: Tensor) -> Tensor:
    """Return the means of `n` values under `... x n` weights, each shrunk towards 0.

    A mean within `CLEAR` standard errors of 0 becomes 0, and one far beyond them hardly changes.
    """
    mean, variance_of_mean = weights @ values, weights.square() @ variances
    kept = 1 - CLEAR**2 * variance_of_mean / mean.square()
    return mean * kept.nan_to_num(0.0).clamp_min(0)


def _least_shift(new: Tensor, forecast: _Forecast, nearness: Tensor, gap: Tensor) -> Tensor:
    """Return the `N` shifts that bring the frontier close to today's best trial near each size.

    A frontier far below today's trials would blur the differences between the good ones. The more
    trials are near a size, the closer their best is taken to be, in units of the typical `gap`.
    """
    is_near = nearness > nearness.amax(-1, keepdim=True) / NEAR_WEIGHT  # N x n
    height_of_best = (new - forecast.frontier).where(is_near, torch.inf).amin(-1)
    allowed_height = FRONTIER_GAPS * gap / is_near.sum(-1)
    return height_of_best - allowed_height


def _without_explosions(losses: Tensor) -> Tensor:
    """Cap the losses that have exploded, so that one of them cannot set the scale."""
    return losses.minimum(losses.min() + EXPLODED * typical_gap(losses))
