"""What all pictures start with."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.legend import Legend
from matplotlib.ticker import FuncFormatter, LogFormatter

from fabolas_botorch.tuning._result import Result
from fabolas_botorch.tuning._tuner import Tuner


def start(given: Result | Tuner, ax: Axes | None) -> tuple[Result, Any, Axes]:
    """Return the result, the `Run` behind it, which has models, and the axes to draw on."""
    result = given.result if isinstance(given, Tuner) else given
    if not isinstance(result, Result):
        raise TypeError(f"run must be a Result or a Tuner, not {type(given)}.")
    if result._run.models is None:
        raise ValueError("run has no result to draw yet.")
    return result, result._run, ax or plt.subplots(layout="constrained")[1]


def show_fractions(ax: Axes, which: str) -> None:
    """Make the "x" or the "y" axis one of fractions, such as 1/64."""
    getattr(ax, f"set_{which}scale")("log", base=2)
    axis = getattr(ax, f"{which}axis")
    axis.set_major_formatter(FuncFormatter(lambda s, _: f"{s:g}" if s >= 1 else f"1/{1 / s:.0f}"))
    axis.set_label_text("share of the training data")


def show_legend(ax: Axes) -> Legend:
    """Put the legend above the axes, where it covers nothing."""
    return ax.legend(
        loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, fontsize="small"
    )


def scale_losses(ax: Axes, losses: Any) -> None:
    """Use a log scale if the losses span more than a factor of four."""
    if 0 < 4 * losses.min() < losses.max():
        ax.set_yscale("log")
        show_plainly(ax.yaxis)


def show_plainly(axis: Axis) -> None:
    """Label a log axis with plain numbers, and with fewer if they stand side by side."""
    thresholds = (1, 0.3) if isinstance(axis, XAxis) else (2, 0.5)
    axis.set(major_formatter=_Plain(), minor_formatter=_Plain(minor_thresholds=thresholds))


class _Plain(LogFormatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""
