"""Scoring any number of points in bounded memory."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

CPU_CHUNK_ELEMENTS = 2**20  # of one tensor, which then about fits a processor's cache


def map_chunks(function: Callable[[Tensor], Tensor], X: Tensor, point_size: int) -> Tensor:
    """Apply `function` to chunks of the points X, and join the results in their last dimension.

    `point_size` is the number of tensor elements that `function` needs for one point.
    """
    elements = CPU_CHUNK_ELEMENTS
    if X.is_cuda:  # A tensor of doubles gets a 32nd of the card, since several are alive at once.
        elements = torch.cuda.get_device_properties(X.device).total_memory // (32 * 8)
    count = max(16, elements // point_size)
    if len(X) <= count:
        return function(X)
    if X.requires_grad and torch.is_grad_enabled():
        # Without checkpoints, autograd would keep every chunk's tensors until the backward pass.
        options: dict[str, Any] = {"use_reentrant": False, "preserve_rng_state": False}
        return torch.cat([checkpoint(function, part, **options) for part in X.split(count)], -1)
    # Small results kept between large temporaries would fragment the heap, so fill one tensor.
    first = function(X[:count])
    result = first.new_empty(*first.shape[:-1], len(X))
    result[..., :count] = first
    for start in range(count, len(X), count):
        result[..., start : start + count] = function(X[start : start + count])
    return result
