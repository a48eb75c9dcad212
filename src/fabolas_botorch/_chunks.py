"""Bounded memory for any number of candidates."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

CPU_ELEMENTS = 2**20  # small enough that a chunk's tensors stay in cache


def map_chunks(function: Callable[[Tensor], Tensor], X: Tensor, width: int) -> Tensor:
    """Apply `function` to chunks of X's rows, and join the results in their last dimension.

    `width` is the number of tensor elements that one row needs.
    """
    elements = CPU_ELEMENTS
    if X.is_cuda:  # a 32nd of the card for a tensor of doubles, as several are alive at once
        elements = torch.cuda.get_device_properties(X.device).total_memory // (32 * 8)
    rows = max(16, elements // width)
    if len(X) <= rows:
        return function(X)
    if X.requires_grad and torch.is_grad_enabled():  # or the graph would keep every chunk
        parts = [
            checkpoint(function, chunk, use_reentrant=False, preserve_rng_state=False)
            for chunk in X.split(rows)
        ]
        return torch.cat(parts, dim=-1)
    # Small results kept between large temporaries would fragment the heap, so fill one tensor.
    first = function(X[:rows])
    result = first.new_empty(*first.shape[:-1], len(X))
    result[..., :rows] = first
    for start in range(rows, len(X), rows):
        result[..., start : start + rows] = function(X[start : start + rows])
    return result
