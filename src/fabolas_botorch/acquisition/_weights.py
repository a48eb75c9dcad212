"""The innermost loop: how much weight each representer's draws get under each fantasy."""

import importlib.util
import math
import warnings
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


class Winners:
    """Groups draws by the representer that wins them, from sorted `H x M` labels."""

    has_triton = importlib.util.find_spec("triton") is not None

    def __init__(self, labels: Tensor, representers: int) -> None:
        members = len(labels)
        offsets = representers * torch.arange(members, device=labels.device)
        self.segments = (labels + offsets[:, None]).flatten()
        self.draws = torch.arange(labels.numel(), device=labels.device)
        ids = torch.arange(members * representers + 1, device=labels.device)
        self.starts = torch.searchsorted(self.segments, ids)
        self.counts = self.starts.diff().view(members, representers)

    def sums(self, values: Tensor) -> Tensor:
        """Add up `H x M x ...` values over each representer's draws, to give `H x R x ...`."""
        flat = values.reshape(len(self.segments), -1)
        # Unlike `index_add_`, this adds in a fixed order on a GPU, so that a seed repeats a run.
        sums = embedding_bag(self.draws, flat, self.starts[:-1], mode="sum")
        return sums.view(*self.counts.shape, *values.shape[2:])

    def weigh(self, predicted: Tensor, observed: Tensor) -> Tensor:
        """Return Σ exp(−(observed − predicted)²) over the draws that each representer wins.

        `predicted` is `H x M x C`, `observed` is `H x P x C`, and the result `H x R x P x C`.
        """
        if not _can_fuse(predicted):
            return _Weigh.apply(predicted, observed, self)
        try:
            fused = importlib.import_module(f"{__package__}._fused")
            return fused.weigh(predicted, observed, self.starts).unflatten(0, self.counts.shape)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # Triton needs a C compiler and headers, and raises many kinds.
            Winners.has_triton = False
            warnings.warn(f"Triton failed, so the slower plain path is used: {error}", stacklevel=2)
        # The candidates were chunked for the kernel, which needs less memory.
        parts = (_Weigh.apply(predicted, fantasy, self) for fantasy in observed.split(1, dim=1))
        return torch.cat(list(parts), dim=2)


def weights_size(like: Tensor, z: Tensor, fantasies: int) -> int:
    """Return how many elements one member and candidate take in the largest tensor of `weigh`."""
    draws, representers = z.shape[-2:]
    return max(draws, representers * fantasies) if _can_fuse(like) else draws * fantasies


class _Weigh(torch.autograd.Function):
    """`Winners.weigh` with its own gradient. Autograd would keep six `H x M x P x C` tensors."""

    @staticmethod
    def forward(ctx: Any, predicted: Tensor, observed: Tensor, winners: Winners) -> Tensor:
        distance = predicted.unsqueeze(2) - observed.unsqueeze(1)
        out = None if any(ctx.needs_input_grad) else distance
        # Powers of 2 are quicker than those of e, and the floor avoids slow underflows.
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
