"""Setting and reading a model's hyperparameters without fitting it."""

import torch

from fabolas_botorch.mcmc._report import block_sizes
from fabolas_botorch.models._members import assign, slots_of


def shaken(model, *members):
    """With random values: a point estimate, or an ensemble."""
    slots = slots_of(model).values()
    assign(model, {s: s.values()[0] + 0.5 * torch.randn(*members, s.shape.numel()) for s in slots})
    return model.eval()


def copy_values(source, target):
    pairs = zip(slots_of(source).values(), slots_of(target).values(), strict=True)
    assign(target, {to: of.values() if of.is_stacked else of.values()[0] for of, to in pairs})


def theta_of(model):
    """`H x D`."""
    return torch.cat([slot.values() for slot in slots_of(model).values()], dim=-1)


def named(model, theta):
    sizes = block_sizes(slots_of(model))
    return dict(zip(sizes, theta.split(list(sizes.values())), strict=True))
