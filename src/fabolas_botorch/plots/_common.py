"""What all pictures start with."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.legend import Legend
from matplotlib.ticker import FuncFormatter, LogFormatter

from fabolas_botorch.tuning._result import Result, state_of
from fabolas_botorch.tuning._run import RunState
from fabolas_botorch.tuning._tuner import Tuner

Run = Result | Tuner


def start(run: Run, ax: Axes | None) -> tuple[RunState, Axes]:
    result = run.result if isinstance(run, Tuner) else run
    if not isinstance(result, Result):
        raise TypeError(f"run must be a Result or a Tuner, not {type(run)}.")
    if (state := state_of(result)).models is None:
        raise ValueError("run has no result to draw yet.")
    return state, ax or plt.subplots(layout="constrained")[1]


def show_fractions(ax: Axes, which: str) -> None:
    getattr(ax, f"set_{which}scale")("log", base=2)
    axis = getattr(ax, f"{which}axis")
    axis.set_major_formatter(FuncFormatter(lambda s, _: f"{s:g}" if s >= 1 else f"1/{1 / s:.0f}"))
    axis.set_label_text("share of the training data")


def show_legend(ax: Axes) -> Legend:
    """Above the axes, where it covers nothing."""
    return ax.legend(
        loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, fontsize="small"
    )


def scale_losses(ax: Axes, losses: Any) -> None:
    """A log scale, where it shows more."""
    if 0 < 4 * losses.min() < losses.max():
        ax.set_yscale("log")
        show_plainly(ax.yaxis)


def show_plainly(axis: Axis) -> None:
    """Numbers in place of powers of ten, and fewer where they stand side by side."""
    thresholds = (1, 0.3) if isinstance(axis, XAxis) else (2, 0.5)
    axis.set(major_formatter=_Plain(), minor_formatter=_Plain(minor_thresholds=thresholds))


class _Plain(LogFormatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""
