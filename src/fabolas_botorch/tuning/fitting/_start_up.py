"""A process's first trials also pay for loading data, compiling and filling caches."""

import torch
from torch import Tensor

from fabolas_botorch.tuning.records._history import History

OUTLIER = 5  # times the usual cost, beyond which the rest is put down to the start-up


def running_costs(history: History) -> Tensor:
    """The total costs, where a cold trial that stands out has that of its like among the others."""
    cold, warm = history.cold & history.done, ~history.cold & history.done
    if not (cold.any() and warm.any()):
        return history.total_cost
    sizes = history.share[warm]
    sizes = sizes.where(sizes >= history.share[cold, None], torch.inf)
    alike = (sizes == sizes.amin(1, keepdim=True)) & sizes.isfinite()
    usual, own = (
        history.total_cost[warm].where(alike, torch.nan).nanmedian(1).values,
        history.total_cost[cold],
    )
    return history.total_cost.masked_scatter(cold, usual.where(own > OUTLIER * usual, own))
