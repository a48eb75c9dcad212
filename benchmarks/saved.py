"""A benchmark's cases, and the file that holds a line of JSON for each that has run."""

import functools
import itertools
import json
import subprocess
from pathlib import Path
from typing import NamedTuple

import pandas as pd


class Case(NamedTuple):
    problem: str
    method: str
    seed: int


def cases(problems, methods, seeds=1):
    return [Case(*each) for each in itertools.product(problems, methods, range(seeds))]


class Saved:
    """Each result is added as it comes, so a run that is cut off resumes where it was."""

    def __init__(self, folder, name):
        self.file = folder / f"{name}.jsonl"

    def __contains__(self, case):
        return case in self._lines()

    def add(self, case, facts):
        text = json.dumps(case._asdict() | {"commit": _commit()} | facts, default=_plain)
        brief = json.loads(text, parse_float=lambda number: float(f"{float(number):.6g}"))
        self.file.parent.mkdir(parents=True, exist_ok=True)
        with self.file.open("a", encoding="utf-8") as stream:
            stream.write(json.dumps(brief, separators=(",", ":")) + "\n")

    def drop(self, cases):
        if lines := self._lines():
            kept = (line for case, line in lines.items() if case not in cases)
            self.file.write_text("".join(kept), encoding="utf-8")

    def frame(self):
        """Return a row for each case, in the order of the seeds."""
        lines = sorted(self._lines().items(), key=lambda pair: pair[0].seed)
        return pd.DataFrame(json.loads(line) for _, line in lines)

    def _lines(self):
        lines = self.file.read_text("utf-8").splitlines(True) if self.file.exists() else []
        return {Case(*list(json.loads(line).values())[:3]): line for line in lines}


def _plain(value):
    return value.tolist()


@functools.cache
def _commit():
    command = ["git", "-C", Path(__file__).parent, "rev-parse", "--short", "HEAD"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()
