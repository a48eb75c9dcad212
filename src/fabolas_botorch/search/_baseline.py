"""The user's baseline, than which nothing worse is recommended, however it does on few rows."""

import torch
from torch import Tensor

from fabolas_botorch.search._setup import Setup
from fabolas_botorch.search._table import Table


def may_replace_baseline(setup: Setup, table: Table, configs: Tensor) -> Tensor:
    """Return a mask of the configurations that are the baseline, or were measured to beat it.

    They must have beaten its largest trial on at least as much data. Until any other has run on
    that much, less will do, since more data seldom makes a loss worse. If the baseline has no
    loss at its largest size, any may replace it.
    """
    assert setup.baseline is not None
    own = table.is_of(setup.baseline)[..., 0, :]
    has_ended = table.has("success")  # That outcome is known for failed trials too.
    largest = table.share.where(own & has_ended, 0).amax(-1, keepdim=True)
    is_large, has_loss = table.share >= largest, table.has("loss")
    to_beat = table.loss.where(own & is_large & has_loss, torch.nan).nanmean(-1, keepdim=True)
    counts = is_large | ~(is_large & has_ended & ~own).any(-1, keepdim=True)
    # A configuration counts with its largest trial, so a lucky small one cannot speak for it.
    is_its_largest = table.share >= table.highest(table.configs, table.share * has_ended)
    wins = has_loss & counts & is_its_largest & (table.loss < to_beat)
    return (table.highest(configs, (wins | own).double()) > 0) | to_beat.isnan()
