"""Which trials a model is given. An exact process is cubic in its data, so it cannot have all."""

import torch
from torch import Tensor

TIES = 6  # equal losses at one size, after which it is taken to tell nothing
GOLDEN_RATIO = 0.6180339887  # its multiples, modulo 1, spread evenly however many are taken


def by_importance(loss: Tensor, share: Tensor) -> Tensor:
    """Take in turn the best for their size, the largest, the latest, and an even spread."""
    position = torch.arange(len(loss), device=loss.device)
    by_loss = loss.argsort(stable=True)
    size = share.log2().round()[by_loss]
    grouped, order = size.sort(stable=True)
    place = position - torch.searchsorted(grouped, grouped)  # among the trials of a size
    best = by_loss[order][place.argsort(stable=True)]
    largest = by_loss[size.argsort(descending=True, stable=True)]
    spread = (position * GOLDEN_RATIO).frac().argsort()
    return in_turn(best, largest, position.flip(0), spread)


def in_turn(*orders: Tensor) -> Tensor:
    """The first of each order, then the second of each, and so on, without repeats."""
    turns = torch.cat([torch.arange(len(order), device=order.device) for order in orders])
    ids, index = torch.cat(orders).unique(return_inverse=True)
    first = torch.zeros_like(ids).scatter_reduce_(0, index, turns, "amin", include_self=False)
    return ids[first.argsort(stable=True)]


def largest_blind_size(loss: Tensor, share: Tensor) -> Tensor:
    """The largest well-tried size up to which all losses are equal, or 0."""
    telling = share.where(loss != loss[share.argmin()], 1).min()
    sizes, counts = share.unique(return_counts=True)
    return sizes.where((sizes < telling) & (counts >= TIES), 0).max()
