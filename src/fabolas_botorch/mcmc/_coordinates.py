"""An unconstrained block of θ for a parameter, whatever its constraint."""

import contextlib
import math
from typing import Any

import torch
from torch import Tensor
from torch.distributions import biject_to, constraints

from fabolas_botorch.models._members import Slot

MAX_LOGIT = 25.0  # from about here on, a bounded value rounds to its bound


class Coordinate:
    """The block is the value itself, the log of its distance from a bound, or a logit between two.

    The bounds are those of the constraint, narrowed to the support of any prior on the value.
    The raw parameter would not do, because BoTorch leaves many constraints to its optimiser.
    """

    def __init__(self, slot: Slot, priors: list[tuple[Any, Tensor]]) -> None:
        self.constraint, raw = getattr(slot.owner, f"{slot.name}_constraint", None), slot.parameter
        value, self.shape = raw, slot.shape
        low, high = torch.full_like(raw, -math.inf), torch.full_like(raw, math.inf)
        supports = []
        if self.constraint is not None:
            value = self.constraint.transform(raw)
            supports.append(self.constraint)
        for prior, subject in priors:
            if _is_same_function(subject, value, raw):
                with contextlib.suppress(NotImplementedError):  # It need not declare a support.
                    supports.append(prior.support)
        for support in supports:
            low = low.maximum(torch.as_tensor(getattr(support, "lower_bound", low)).to(raw))
            high = high.minimum(torch.as_tensor(getattr(support, "upper_bound", high)).to(raw))
        if (low >= high).any():
            raise ValueError(f"model has a prior on {slot.name} that its constraint rules out.")
        self.is_bounded = bool(low.isfinite().any() or high.isfinite().any())
        self.to_value = biject_to(_interval(low, high))
        inside = (value > low) & (value < high)
        self.start = self.to_value.inv(value).where(inside, 0.0).detach().flatten()

    def raw(self, block: Tensor) -> Tensor:
        """Return the parameter's raw values for a `... x size` block, in the same shape."""
        block = block.clamp(-MAX_LOGIT, MAX_LOGIT) if self.is_bounded else block
        value = self.to_value(block.reshape((*block.shape[:-1], *self.shape)))
        raw = value if self.constraint is None else self.constraint.inverse_transform(value)
        return raw.reshape(block.shape)

    def overflows(self, block: Tensor) -> Tensor:
        """Return which chains have gone too far for `raw` to be exact."""
        return ~(block.abs() < (MAX_LOGIT if self.is_bounded else math.inf)).all(-1)


def _interval(low: Tensor, high: Tensor) -> constraints.Constraint:
    match bool(low.isfinite().all()), bool(high.isfinite().all()):
        case True, True:
            return constraints.interval(low, high)
        case True, False:
            return constraints.greater_than(low)
        case False, True:
            return constraints.less_than(high)
    return constraints.real


def _is_same_function(first: Tensor, second: Tensor, of: Tensor) -> bool:
    """Return whether two tensors have the same value, and the same slope by the parameter `of`."""
    if first.shape != second.shape or not first.requires_grad or not first.allclose(second):
        return False
    slopes = [
        torch.autograd.grad(f.sum(), of, retain_graph=True, materialize_grads=True)[0]
        for f in (first, second)
    ]
    return slopes[0].allclose(slopes[1])
