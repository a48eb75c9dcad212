"""Scoring any number of points in bounded memory."""

import math
from collections.abc import Callable
from typing import Any

import psutil
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

CPU_CHUNK_ELEMENTS = 2**20  # of one tensor, which then about fits a processor's cache


def chunk_elements(like: Tensor) -> int:
    """Return how many elements the largest tensor of one chunk may have on this device."""
    # A tensor of doubles gets a 32nd of the card, since several are alive at once.
    if like.is_cuda:
        return torch.cuda.get_device_properties(like.device).total_memory // (32 * 8)
    return CPU_CHUNK_ELEMENTS


def map_chunks(
    function: Callable[..., Tensor], X: Tensor, point_size: int, *others: Tensor, dim: int = -2
) -> Tensor:
    """Apply `function` to chunks of the points X, and join the results in their last dimension.

    `point_size` is the number of tensor elements that `function` needs for one point. The points
    lie along `dim`, and any `others` are split in the same way, as further arguments.
    """
    count, total = max(1, chunk_elements(X) // point_size), X.shape[dim]
    if total <= count:
        return function(X, *others)
    count = math.ceil(total / math.ceil(total / count))  # Equal chunks leave no tiny last one.
    chunks = zip(*(each.split(count, dim) for each in (X, *others)), strict=True)
    if X.requires_grad and torch.is_grad_enabled():
        # Without checkpoints, autograd would keep every chunk's tensors until the backward pass.
        options: dict[str, Any] = {"use_reentrant": False, "preserve_rng_state": False}
        return torch.cat([checkpoint(function, *chunk, **options) for chunk in chunks], -1)
    # Small results kept between large temporaries would fragment the heap, so fill one tensor.
    first = function(*next(chunks))
    result = first.new_empty(*first.shape[:-1], total)
    result[..., :count] = first
    for part, chunk in zip(result.split(count, -1)[1:], chunks, strict=True):
        part.copy_(function(*chunk))
    return result


def over_runs(function: Callable[[Tensor], Tensor], X: Tensor, runs: torch.Size) -> Tensor:
    """Apply a function of `B x C x d` points to `... x B x q x d` ones, to give `... x B x q`."""
    X = with_runs("X", X, runs)
    leading, points = X.shape[: X.ndim - 2 - len(runs)].numel(), X.shape[-2:]
    by_run = X.reshape(leading, *runs, *points).movedim(0, -3).flatten(-3, -2)
    return function(by_run).unflatten(-1, (leading, points[0])).movedim(-2, 0).reshape(X.shape[:-1])


def with_runs(name: str, X: Tensor, runs: torch.Size) -> Tensor:
    """Expand `... x q x d` points so that their last batch dimensions are those of the runs."""
    if not runs:
        return X
    last = (1,) * len(runs) + X.shape[:-2]
    if any(size not in (1, wanted) for size, wanted in zip(last[-len(runs) :], runs, strict=True)):
        raise ValueError(
            f"{name} has shape {tuple(X.shape)}, but the model is a batch of {tuple(runs)} runs. "
            "Those must be its last batch dimensions, as in C x B x q x d."
        )
    return X.expand(*X.shape[: -2 - len(runs)], *runs, *X.shape[-2:])


def check_memory(what: str, doubles: float, device: torch.device, remedy: str) -> None:
    """Refuse work that needs more doubles at once than the device has memory for."""
    if doubles < 2**24:  # Any machine has that much, so it is not asked.
        return
    is_gpu = device.type == "cuda"
    memory = (
        torch.cuda.get_device_properties(device).total_memory
        if is_gpu
        else psutil.virtual_memory().total
    )
    if 8 * doubles > memory:
        raise MemoryError(
            f"{what} would need about {8 * doubles / 2**30:,.0f} GiB of memory, but {device} has "
            f"{memory / 2**30:,.0f} GiB. {remedy}"
        )
