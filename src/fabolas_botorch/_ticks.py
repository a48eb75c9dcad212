"""Labels for log axes, which the plots of a run and of a comparison share."""

from matplotlib.axis import Axis, XAxis
from matplotlib.ticker import LogFormatter


def show_plainly(axis: Axis) -> None:
    """Label a log axis with plain numbers. An x axis gets fewer labels, which need more room."""
    thresholds = (1, 0.3) if isinstance(axis, XAxis) else (2, 0.5)
    axis.set(major_formatter=_Plain(), minor_formatter=_Plain(minor_thresholds=thresholds))


class _Plain(LogFormatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""
