"""One configuration against the size of the subset."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from torch import Tensor

from fabolas_botorch._checks import check_size
from fabolas_botorch.plots._common import (
    Run,
    scale_losses,
    show_fractions,
    show_legend,
    show_plainly,
    start,
)
from fabolas_botorch.tuning._run import RunState
from fabolas_botorch.tuning.space._reading import row_of


def plot_loss_curve(
    run: Run, config: Mapping[str, Any] | None = None, ax: Axes | None = None, *, up_to: float = 1.0
) -> Axes:
    """The predicted loss of `config`, by default the best, out to `up_to` times the data."""
    state, ax = start(run, ax)
    band = _draw(state, config, ax, "loss", up_to)
    scale_losses(ax, band)
    ax.set_ylabel(state.history.quantity)
    return ax


def plot_cost_curve(
    run: Run, config: Mapping[str, Any] | None = None, ax: Axes | None = None, *, up_to: float = 1.0
) -> Axes:
    """The predicted seconds of `config`, by default the best, out to `up_to` times the data."""
    state, ax = start(run, ax)
    _draw(state, config, ax, "cost", up_to)
    ax.set(yscale="log", ylabel="seconds to train")
    show_plainly(ax.yaxis)
    return ax


def _draw(
    state: RunState, config: Mapping[str, Any] | None, ax: Axes, what: str, up_to: float
) -> Tensor:
    check_size("up_to", up_to)
    history, space = state.history, state.history.space
    row = row_of(state.best_config if config is None else config, space)
    fractions = np.geomspace(min(float(history.fraction.min()), up_to / 2), up_to, 64)
    X = space.points(row.expand(len(fractions), -1), space.tensor(fractions.tolist()))
    assert state.models is not None
    band = (state.band(X) if what == "loss" else state.models.cost_band(X)).cpu()
    (line,) = ax.plot(fractions, band[0], label="predicted")
    ax.fill_between(fractions, *band[1:], color=line.get_color(), alpha=0.2, label="90% interval")
    own = history.done & (history.keys == space.keys(row)) & (history.length == 1)
    if own.any():
        values = history.sign * history.loss if what == "loss" else history.total_cost
        measured = history.fraction[own].cpu(), values[own].cpu()
        ax.scatter(*measured, color="black", s=20, label="measured", zorder=3)
    if up_to > 1:
        ax.axvspan(1, up_to, color="0.93", zorder=0, label="more rows than there are")
    show_fractions(ax, "x")
    show_legend(ax)
    return band
