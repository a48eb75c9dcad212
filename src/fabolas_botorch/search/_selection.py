"""Which entries a model is given. An exact process is cubic in its data, so it cannot have all.

The process of the loss is conditioned on the first 256 in the order `by_importance`, and its
hyperparameters are sampled on 128. With more data, its chains also move less often. Once six trials
at a size, and all below it, have the same loss, the model and the search leave those sizes out.
"""

import torch
from torch import Tensor

from fabolas_botorch._groups import order_by, take
from fabolas_botorch.search._table import Table

BLIND_TIES = 6  # equal losses at one size, after which that size is given up; set by hand


def by_importance(table: Table) -> Tensor:
    """Order the entries by taking in turn from five lists.

    These are the best for their size, the largest, the latest, an even spread over the run, and the
    latest failures.
    """
    loss, size = table.loss.nan_to_num(torch.inf), table.share.log2().round()
    index = torch.arange(loss.shape[-1], device=loss.device).expand_as(loss)
    grouped = order_by(size, loss)
    place_at_size = grouped.argsort() - torch.searchsorted(take(size, grouped), size)
    spread = (index * 0.6180339887).frac()  # Multiples of the golden ratio fill [0, 1] evenly.
    lists = [
        (place_at_size, size),
        (-size, loss),
        (-table.trial,),
        (spread,),
        (~table.failed, -index),
    ]
    return torch.stack([order_by(*keys).argsort() for keys in lists]).amin(0).argsort(stable=True)


def most_important(
    table: Table, outcome: str, count: int, among: Tensor | bool = True, order: Tensor | None = None
) -> Tensor:
    """Return the first `count` entries of that order that have the outcome, and are `among` those.

    The runs of a batch must get equally many. So one with few `among` those gets others too, and
    none gets more than the run that has the outcome least often. A caller that asks several times
    can pass the `order`.
    """
    order, has = by_importance(table) if order is None else order, table.has(outcome)
    wanted = has & among
    count = int(torch.minimum(wanted.sum(-1).max(), has.sum(-1).min()).clamp_max(count))
    return take(order, order_by(~take(wanted, order), ~take(has, order))[..., :count])


def largest_blind_share(table: Table) -> Tensor:
    """Return the largest well-tried share up to which all losses are equal, or else 0.

    Sizes that small cannot tell configurations apart, as when every model scores at chance.
    """
    share, order = table.share.where(table.has("loss"), 1.0).sort()
    differs = take(table.loss, order) != take(table.loss, order[..., :1])
    counts = torch.searchsorted(share, share, right=True) - torch.searchsorted(share, share)
    is_blind = (share < share.where(differs, 1).amin(-1, keepdim=True)) & (counts >= BLIND_TIES)
    return share.where(is_blind, 0).amax(-1, keepdim=True)
