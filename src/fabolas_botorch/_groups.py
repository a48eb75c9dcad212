"""Grouping, ordering and selecting entries.

Every function takes leading batch dimensions. Only `marked` gives a shape that depends on the
values, and so has to wait for the device.
"""

import math

import torch
from torch import Tensor


def config_keys(configs: Tensor) -> Tensor:
    """Hash `... x d` configurations to integers, after rounding them to about nine decimals."""
    rounded = (configs.double().nan_to_num(-1) * 2**30).round() + 0.0  # Adding 0 turns −0 into 0.
    values = rounded.view(torch.int64) + torch.arange(configs.shape[-1], device=configs.device)
    # These are the steps of the SplitMix64 hash. Its products are meant to overflow.
    for shift, factor in (30, -0x40A7B892E31B1A47), (27, -0x6B2FB644ECCEEE15):
        values = (values ^ (values >> shift)) * factor
    return (values ^ (values >> 31)).sum(-1)


def is_repeat(keys: Tensor) -> Tensor:
    """Return a mask of the keys that also occur earlier in the last dimension."""
    ordered, order = keys.sort(stable=True)
    repeats = torch.cat([ordered[..., :1] != ordered[..., :1], ordered.diff() == 0], dim=-1)
    return repeats.scatter(-1, order, repeats)


def highest_by_key(keys: Tensor, values: Tensor, wanted: Tensor, default: float = 0.0) -> Tensor:
    """For each `wanted` key, return the highest of the `values` that have it, or else `default`.

    `keys` is `... x n`, `values` is `... x n` or `... x n x k`, and `wanted` is `... x m`.
    """
    if values.ndim == keys.ndim:
        return highest_by_key(keys, values[..., None], wanted, default)[..., 0]
    group = _groups_of(keys, wanted)
    group = group[..., None].expand(*group.shape, values.shape[-1])
    own, asked = group.split([keys.shape[-1], wanted.shape[-1]], dim=-2)
    highest = values.new_full(group.shape, default).scatter_reduce_(-2, own, values, "amax")
    return highest.gather(-2, asked)


def mean_by_key(keys: Tensor, values: Tensor, wanted: Tensor) -> Tensor:
    """For each `wanted` key, return the mean of the `... x n` values that have it, or else NaN.

    Values that are NaN are left out.
    """
    group, is_known = _groups_of(keys, wanted), ~values.isnan()
    own, asked = group.split([keys.shape[-1], wanted.shape[-1]], dim=-1)
    sums, counts = (
        values.new_zeros(group.shape).scatter_add_(-1, own, each)
        for each in (values.where(is_known, 0), is_known.to(values))
    )
    return (sums / counts).gather(-1, asked)


def _groups_of(keys: Tensor, wanted: Tensor) -> Tensor:
    """Return `... x (n + m)` indices for both sets of keys, which are equal where the keys are."""
    both = torch.cat([keys, wanted], dim=-1)
    return torch.searchsorted(both.sort().values, both)


def order_by(*keys: Tensor) -> Tensor:
    """Return the order that sorts by the first key, and breaks ties by each next one."""
    order = keys[-1].argsort(dim=-1, stable=True)
    for key in reversed(keys[:-1]):
        order = order.gather(-1, key.gather(-1, order).argsort(dim=-1, stable=True))
    return order


def take(values: Tensor, index: Tensor) -> Tensor:
    """Return the `... x m` indexed entries of `... x n` values, or of `... x n x k` values."""
    if values.ndim == index.ndim:
        return values.gather(-1, index)
    return values.gather(-2, index[..., None].expand(*index.shape, values.shape[-1]))


def quantile_of(values: Tensor, level: float, lower: bool = False) -> Tensor:
    """Return the `... x 1` quantile of the `... x n` values that are not NaN, or else NaN.

    Between two values it interpolates, or takes the `lower`. Torch's own is slower, and waits.
    """
    ordered = values.sort().values  # NaN comes last.
    place = level * ((~ordered.isnan()).sum(-1, keepdim=True, dtype=values.dtype) - 1).clamp_min(0)
    below = ordered.gather(-1, place.long())
    return below if lower else below.lerp(ordered.gather(-1, place.ceil().long()), place.frac())


def marked(mask: Tensor, most: float = math.inf) -> Tensor:
    """Return the indices of the first `most` entries of a mask that are true. This waits.

    In a batch, a run that has fewer than another is filled up with its other entries.
    """
    count = int(min(int(mask.sum(-1).max()), most))
    return (~mask).argsort(dim=-1, stable=True)[..., :count]
