"""A result in a few lines, as text or as HTML."""

import html
import math
import textwrap
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd
import torch

from fabolas_botorch.records import printable
from fabolas_botorch.search import outcome_key
from fabolas_botorch.tuning._run import Run
from fabolas_botorch.tuning.answers import (
    Bands,
    advice,
    full_data_values,
    incumbent_sizes,
    incumbent_standing,
)

Lines = list[tuple[str, str]]  # Each has a heading and a text.


def summarise(
    bands: Bands,
    elapsed: float,
    epochs: int | None,
    prediction: Any,
    measured: float | None,
    earlier: pd.DataFrame,
) -> Lines:
    """Describe the trials, and the incumbent with its best epochs, its prediction and its loss."""
    run, history, loss = bands.run, bands.run.history, bands.run.history.quantity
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
    origin = " (from an earlier run, and not tried today)" * (run.best.purpose == "earlier")
    lines.append(("best config", ", ".join(shown) + origin))
    if epochs:
        lines.append(("best epochs", f"{epochs} of {history.space.max_epochs}"))
    if prediction:
        lines.append((f"predicted {loss}", _describe(prediction)))
    text = "not measured" if measured is None else f"{measured:.6g}"
    source = ", in an added trial" if measured is not None and run.best.purpose == "added" else ""
    lines.append((f"measured {loss}", f"{text} on the full data{source}"))
    lines += [*_on_limits(bands, epochs), *_on_baseline(run), *_on_earlier(earlier, loss)]
    return lines + [("advice", text) for text in advice(run)]


def _on_limits(bands: Bands, epochs: int | None) -> Iterator[tuple[str, str]]:
    run = bands.run
    if not run.setup.limits or run.models is None:
        return
    chance = float(incumbent_standing(run, [epochs]).chance)
    if chance <= 0.5:
        yield "limits", "not met: nothing that was tried is likely to, and this comes nearest"
    else:
        yield (
            "limits",
            "met" if chance == 1 else f"met with a probability of {min(chance, 0.99):.0%}",
        )
    for name, low, high in run.setup.limits:
        ends = [
            f"{word} {end:g}"
            for word, end in (("at least", low), ("at most", high))
            if math.isfinite(end)
        ]
        text = "no trial has given a number"
        if outcome_key(name) in run.predictor().outcomes:
            size = incumbent_sizes(run, [epochs])
            band, is_measured = full_data_values(bands, name, run.best_unit, size)
            value, lower, upper = band[:, 0].tolist()
            how = "measured" if is_measured else f"predicted (90%: {lower:.4g} to {upper:.4g})"
            text = f"{value:.4g} {how}"
        yield "limit", f"{name} must be {' and '.join(ends)}: {text}"


def _on_baseline(run: Run) -> Iterator[tuple[str, str]]:
    """Compare the incumbent with the baseline, at the largest size at which that has run."""
    if run.setup.baseline is None or run.best is None:
        return
    table, sign = run.table, run.history.sign
    baseline, best = table.is_of(torch.cat([run.setup.baseline, run.best_unit]))
    if not (baseline & table.has("success")).any():
        yield "baseline", "it has no result yet"
        return
    largest = float(table.share[baseline & table.has("success")].max())
    where = "on the full data" if largest == 1 else f"on {largest:.2g} of a full run"
    theirs, ours = (
        float(table.loss[own & (table.share == largest)].nanmean()) for own in (baseline, best)
    )
    if math.isnan(theirs):
        yield "baseline", f"it failed {where}"
        return
    if baseline.equal(best):
        verdict = "it is kept, since nothing has beaten it there"
    elif math.isnan(ours):
        verdict = "the best config has beaten that on less data"
    elif ours < theirs:
        verdict = f"the best config beats it by {theirs - ours:.4g}"
    else:
        verdict = (
            "it breaks the limits"
            if run.setup.limits
            else "the best config is expected to do better"
        )
    yield "baseline", f"{sign * theirs:.6g} {where}; {verdict}"


def _on_earlier(earlier: pd.DataFrame, quantity: str) -> Iterator[tuple[str, str]]:
    """Describe the three earlier runs that counted most."""
    for row in earlier.sort_values("weight", ascending=False, kind="stable")[:3].to_dict("records"):
        text = f"{row['name']}, with {row['trials']:,} trials"
        if not math.isnan(row["weight"]):
            moved = f"moved in {', '.join(row['changed'])}" if row["changed"] else "not moved"
            text += (
                f", has the weight {row['weight']:.2f} ± {row['weight_sd']:.2f}. The {quantity} of "
                f"its best went from {row['loss_then']:.4g} to {row['loss_now']:.4g}, and the "
                f"best config has {moved}."
            )
        yield "earlier run", text
    if len(earlier) > 3:
        yield "earlier runs", f"{len(earlier) - 3} more, which `result.earlier` lists"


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
