"""The user's baseline, than which nothing worse is recommended, however it does on few rows."""

import torch
from torch import Tensor

from fabolas_botorch.search._setup import Setup
from fabolas_botorch.search._table import Table


def may_replace_baseline(setup: Setup, table: Table, configs: Tensor) -> Tensor:
    """Return a mask of the configurations that are the baseline, or were measured to beat it.

    Their own largest trial must have a lower loss than the baseline's, and so must one on no more
    data than that had. Once another has run on as much data, a smaller trial alone will not do.
    If the baseline has no loss at its largest size, any may replace it.
    """
    assert setup.baseline is not None
    own, share = table.is_of(setup.baseline)[..., 0, :], table.share
    has_ended = table.has("success")  # That outcome is known for failed trials too.
    largest = share.where(own & has_ended, 0).amax(-1, keepdim=True)
    to_beat = table.loss.where(own & (share == largest), torch.nan).nanmean(-1, keepdim=True)
    counts = (share >= largest) | ~((share >= largest) & has_ended & ~own).any(-1, keepdim=True)
    is_its_largest = share >= table.highest(table.configs, share * has_ended)
    wins = table.loss < to_beat
    facts = torch.stack([wins & counts & is_its_largest, wins & (share <= largest), own], dim=-1)
    in_the_end, fairly, is_baseline = (table.highest(configs, facts.double()) > 0).unbind(-1)
    return (in_the_end & fairly) | is_baseline | to_beat.isnan()
