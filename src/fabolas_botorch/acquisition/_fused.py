"""`Winners.weigh` as one Triton kernel, which never writes the `H x M x P x C` weights."""

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK = 128  # candidates for each Triton program; it was timed on an H200


@triton.jit(do_not_specialize=["R", "P", "C"])
def _weigh(  # type: ignore[no-untyped-def]
    predicted, observed, starts, sums, R, P, C, PADDED: tl.constexpr, BLOCK: tl.constexpr
):
    segment = tl.program_id(0).to(tl.int64)
    c = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    p = tl.arange(0, PADDED)[:, None]
    inside = (p < P) & (c < C)
    y = tl.load(observed + (segment // R * P + p) * C + c, mask=inside, other=0.0)
    total = tl.zeros_like(y)
    for draw in range(tl.load(starts + segment), tl.load(starts + segment + 1)):
        distance = y - tl.load(predicted + draw * C + c, mask=c < C, other=0.0)
        total += tl.exp(-distance * distance)
    tl.store(sums + (segment * P + p) * C + c, total, mask=inside)


def weigh(predicted: Tensor, observed: Tensor, starts: Tensor) -> Tensor:
    """Return `(H · R) x P x C` sums. Representer i of all H · R wins the draws from `starts[i]`."""
    H, P, C = observed.shape
    segments = len(starts) - 1
    sums = predicted.new_empty(segments, P, C)
    inputs = predicted.contiguous(), observed.contiguous(), starts
    with torch.cuda.device_of(sums):
        _weigh[segments, triton.cdiv(C, BLOCK)](
            *inputs, sums, segments // H, P, C, triton.next_power_of_2(P), BLOCK
        )
    return sums
