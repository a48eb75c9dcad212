"""Run many more of the draws that tests/promises checks, and count those that break a promise."""

import tempfile
from pathlib import Path

from benchmarks.manual import table
from benchmarks.saved import cases
from tests.promises.checks import outcome_of

CASES = cases(["made-up"], ["ours"], 200)
KINDS = {
    "measured": "measured",
    "forecast": "only a forecast, of its loss or of a limit",
    "distant": "for a target that cannot run",
    "none": "none, since no trial gave a result that counts",
}


def run(case, options):
    with tempfile.TemporaryDirectory() as folder:
        return dict(zip(["kind", "broken"], outcome_of(case.seed, Path(folder)), strict=True))


def tables(runs):
    broken = {text: runs.broken[runs.kind == kind].map(bool) for kind, text in KINDS.items()}
    rows = [[text, len(each), int(each.sum())] for text, each in broken.items() if len(each)]
    return {"promises": table(["The answer is", "Draws", "That break a promise"], rows)}
