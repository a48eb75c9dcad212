"""Which parameters matter."""

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from fabolas_botorch.plots._common import Run, start
from fabolas_botorch.tuning.answers._importances import importances

MOST = 20  # bars


def plot_importances(run: Run, ax: Axes | None = None) -> Axes:
    """`Result.importances` as bars, the largest 20 of them."""
    state, ax = start(run, ax)
    shares = importances(state)[:MOST][::-1]
    ax.bar_label(ax.barh(range(len(shares)), shares), fmt="{:.0%}", padding=3)
    ax.set_yticks(range(len(shares)), shares.index, parse_math=False)
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.margins(x=0.12)
    ax.set_xlabel(f"share of the variation in the full-data {state.history.quantity}")
    return ax
