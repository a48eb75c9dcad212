"""The innermost loop: how much weight each representer's draws get under each fantasy."""

import importlib.util
import math

import torch
from torch import Tensor

HAS_TRITON = importlib.util.find_spec("triton") is not None


class Winners:
    """The winning representer of each draw, `H x M`, sorted within each row."""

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
        if _can_fuse(predicted):
            from fabolas_botorch.acquisition._fused import weigh

            return weigh(predicted, observed, self.starts).unflatten(0, self.counts.shape)
        distance = predicted.unsqueeze(2) - observed.unsqueeze(1)
        out = None if distance.requires_grad else distance  # a second tensor this large is slow
        # Powers of 2 are the quicker, and the floor spares the slow path for underflow.
        zero = distance.new_zeros(())
        weights = torch.addcmul(zero, distance, distance, value=-math.log2(math.e), out=out)
        return self.sums(weights.clamp_min_(-100).exp2_())

    def width(self, like: Tensor, fantasies: int) -> int:
        """The elements that one candidate takes in the largest tensor of `weigh`."""
        if _can_fuse(like):
            return max(len(self.segments), self.counts.numel() * fantasies)
        return len(self.segments) * fantasies


def _can_fuse(tensor: Tensor) -> bool:
    return HAS_TRITON and tensor.is_cuda and not tensor.requires_grad
