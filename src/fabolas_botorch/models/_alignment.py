"""An earlier run's losses, moved to the level and the scale of today's.

The frontier and δ of `for_losses` cannot be learnt from a few trials: a lone trial at some size is
on the frontier however poor it is. So they are learnt from today's trials together with these. The
moved losses only serve to learn that warp, and are not observations.
"""

from typing import Any

import torch
from torch import Tensor

from fabolas_botorch.models._earlier import EarlierModels
from fabolas_botorch.models._members import training_outcomes
from fabolas_botorch.models._warp import EXPLODED, typical_gap


@torch.no_grad()
def aligned(earlier: EarlierModels, index: int, X: Tensor, loss: Tensor) -> tuple[Tensor, Tensor]:
    """Return the points of one earlier run, and the losses that they would have today.

    The losses stay as they are unless today's trials clearly differ from what that run predicts.
    """
    model, points = earlier.models[index], earlier.points_of(index)
    old, loss = _tamed(training_outcomes(model).double()), _tamed(loss.to(points))
    scale = _CommonScale(torch.cat([old, loss]))
    predicted, error, frontier = _forecast(earlier, index, X, scale)
    old, new = scale.of(old), scale.of(loss)
    stretch = _stretch(new, predicted, error)
    old, predicted, frontier = (
        predicted.mean() + stretch * (each - predicted.mean())
        for each in (old, predicted, frontier)
    )
    residual, variance = new - predicted, (stretch * error).square()
    shift = _clear_mean(torch.full_like(new, 1 / len(new)), residual, variance)
    # Learning curves differ between tasks, so each loss also moves with the trials nearest in size.
    old_size, new_size = (earlier.columns.share_of(each.to(points)).log() for each in (points, X))
    weights = (-2 * (old_size[:, None] - new_size).nan_to_num(0.0).square()).softmax(-1)
    shift = shift + _clear_mean(weights, residual - shift, variance)
    # A misleading run would put the frontier far below today's trials, and so blur the differences
    # between the good ones. With n trials near a size, it is within 3/n typical gaps of their best.
    is_near = weights > weights.amax(-1, keepdim=True) / 10  # about a factor of 3 in size
    best = (new - frontier).where(is_near, torch.inf).amin(-1)
    shift = shift.maximum(best - 3 * typical_gap(old) / is_near.sum(-1)).where(shift != 0, 0.0)
    return points.to(X), scale.loss_of(old + shift).to(X)


def _forecast(
    earlier: EarlierModels, index: int, X: Tensor, scale: "_CommonScale"
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the run's median at today's points, its standard deviation, and its frontier."""
    X, warp = earlier.resized(X, 1 / earlier.fractions[index]), _warp_of(earlier.models[index])
    mean, sd = earlier.posteriors[index].marginals(X).mixture(noisy=True)
    # The median, both ends of a band (a faster fall gives a lower loss), and a gap of 0.
    gaps = torch.stack([mean, mean - sd, mean + sd, 0 * mean])
    falls = torch.stack([0 * sd, torch.ones_like(sd), -torch.ones_like(sd), 0 * sd])
    median, lower, upper, frontier = scale.of(warp.unwarp(gaps, X, falls))
    return median, (upper - lower) / 2, frontier


def _clear_mean(weights: Tensor, values: Tensor, variances: Tensor) -> Tensor:
    """Return the weighted mean, shrunk towards 0. Within two standard errors of that, it is 0."""
    mean, doubt = weights @ values, weights.square() @ variances
    return mean * (1 - 4 * doubt / mean.square()).nan_to_num(0.0).clamp_min(0)


def _stretch(new: Tensor, predicted: Tensor, error: Tensor) -> Tensor:
    """Return the ratio of today's spread to the predicted one, shrunk towards 1 for few trials.

    It is at most 4, since trials that are spread more widely set the scale by themselves.
    """
    expected = (predicted.var(correction=0) + error.square().mean()).sqrt()
    log_ratio = (new.std(correction=0) / expected).log().nan_to_num(0.0, 0.0, 0.0)
    shrunk = torch.nn.functional.softshrink(log_ratio, 2 / max(len(new) - 1, 1) ** 0.5)
    return shrunk.exp().clamp_max(4)


def _tamed(losses: Tensor) -> Tensor:
    """Cap the losses that have exploded, so that one of them cannot set the scale."""
    return losses.minimum(losses.min() + EXPLODED * typical_gap(losses))


def _warp_of(model: Any) -> Any:
    return model.outcome_transform["warp"]


class _CommonScale:
    """log(loss − floor), for the losses of two runs.

    The floor is 0 if none is negative, −1 if none is below that, or else far below the lowest.
    """

    def __init__(self, losses: Tensor) -> None:
        lowest, gap = losses.min(), typical_gap(losses)
        floor = torch.where(lowest >= -1, -(lowest < 0).to(losses), lowest - 100 * gap)
        self.floor = floor.minimum(lowest - gap / 100)
        self.least = (lowest - self.floor) / 100

    def of(self, loss: Tensor) -> Tensor:
        return (loss - self.floor).maximum(self.least).log()

    def loss_of(self, value: Tensor) -> Tensor:
        return self.floor + value.exp()
