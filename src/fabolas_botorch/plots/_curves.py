"""One configuration against the size of the training."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes

from fabolas_botorch import Result, Tuner
from fabolas_botorch._checks import MAX_FORECAST, check_fraction
from fabolas_botorch._groups import config_keys
from fabolas_botorch._ticks import show_plainly
from fabolas_botorch.plots import _common
from fabolas_botorch.plots._axes import SizeAxis
from fabolas_botorch.records import printable
from fabolas_botorch.search import outcome_key
from fabolas_botorch.space import unit_config
from fabolas_botorch.tuning.answers import Bands


def plot_loss_curve(
    run: Result | Tuner,
    config: Mapping[str, Any] | None = None,
    ax: Axes | None = None,
    *,
    up_to: float = 1.0,
    scale: str | None = None,
) -> Axes:
    """Draw one configuration's predicted loss against the size of the subset.

    With epochs, it shows the loss at the best epoch.

    Args:
        run: A `Result` or a `Tuner`.
        config: The configuration, by default the best.
        ax: The axes to draw on. By default they are new.
        up_to: The largest size, as a multiple of the full data or of the scale's target.
        scale: In a run with `scales`, the one to draw, by default the first that varies.
            The others are at their targets.

    Returns:
        The axes.

    Example:
        >>> from fabolas_botorch import minimize, plots
        >>> result = minimize(lambda c, s: c["x"] + 1 / s, {"x": (0.0, 1.0)}, max_trials=5)
        >>> plots.plot_loss_curve(result, up_to=4).get_ylabel()
        'loss'
    """
    _, state, ax = _common.start(run, ax)
    band = _draw(state, config, ax, "loss", up_to, scale)
    _common.scale_losses(ax, band)
    ax.set_ylabel(state.history.quantity)
    return ax


def plot_cost_curve(
    run: Result | Tuner,
    config: Mapping[str, Any] | None = None,
    ax: Axes | None = None,
    *,
    up_to: float = 1.0,
    scale: str | None = None,
) -> Axes:
    """Draw one configuration's predicted seconds against the size of the subset.

    With epochs, it shows the cost of all epochs.

    Args:
        run: A `Result` or a `Tuner`.
        config: The configuration, by default the best.
        ax: The axes to draw on. By default they are new.
        up_to: The largest size, as a multiple of the full data or of the scale's target.
        scale: In a run with `scales`, the one to draw, by default the first that varies.
            The others are at their targets.

    Returns:
        The axes.

    Example:
        >>> from fabolas_botorch import minimize, plots
        >>> result = minimize(lambda c, s: c["x"] + 1 / s, {"x": (0.0, 1.0)}, max_trials=5)
        >>> plots.plot_cost_curve(result).get_ylabel()
        'seconds to train'
    """
    _, state, ax = _common.start(run, ax)
    _draw(state, config, ax, "cost", up_to, scale)
    ax.set(yscale="log", ylabel=f"{state.terms.cost_unit} to train")
    show_plainly(ax.yaxis)
    return ax


def plot_outcome_curve(
    run: Result | Tuner,
    name: str,
    config: Mapping[str, Any] | None = None,
    ax: Axes | None = None,
    *,
    up_to: float = 1.0,
    scale: str | None = None,
) -> Axes:
    """Draw another outcome of one configuration against the size of the subset, with any limit.

    Args:
        run: A `Result` or a `Tuner`.
        name: "cost", or any number that the trials have reported.
        config: The configuration, by default the best.
        ax: The axes to draw on. By default they are new.
        up_to: The largest size, as a multiple of the full data or of the scale's target.
        scale: In a run with `scales`, the one to draw, by default the first that varies.
            The others are at their targets.

    Returns:
        The axes.

    Example:
        >>> from fabolas_botorch import minimize, plots
        >>> def objective(config, fraction):
        ...     return {"loss": 1 - config["x"], "ms": 1 + 9 * config["x"] * fraction}
        >>> result = minimize(objective, {"x": (0.0, 1.0)}, max_trials=5, limits={"ms": 8})
        >>> plots.plot_outcome_curve(result, "ms").get_ylabel()
        'ms'
    """
    _, state, ax = _common.start(run, ax)
    _common.show_limits(ax.axhline, state, name)
    _common.scale_losses(ax, _draw(state, config, ax, name, up_to, scale))
    ax.set_ylabel(printable(name), parse_math=False)
    return ax


def _draw(run: Any, config: Any, ax: Axes, name: str, up_to: float, scale: str | None) -> Any:
    """Draw the band of the loss or another outcome against one size, and return it."""
    check_fraction("up_to", up_to, most=MAX_FORECAST)
    bands, along, is_loss = Bands(run), SizeAxis.of(run, scale), name == "loss"
    table, outcome = (run.table, name) if is_loss else (bands.table_with(name), outcome_key(name))
    config = run.best_unit if config is None else unit_config(config, run.history.space)
    tried, target = along.values(table.sizes), along.fidelity.target
    end = up_to * target if up_to < 1 else max(up_to * target, tried.max())
    places = np.geomspace(min(tried.min(), up_to * target / 2), end, 64)
    X = run.setup.points(config.expand(len(places), -1), along.sizes(places))
    band = _common.tamed((bands.at_best_epoch(X) if is_loss else bands.of_outcome(name, X)).cpu())
    (line,) = ax.plot(places, band[0], label="predicted")
    ax.fill_between(places, *band[1:], color=line.get_color(), alpha=0.2, label="90% interval")
    is_on_curve = torch.isclose(table.sizes, along.sizes(tried)).all(-1)
    own = table.has(outcome) & (table.keys == config_keys(config)) & is_on_curve
    values = table.outcomes[outcome][own].cpu() * (run.history.sign if is_loss else 1)
    added = [run.history.records[id].purpose == "added" for id in table.trial[own].tolist()]
    _common.show_measured(ax, along.values(table.sizes[own]), values, np.array(added, bool))
    if up_to > 1 and along.is_rows:
        ax.axvspan(1, up_to, color="0.93", zorder=0, label="more rows than there are")
    if run.setup.fidelities.needs_laws:
        along.show_sizes_run(ax)
    if not along.is_rows:
        along.show_target(ax, "x")
    along.label(ax, "x", others_at_target=True)
    _common.show_legend(ax)
    return band
