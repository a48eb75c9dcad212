"""Markdown tables, and writing them into the manual from the saved results."""

import importlib
import re
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.saved import Saved

ROOT = Path(__file__).parents[1]
RESULTS = Path("benchmarks/results")
PAGES = "README.md", "docs/benchmarks.md"
# A table stands between a line <!-- table NAME --> and a line <!-- end -->.
PLACE = re.compile(r"(<!-- table (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def mean_of(values, form=".2f"):
    """Return the mean with its standard error."""
    return f"{np.mean(values):{form}} ± {pd.Series(values).sem():{form.lstrip('+')}}"


def mean_of_means(groups, form=".2f"):
    """Return the mean over some problems of their means over seeds, with its standard error."""
    means, errors = np.array([(np.mean(g), pd.Series(g).sem()) for g in groups]).T
    return f"{means.mean():{form}} ± {np.linalg.norm(errors) / len(errors):{form.lstrip('+')}}"


def saved_tables(names, results=None):
    """Return the tables of these benchmarks by their names, from the saved results."""
    tables = {}
    for name in names:
        if len(runs := Saved(results or ROOT / RESULTS, name).frame()):
            tables |= importlib.import_module(f"benchmarks.{name}").tables(runs)
    return tables


def filled(text, tables):
    def fill(match):
        return f"{match[1]}\n{tables[match[2]]}\n\n{match[3]}" if match[2] in tables else match[0]

    return PLACE.sub(fill, text)


def write(names, results=None):
    tables = saved_tables(names, results)
    for page in (ROOT / page for page in PAGES):
        page.write_text(filled(page.read_text("utf-8"), tables), "utf-8")
    if "live-race" in tables:
        from benchmarks.live.race import draw

        draw(Saved(results or ROOT / RESULTS, "live.race").frame(), ROOT / "docs/race.png")
