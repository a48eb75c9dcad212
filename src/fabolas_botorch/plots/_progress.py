"""A run against time."""

from matplotlib.axes import Axes

from fabolas_botorch import Result, Tuner
from fabolas_botorch.plots._common import scale_losses, show_fractions, show_legend, start

PURPOSES = {
    "design": "first look",
    "explore": "searching",
    "confirm": "checking the best",
    "retry": "retrying a failure",
    "enqueued": "asked for",
    "added": "from earlier",
}


def plot_incumbent(run: Result | Tuner, ax: Axes | None = None) -> Axes:
    """Draw the incumbent's full-data loss as it was predicted at the time, and the measured ones.

    Args:
        run: A `Result` or a `Tuner`.
        ax: The axes to draw on. By default they are new.

    Returns:
        The axes.

    Example:
        >>> from fabolas_botorch import minimize, plots
        >>> result = minimize(lambda c, s: c["x"] + 1 / s, {"x": (0.0, 1.0)}, max_trials=5)
        >>> plots.plot_incumbent(result).get_xlabel()
        'seconds spent'
    """
    result, state, ax = start(run, ax)
    told = result.trials.dropna(subset="elapsed").sort_values("elapsed")
    predicted, full = told.incumbent_predicted_loss, told[told.fraction == 1].dropna(subset="loss")
    ax.step(told.elapsed, predicted, where="post", label="predicted for the best so far")
    if len(full):
        ax.scatter(full.elapsed, full.loss, color="black", s=20, label="measured", zorder=3)
    scale_losses(ax, predicted)
    ax.set(xlabel="seconds spent", ylabel=f"{state.history.quantity} on the full data")
    show_legend(ax)
    return ax


def plot_sizes(run: Result | Tuner, ax: Axes | None = None) -> Axes:
    """Draw each trial's size against the time at which it ended, and why it was run.

    Args:
        run: A `Result` or a `Tuner`.
        ax: The axes to draw on. By default they are new.

    Returns:
        The axes.

    Example:
        >>> from fabolas_botorch import minimize, plots
        >>> result = minimize(lambda c, s: c["x"] + 1 / s, {"x": (0.0, 1.0)}, max_trials=5)
        >>> plots.plot_sizes(result).get_ylabel()
        'share of the training data'
    """
    result, _, ax = start(run, ax)
    told = result.trials.dropna(subset="elapsed")
    for purpose, trials in told[told.status == "done"].groupby("purpose", sort=False):
        ax.scatter(
            trials.elapsed, trials.fraction, s=20, alpha=0.8, label=PURPOSES.get(purpose, purpose)
        )
    if len(failed := told[told.status == "failed"]):
        ax.scatter(failed.elapsed, failed.fraction, marker="x", color="black", label="failed")
    show_fractions(ax, "y")
    ax.set(xlabel="seconds spent", ylim=(min(told.fraction.min(), 0.5) / 1.5, 1.5))
    show_legend(ax)
    return ax
