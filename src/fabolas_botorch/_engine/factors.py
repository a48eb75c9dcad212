"""What a posterior needs of the training data. The latest results are kept, and found by value.

One step reads the same model several times, and the factorisation is most of that work. Each result
is kept with a copy of every number that went into it, so no edit to a model can be missed.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from fabolas_botorch._engine.formulas import factorise, inverse_of
from fabolas_botorch._engine.terms import Term

MOST_KEPT = 8  # results, which is enough for all the models of one step
LARGEST_KEPT = 2**20  # elements of a result's matrices, which is 8 MiB


class Factors(NamedTuple):
    """L⁻¹ and L⁻¹(y − mean), where LLᵀ = K + noise. Both may be shared: do not change them."""

    inverse: Tensor  # It is NaN for a member whose covariance is not positive definite.
    whitened_y: Tensor


_latest: list[tuple[list[Any], Factors]] = []  # Keys and results, the last one used in front.


@torch.no_grad()
def factors_of(kernel: Term, features: Any, noise: Tensor, centred: Tensor) -> Factors:
    """Return the factors for the kernel's `features` of n points, and `H x n` values y − mean."""
    # On a GPU, comparing numbers would mean waiting for the device.
    if centred.device.type != "cpu" or centred.numel() * centred.shape[-1] > LARGEST_KEPT:
        return _computed(kernel, features, noise, centred)
    # Autograd refuses tensors from inference mode, and the threads can change the rounding.
    modes = torch.is_inference_mode_enabled(), torch.get_num_threads()
    key = [modes, centred, noise, *kernel.key(features)]
    entry = next((entry for entry in _latest if _are_equal(entry[0], key)), None)
    if entry is None:
        copies = [part.clone() if isinstance(part, Tensor) else part for part in key]
        entry = copies, _computed(kernel, features, noise, centred)
    _latest[:] = [entry, *(other for other in _latest if other is not entry)][:MOST_KEPT]
    return entry[1]


def _computed(kernel: Term, features: Any, noise: Tensor, centred: Tensor) -> Factors:
    covariance = kernel.covariance(features, features) + noise.diag_embed()
    cholesky, whitened_y, log_density = factorise(covariance, centred)
    is_factorised = log_density.isfinite()[..., None, None]
    return Factors(inverse_of(cholesky).where(is_factorised, torch.nan), whitened_y)


def _are_equal(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(
        type(a) is type(b) and (a.equal(b) if isinstance(a, Tensor) else a == b)
        for a, b in zip(first, second, strict=True)
    )
