"""L-BFGS for many separate problems at once, without waiting for the device.

Torch's own L-BFGS treats a batch as one problem with one step length, and SciPy's runs on the host.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import vecdot

HISTORY = 10  # the pairs that estimate the curvature, as in SciPy
SUFFICIENT_DECREASE = 1e-4  # the usual constant of Armijo's condition
LONGEST_STEP = 2.0  # in any coordinate; the coordinates are roughly the logs of hyperparameters
MOST_GROWTH = 32  # the factor by which a step may exceed that, where the function is not convex


class _Point(NamedTuple):
    """`B x P` coordinates, their `B x 1` values, and their `B x P` gradients."""

    x: Tensor
    value: Tensor
    gradient: Tensor


def minimise_each(function: Callable[[Tensor], Tensor], start: Tensor, evaluations: int) -> Tensor:
    """Return the `B x P` minimisers of a function from `B x P` coordinates to `B` values.

    At each evaluation, a problem either takes its step or shortens it, so none waits for another's
    line search. A step to a value or a gradient that is not finite is shortened too. The function
    is only ever called at finite coordinates.
    """
    here = _evaluate(function, start)
    # These are the latest steps and the changes in the gradient, with zeros before there are any.
    steps = changes = start.new_zeros(HISTORY, *start.shape)
    length = torch.ones_like(here.value)
    for _ in range(evaluations - 1):
        step = _direction(here.gradient, steps, changes).nan_to_num(0.0, 0.0, 0.0)
        step = length * step / (step.abs().amax(-1, keepdim=True) / LONGEST_STEP).clamp_min(1)
        there = _evaluate(function, here.x + step)
        enough = here.value + SUFFICIENT_DECREASE * _dot(step, here.gradient)
        is_taken = there.value.isfinite() & (there.value <= enough)
        change = there.gradient - here.gradient
        is_convex = _dot(step, change) > 0  # Only such a pair keeps the direction downhill.
        steps, changes = (
            torch.cat([old[1:], new[None]]).where(is_taken & is_convex, old)
            for old, new in ((steps, step), (changes, change))
        )
        here = _Point(*(new.where(is_taken, old) for old, new in zip(here, there, strict=True)))
        # A refused step is quartered. One after which the slope only got steeper was too short.
        longer = (2 * length).clamp_max(MOST_GROWTH)
        length = torch.where(is_taken, longer.where(~is_convex, 1.0), length / 4)
    return here.x


@torch.enable_grad()
def _evaluate(function: Callable[[Tensor], Tensor], x: Tensor) -> _Point:
    """Return the point, with an infinite value and no slope if either is not finite."""
    value = function(leaf := x.detach().requires_grad_())
    (gradient,) = torch.autograd.grad(value.sum(), leaf)
    is_finite = (value.detach() + gradient.sum(-1)).isfinite()[:, None]
    return _Point(
        x, value.detach()[:, None].where(is_finite, torch.inf), gradient.where(is_finite, 0)
    )


def _direction(gradient: Tensor, steps: Tensor, changes: Tensor) -> Tensor:
    """Return −H·gradient by the two-loop recursion (Nocedal and Wright, 2006, algorithm 7.4)."""
    curvatures = _dot(steps, changes)
    rho = curvatures.reciprocal().where(curvatures > 0, 0)
    pairs, direction, alphas = list(zip(steps, changes, rho, strict=True)), -gradient, []
    for s, y, r in reversed(pairs):
        alphas.append(r * _dot(s, direction))
        direction = direction - alphas[-1] * y
    scale = curvatures[-1] / _dot(changes[-1], changes[-1])
    direction = direction * scale.where(curvatures[-1] > 0, 1)
    for (s, y, r), alpha in zip(pairs, reversed(alphas), strict=True):
        direction = direction + (alpha - r * _dot(y, direction)) * s
    return direction


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return vecdot(a, b)[..., None]
