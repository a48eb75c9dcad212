"""A result in a few lines, as text or as HTML."""

import html
import math
import textwrap
from typing import TYPE_CHECKING

from fabolas_botorch.tuning._run import RunState
from fabolas_botorch.tuning.answers._advice import advice

if TYPE_CHECKING:
    from fabolas_botorch.tuning._result import Prediction, Result

LONGEST_REASON = 160  # characters
DIGITS = 4, 12  # the fewest and the most that a prediction is shown with

Lines = list[tuple[str, str]]


def summarise(result: "Result", run: RunState) -> Lines:
    history, config, loss = run.history, run.best_config, run.history.quantity
    reasons = [r.reason or "" for r in history.records if r.status == "failed"]
    counts = {"failed": len(reasons), "pending": int(history.pending.sum())}
    counts["on the full data"] = int((history.done & (history.fraction == 1)).sum())
    detail = "".join(f", {count} {what}" for what, count in counts.items() if count)
    lines = [("trials", f"{len(history)} in {result.elapsed:,.1f} s{detail}")]
    if reasons:
        lines.append(("last failure", textwrap.shorten(reasons[-1], LONGEST_REASON)))
    if config is None:
        return [*lines, ("best config", "none yet")]
    pairs = zip(history.space.parameters, history.records[run.ranking[0]].numbers, strict=True)
    shown = (f"{p.label}={as_shown(p.shown(n))}" for p, n in pairs if not math.isnan(n))
    lines.append(("best config", ", ".join(shown)))
    if epochs := result.best_epochs:
        lines.append(("best epochs", f"{epochs} of {history.space.max_epochs}"))
    if run.models is not None:
        lines.append((f"predicted {loss}", _describe(result.predict(config, epochs=epochs))))
    measured = "not measured" if result.measured_loss is None else f"{result.measured_loss:.6g}"
    lines.append((f"measured {loss}", f"{measured} on the full data"))
    return lines + [("advice", text) for text in advice(run)]


def as_shown(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else repr(value)


def as_text(lines: Lines) -> str:
    width = max(16, *(len(name) + 2 for name, _ in lines))
    return "\n".join(f"{name + ':':<{width}}{text}" for name, text in lines)


def as_html(lines: Lines) -> str:
    left = 'style="text-align: left"'
    rows = (
        f"<tr><th {left}>{name}</th><td {left}>{html.escape(text)}</td></tr>"
        for name, text in lines
    )
    return f"<table>{''.join(rows)}</table>"


def _describe(p: "Prediction") -> str:
    """With enough digits to tell the interval's ends apart."""
    shared = math.log10(max(abs(p.loss), 1e-300) / max(p.upper - p.lower, 1e-300))
    form = f".{min(max(DIGITS[0], math.ceil(shared) + 2), DIGITS[1])}g"
    return f"{p.loss:{form}} on the full data (90%: {p.lower:{form}} to {p.upper:{form}})"
