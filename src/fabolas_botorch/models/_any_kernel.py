"""Any GPyTorch kernel as a term of the engine, with its gradient from autograd."""

import math
from typing import Any

import gpytorch
import torch
from linear_operator import to_dense
from torch import Tensor

from fabolas_botorch._chunks import chunk_elements
from fabolas_botorch._engine.terms import Gradient
from fabolas_botorch.models._replica import Replica


class AnyKernel:
    """The kernel that a replica holds, with `H x size` blocks of values for its slots."""

    def __init__(self, replica: Replica, *blocks: Tensor) -> None:
        self.replica, self.blocks = replica, blocks

    def features(self, X: Tensor) -> Tensor:
        return X

    def covariance(self, a: Tensor, b: Tensor) -> Tensor:
        return self.replica.read(_covariance, self.blocks, a, b)

    def variance(self, a: Tensor) -> Tensor:
        return self.replica.read(_variance, self.blocks, a)

    def gram(self, a: Tensor) -> tuple[Tensor, Gradient]:
        @torch.inference_mode(False)
        @torch.enable_grad()
        def gradient(W: Tensor) -> list[Tensor]:
            # Autograd cannot use a tensor that was made in inference mode, but it can use a copy.
            blocks = [block.clone().requires_grad_() for block in self.blocks]
            half_trace = (self.replica.read(_covariance, blocks, a, a) * (W / 2)).sum()
            if not half_trace.requires_grad:
                return [torch.zeros_like(block) for block in blocks]
            return list(torch.autograd.grad(half_trace, blocks, materialize_grads=True))

        return self.covariance(a, a), gradient

    def key(self, a: Tensor) -> list[Any]:
        return [self.covariance(a, a)]  # It may depend on anything, so only K itself will do.


def _covariance(replica: Any, batch: torch.Size, a: Tensor, b: Tensor) -> Tensor:
    with gpytorch.settings.lazily_evaluate_kernels(False):
        return to_dense(replica.parts[0](a.expand(*batch, -1, -1), b.expand(*batch, -1, -1)))


def _variance(replica: Any, batch: torch.Size, a: Tensor) -> Tensor:
    # A kernel may ignore `diag` and make the whole matrix, so that must fit in memory.
    chunks = a.expand(*batch, -1, -1).split(math.isqrt(chunk_elements(a) // batch.numel()) or 1, -2)
    return torch.cat([to_dense(replica.parts[0](x, diag=True)) for x in chunks], dim=-1)
