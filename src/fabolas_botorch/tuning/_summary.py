"""A result in a few lines, as text or as HTML."""

import html
import math
import textwrap
from typing import TYPE_CHECKING

from fabolas_botorch.tuning._run import RunState

if TYPE_CHECKING:
    from fabolas_botorch.tuning._result import Prediction, Result

LONGEST_REASON = 160  # characters
DIGITS = 4, 12  # the fewest and the most that a prediction is shown with


def summarise(result: "Result", run: RunState) -> dict[str, str]:
    history, config = run.history, run.best_config
    counts = {"failed": int(history.failed.sum()), "pending": int(history.pending.sum())}
    counts["on the full data"] = int((history.done & (history.fraction == 1)).sum())
    detail = "".join(f", {count} {what}" for what, count in counts.items() if count)
    lines = {"trials": f"{len(history)} in {result.elapsed:,.1f} s{detail}"}
    if reasons := [r.reason or "" for r in history.records if r.status == "failed"]:
        lines["last failure"] = textwrap.shorten(reasons[-1], LONGEST_REASON)
    if config is None:
        return lines | {"best config": "none yet"}
    shown = {k: f"{v:.4g}" if isinstance(v, float) else repr(v) for k, v in config.items()}
    lines["best config"] = ", ".join(f"{name}={value}" for name, value in shown.items())
    if run.models is not None:
        lines["predicted loss"] = _describe(result.predict(config))
    measured = "not measured" if result.measured_loss is None else f"{result.measured_loss:.6g}"
    return lines | {"measured loss": f"{measured} on the full data"}


def as_text(lines: dict[str, str]) -> str:
    return "\n".join(f"{name + ':':<16}{text}" for name, text in lines.items())


def as_html(lines: dict[str, str]) -> str:
    left = 'style="text-align: left"'
    rows = (
        f"<tr><th {left}>{name}</th><td {left}>{html.escape(text)}</td></tr>"
        for name, text in lines.items()
    )
    return f"<table>{''.join(rows)}</table>"


def _describe(p: "Prediction") -> str:
    """With enough digits to tell the interval's ends apart."""
    shared = math.log10(max(abs(p.loss), 1e-300) / max(p.upper - p.lower, 1e-300))
    form = f".{min(max(DIGITS[0], math.ceil(shared) + 2), DIGITS[1])}g"
    return f"{p.loss:{form}} on the full data (90%: {p.lower:{form}} to {p.upper:{form}})"
