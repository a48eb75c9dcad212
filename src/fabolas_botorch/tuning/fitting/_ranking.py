"""The evaluated configurations from best to worst: the rule of `recommend`, and failures."""

import torch
from torch import Tensor

from fabolas_botorch.acquisition._recommend import full_data_merits
from fabolas_botorch.tuning.fitting._fitted import FittedModels
from fabolas_botorch.tuning.records._history import History

SAFE = 0.9  # the chance of working on the full data that it takes to replace one known to


def rank_by_model(history: History, models: FittedModels) -> tuple[list[int], float]:
    """Trial ids, and the predicted loss of the first.

    Each configuration's largest trial stands for it, so its others come last.
    """
    ids, columns = models.trial_ids, history.space.columns
    merits, predicted = full_data_merits(
        models.loss_belief, history.points(ids), history.loss[ids], columns, maximize=False
    )
    merits = merits.maximum(-history.ceiling[ids])
    superseded = history.share[ids] < history.highest(
        history.rows[ids], history.share * history.done
    )
    worked = history.largest_tried(history.rows[ids], history.done)
    failed_on_more = history.largest_tried(history.rows[ids], history.failed) > worked
    chance = models.chance(history.space.points(history.rows[ids], 1.0))
    # Until something has worked on the full data, it may be that nothing can.
    doubtful = (chance < SAFE) & (worked < 1) & (worked == 1).any()
    order = _order_by(superseded, failed_on_more, doubtful, -merits)
    return ids[order].tolist(), history.sign * float(predicted[order[0]])


def rank_by_measurement(history: History) -> list[int]:
    """For when there is no model: the largest trials first, and of those the lowest loss."""
    ids = history.done.nonzero()[:, 0]
    return ids[_order_by(-history.share[ids], history.loss[ids])].tolist()


def _order_by(*keys: Tensor) -> Tensor:
    """Ascending in the first key, with ties broken by the next."""
    order = torch.arange(len(keys[0]), device=keys[0].device)
    for key in reversed(keys):
        order = order[key[order].argsort(stable=True)]
    return order
