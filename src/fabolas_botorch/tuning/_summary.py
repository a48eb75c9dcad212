"""A result in a few lines, as text or as HTML."""

import html
import math
import textwrap
from collections import Counter
from typing import Any

from fabolas_botorch.records import printable
from fabolas_botorch.tuning._run import Run
from fabolas_botorch.tuning.answers import advice

Lines = list[tuple[str, str]]  # Each has a heading and a text.


def summarise(
    run: Run, elapsed: float, epochs: int | None, prediction: Any, measured: float | None
) -> Lines:
    """Describe the trials, and the incumbent with its best epochs, its prediction and its loss."""
    history, loss = run.history, run.history.quantity
    counts = Counter(r.status for r in history.records)
    results = [r for r in history.records if not math.isnan(r.loss) and r.status != "outdated"]
    full = sum(r.fraction == 1 for r in results)
    details = (
        (counts["failed"], "failed"),
        (counts["pending"], "pending"),
        (counts["outdated"], "outdated"),
        (full, "on the full data"),
    )
    detail = "".join(f", {count} {what}" for count, what in details if count)
    lines = [("trials", f"{len(history)} in {elapsed:,.1f} s{detail}")]
    for reason in [r.reason or "" for r in history.records if r.status == "failed"][-1:]:
        lines.append(("last failure", textwrap.shorten(reason, width=160)))
    if run.best is None:
        return [*lines, ("best config", "none yet")]
    pairs = zip(history.space.parameters, run.best.numbers, strict=True)
    shown = (f"{p.label}={_short(p.shown(n))}" for p, n in pairs if not math.isnan(n))
    lines.append(("best config", ", ".join(shown)))
    if epochs:
        lines.append(("best epochs", f"{epochs} of {history.space.max_epochs}"))
    if prediction:
        lines.append((f"predicted {loss}", _describe(prediction)))
    text = "not measured" if measured is None else f"{measured:.6g}"
    source = ", in an added trial" if measured is not None and run.best.purpose == "added" else ""
    lines.append((f"measured {loss}", f"{text} on the full data{source}"))
    return lines + [("advice", text) for text in advice(run)]


def as_text(lines: Lines) -> str:
    width = max(16, *(len(name) + 2 for name, _ in lines))
    return printable("\n".join(f"{name + ':':<{width}}{text}" for name, text in lines))


def as_html(lines: Lines) -> str:
    row = '<tr><th style="text-align: left">{}</th><td style="text-align: left">{}</td></tr>'
    rows = (row.format(name, html.escape(printable(text))) for name, text in lines)
    return f"<table>{''.join(rows)}</table>"


def _short(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else repr(value)


def _describe(p: Any) -> str:
    """Show a prediction with 4 to 12 digits: enough to tell the ends of its interval apart."""
    shared = math.log10(max(abs(p.loss), 1e-300)) - math.log10(max(p.upper - p.lower, 1e-300))
    form = f".{math.ceil(min(max(4, shared + 2), 12))}g"
    return f"{p.loss:{form}} on the full data (90%: {p.lower:{form}} to {p.upper:{form}})"
