"""The innermost loop: how much weight each representer's draws get under each fantasy."""

import importlib.util
import math
import warnings
from typing import Any

import torch
from torch import Tensor


class Winners:
    """The winning representer of each draw, `H x M`, sorted within each row."""

    has_triton = importlib.util.find_spec("triton") is not None

    def __init__(self, labels: Tensor, representers: int) -> None:
        members = len(labels)
        offsets = representers * torch.arange(members, device=labels.device)
        self.segments = (labels + offsets[:, None]).flatten()
        ids = torch.arange(members * representers + 1, device=labels.device)
        self.starts = torch.searchsorted(self.segments, ids)
        self.counts = self.starts.diff().view(members, representers)

    def sums(self, values: Tensor) -> Tensor:
        """Over the draws that each representer wins: `H x M x ...` to `H x R x ...`."""
        rows = values.reshape(len(self.segments), -1)
        sums = rows.new_zeros(self.counts.numel(), rows.shape[1]).index_add_(0, self.segments, rows)
        return sums.view(*self.counts.shape, *values.shape[2:])

    def weigh(self, predicted: Tensor, observed: Tensor) -> Tensor:
        """Σ exp(−(observed − predicted)²) over the draws that each representer wins.

        `predicted` is `H x M x C`, `observed` is `H x P x C`, and the result `H x R x P x C`.
        """
        if not _can_fuse(predicted):
            return _Weigh.apply(predicted, observed, self)
        try:
            fused = importlib.import_module(f"{__package__}._fused")
            return fused.weigh(predicted, observed, self.starts).unflatten(0, self.counts.shape)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # Triton needs a C compiler and headers, and raises many kinds
            Winners.has_triton = False
            warnings.warn(f"Triton failed, so the slower plain path is used: {error}", stacklevel=2)
        # The candidates were chunked for the kernel, which needs less memory.
        parts = (_Weigh.apply(predicted, fantasy, self) for fantasy in observed.split(1, dim=1))
        return torch.cat(list(parts), dim=2)

    def width(self, like: Tensor, fantasies: int) -> int:
        """The elements that one candidate takes in the largest tensor of `weigh`."""
        if _can_fuse(like):
            return max(len(self.segments), self.counts.numel() * fantasies)
        return len(self.segments) * fantasies


class _Weigh(torch.autograd.Function):
    """By hand and in place, since autograd would make six tensors of `H x M x P x C`."""

    @staticmethod
    def forward(ctx: Any, predicted: Tensor, observed: Tensor, winners: Winners) -> Tensor:
        distance = predicted.unsqueeze(2) - observed.unsqueeze(1)
        out = None if any(ctx.needs_input_grad) else distance
        # Powers of 2 are the quicker, and the floor spares the slow path for underflow.
        zero = distance.new_zeros(())
        weights = torch.addcmul(zero, distance, distance, value=-math.log2(math.e), out=out)
        sums = winners.sums(weights.clamp_min_(-100).exp2_())
        if out is None:
            ctx.save_for_backward(weights.mul_(distance), winners.segments)
        return sums

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, by_sums: Tensor) -> tuple[Tensor, Tensor, None]:
        slopes, segments = ctx.saved_tensors
        by_weights = (2 * by_sums).reshape(-1, slopes[0, 0].numel()).index_select(0, segments)
        by_distance = by_weights.view_as(slopes).mul_(slopes)
        return -by_distance.sum(2), by_distance.sum(1), None


def _can_fuse(tensor: Tensor) -> bool:
    return Winners.has_triton and tensor.is_cuda and not tensor.requires_grad
