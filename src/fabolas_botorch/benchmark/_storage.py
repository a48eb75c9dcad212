"""The folder that keeps a comparison's finished batches.

A batch's file is named after all that made it: the settings, the problem and the method. So a
change leads to other files, and no result is written over.
"""

import io
import os
import re
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import joblib
import torch

from fabolas_botorch._random import Random
from fabolas_botorch._stored_sizes import describe_scales
from fabolas_botorch.benchmark._problem import Problem
from fabolas_botorch.benchmark._sizes import ends_of
from fabolas_botorch.space import Space
from fabolas_botorch.space._fingerprint import fingerprint

MARK = "comparison.txt"
OWN_FILE = re.compile(r"(comparison|(batch|alias)-[-0-9a-f]+)\.(txt|pt|part)")
EARLY_BATCH = re.compile(r"[0-9a-f]{32}-\d+-\d+\.pt")  # Version 0.2 gave only the method's name.
COLUMNS = {"run", "trial", "configs", "loss", "cost", "clock", "incumbent_loss", "own_seconds"}

Batch = dict[str, Any]


class Storage:
    """Keeps the batches of these methods, each of which is a function or a name of ours."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        problem: Problem,
        methods: Mapping[str, Any],
        settings: list[Any],
    ) -> None:
        self.folder, self.problem, self.methods = Path(folder).expanduser(), problem, methods
        self.space = Space(problem.space, torch.device("cpu"))
        settings = [*settings, *_unusual_sizes(problem)]
        self.settings = repr(settings)
        # These come first, since the mark calls the problem, which may count its calls.
        prints = {name: self._fingerprint(name) for name in methods}
        self._claim(_mark(problem, self.space, settings))
        self.keys = {name: self._key_for(each) for name, each in prints.items()}

    def batch(self, name: str, first: int, count: int, run: Callable[[], Batch]) -> Batch:
        """Return a method's batch of seeds, after running and saving it if it is not stored."""
        file = self.folder / f"batch-{self.keys[name]}-{first}-{count}.pt"
        batch = _read(file) or self._early_batch(name, first, count)
        if batch is None:
            torch.save(batch := run(), data := io.BytesIO())
            _write(file, data.getvalue())
        return batch

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        """Keep the batches valid for a method that changed itself, as by adding to a log."""
        for name, key in self.keys.items():
            if (now := self._fingerprint(name)) != key:
                _write(self.folder / f"alias-{now}.txt", key.encode())

    def _fingerprint(self, name: str) -> str:
        ranges = [(p.lower, p.upper, p.whole, p.ordered) for p in self.space.parameters]
        problem = ranges, dict(self.problem.fidelities), self.problem._lookup.definition()
        return fingerprint([self.settings, problem, name, self.methods[name]])

    def _key_for(self, print_of_method: str) -> str:
        alias = self.folder / f"alias-{print_of_method}.txt"
        has_own = any(self.folder.glob(f"batch-{print_of_method}-*.pt"))
        return print_of_method if has_own else _hash_in(alias) or print_of_method

    def _claim(self, mark: str) -> None:
        """Mark the folder, unless it holds a comparison with another problem or other settings."""
        self.folder.mkdir(parents=True, exist_ok=True)
        file = self.folder / MARK
        is_blank = not file.exists() or file.stat().st_size == 0
        if is_blank and not any(EARLY_BATCH.fullmatch(f.name) for f in self.folder.iterdir()):
            _write(file, mark.encode())
        if (stored := _hash_in(file)) is None:
            raise ValueError(
                f"storage {self.folder} cannot be resumed, since its {MARK} is damaged or "
                "missing. Name a new folder."
            )
        if stored != mark:
            raise ValueError(
                f"storage {self.folder} holds a comparison with another problem, limits, seed, "
                "batch_size, max_fraction, scales or number of workers. Name a new folder."
            )

    def _early_batch(self, name: str, first: int, count: int) -> Batch | None:
        """Return a batch of version 0.2, if it is of a method of ours and fits today's problem."""
        if not isinstance(self.methods[name], str) or self.methods[name] != name:
            return None
        batch = _read(self.folder / f"{joblib.hash(name)}-{first}-{count}.pt")
        if batch is None:
            return None
        batch["sizes"] = batch.pop("fraction")[:, None]
        return batch if _is_of(self.problem, self.space, batch) else None


def own_files(folder: Path) -> list[Path]:
    """Return the files in the folder that a comparison may write to."""
    return [file for file in folder.glob("*") if OWN_FILE.fullmatch(file.name)]


def _unusual_sizes(problem: Problem) -> list[Any]:
    """Return any scales or `max_fraction`. A folder without those must keep its settings."""
    if scales := problem._runnable.scales:
        return [repr(describe_scales(scales))]
    return [repr(ends_of(problem._runnable))] if problem._runnable.needs_laws else []


def _mark(problem: Problem, space: Space, settings: list[Any]) -> str:
    """Hash the settings and a sample of trials. Stored folders hold this, so it must not change."""
    random, smallest = Random(0, space.device), ends_of(problem._runnable)[0]
    with random.as_global():
        sizes = torch.stack([least ** random.uniform(256) for least in smallest], dim=-1)
        probes = torch.stack(problem._lookup(space, space.sample(256, random), sizes))
    return joblib.hash([[f"{value:.6g}" for value in probes.flatten().tolist()], settings])


def _is_of(problem: Problem, space: Space, batch: Batch) -> bool:
    """Return whether the problem gives the batch's losses, costs and incumbents' losses again."""
    with Random(0, space.device).as_global():
        again = torch.stack(problem._lookup(space, batch["configs"], batch["sizes"]))
        full = problem._lookup.full_loss(space, batch["configs"])
    if not torch.allclose(again, torch.stack([batch["loss"], batch["cost"]]), 1e-12, 0):
        return False
    for run in batch["run"].unique():
        own = batch["run"] == run
        # The incumbent was not stored, but it is one of the configurations tried up to then.
        matches = torch.isclose(batch["incumbent_loss"][own, None], full[own], 1e-12, 0)
        if not matches.tril().any(-1).all():
            return False
    return True


def _read(file: Path) -> Batch | None:
    """Return the batch in the file, or None if that is missing or damaged."""
    if not file.exists():
        return None
    data = file.read_bytes()
    try:
        if zipfile.ZipFile(io.BytesIO(data)).testzip():  # Torch does not check the checksums.
            return None
        batch = torch.load(io.BytesIO(data), weights_only=True)
    except Exception:  # Damaged bytes can raise anything.
        return None
    return batch if isinstance(batch, dict) and COLUMNS.issubset(batch) else None


def _hash_in(file: Path) -> str | None:
    """Return the hash that the file holds, or None if that is missing or damaged."""
    text = file.read_text("ascii", errors="replace") if file.exists() else ""
    return text if re.fullmatch("[0-9a-f]{32}", text) else None


def _write(file: Path, data: bytes) -> None:
    (part := file.with_suffix(".part")).write_bytes(data)
    part.replace(file)  # An interruption then leaves the whole file, or none.
