"""The user's baseline, which the run must not end below, however badly it does on few rows."""

import torch
from torch import Tensor

from fabolas_botorch.search._setup import Setup
from fabolas_botorch.search._table import Table


def may_replace_baseline(setup: Setup, table: Table, configs: Tensor) -> Tensor:
    """Return a mask of the configurations that are the baseline, or were measured to beat it.

    They must have beaten its largest trial on at least as much data. Until any other has run on
    that much, less will do, since more data seldom makes a loss worse. All count as long as the
    baseline has no loss at its largest size.
    """
    assert setup.baseline is not None
    own = table.is_of(setup.baseline)[..., 0, :]
    largest = table.share.where(own & table.has("success"), 0).amax(-1, keepdim=True)
    is_large, has_loss = table.share >= largest, table.has("loss")
    to_beat = table.loss.where(own & is_large & has_loss, torch.nan).nanmean(-1, keepdim=True)
    counts = is_large | ~(is_large & table.has("success") & ~own).any(-1, keepdim=True)
    # A configuration counts with its largest trial, so a lucky small one cannot speak for it.
    is_latest = table.share >= table.highest(table.configs, table.share * table.has("success"))
    wins = has_loss & counts & is_latest & (table.loss < to_beat)
    return (table.highest(configs, (wins | own).double()) > 0) | to_beat.isnan()
