"""Trials in a SQLite file, with one tuner and any number of readers. `_jobs` writes results too.

Each write has a connection of its own. Between writes the file is complete by itself, and holds no
lock that copying it or forking could disturb.
"""

import itertools
import json
import os
import secrets
import sqlite3
import warnings
import weakref
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from fabolas_botorch._fidelities import Fidelities
from fabolas_botorch._stored_sizes import changed_sizes, fidelities_in
from fabolas_botorch.records import _format, _locks
from fabolas_botorch.records._connection import (
    Location,
    end_write_ahead_log,
    path_of,
    reading,
    transaction,
)
from fabolas_botorch.records._format import FORMAT_VERSION, Header, StorageError
from fabolas_botorch.records._past_runs import PastRun
from fabolas_botorch.records._record import Record, check_limited
from fabolas_botorch.records._stand_ins import restore_aliases
from fabolas_botorch.space._description import describe, difference, rebuild, unconfirmed
from fabolas_botorch.space._space import Space

# A notebook cell that runs again takes its file over from the old tuner.
_open_here: "weakref.WeakValueDictionary[tuple[int, Path], Store]" = weakref.WeakValueDictionary()


class Store:
    """The writer. It locks a file beside the store, which the system frees if the process dies.

    In case that lock is lost, each write also checks that the store still holds this one's token.
    The stored run keeps its earlier runs and its settings, unless new ones are given.
    """

    def __init__(
        self,
        location: Location,
        space: Space,
        settings: dict[str, Any],
        earlier: list[PastRun] | None,
    ) -> None:
        self.path, self.header = path_of(location), Header(describe(space), settings, [])
        self.records: list[Record] = []
        self.earlier = earlier or []
        self._names = [p.name for p in space.parameters]
        self._token, self._process = secrets.token_hex(), os.getpid()
        self._closed_because: str | None = None
        if other := _open_here.get((self._process, self.path)):
            self._check(other.header)
            other.close("a newer Tuner in this process has taken it over")
        self._unlock = weakref.finalize(self, _locks.unlock, *_locks.lock(self.path), self._process)
        try:
            self._open(keep_earlier=earlier is None)
        except BaseException:
            self._unlock()
            raise
        _open_here[self._process, self.path] = self

    def save(
        self, records: Sequence[Record], queue: list[Any] | None = None, answer: Any = None
    ) -> None:
        """Write the records, and any queue and answer: all of it, or after an error, none."""
        if self._closed_because:
            raise StorageError(f"storage {self.path} is closed: {self._closed_because}.")
        if os.getpid() != self._process:
            raise StorageError(f"storage {self.path} belongs to the process that forked this one.")
        with transaction(self.path) as connection:
            if connection.execute("SELECT writer FROM run").fetchone()[0] != self._token:
                raise StorageError(f"storage {self.path} was replaced, or taken over by another.")
            _format.check_not_told_elsewhere(connection, records, self.path)
            _format.write_trials(connection, self._names, records)
            if queue is not None:
                connection.execute("UPDATE run SET queue = ?", [json.dumps(queue)])
            if answer is not None:
                settings = json.dumps(self.header.settings | {"answer": answer})
                connection.execute("UPDATE run SET settings = ?", [settings])

    def changed_by_jobs(self, pending: Sequence[Record]) -> list[Record]:
        """Return those of these unfinished trials that a job has told or put back, as stored."""
        if not pending or self._closed_because or os.getpid() != self._process:
            return []
        with reading(self.path) as connection:
            untold = connection.execute("SELECT id, asked_at FROM trials WHERE told_with IS NULL")
            same = set(map(tuple, untold))
            ids = {r.id for r in pending if (r.id, r.asked_at) not in same}
            stored = _format.read_trials(connection, self._names, self.path) if ids else []
        return [record for record in stored if record.id in ids]

    def close(self, because: str = "the tuner was closed") -> None:
        if self._closed_because or os.getpid() != self._process:
            return
        self._closed_because = because
        _open_here.pop((self._process, self.path), None)
        self._unlock()

    def _open(self, keep_earlier: bool) -> None:
        if self.path.is_file() and self.path.stat().st_size == 1:  # SQLite would overwrite it.
            raise StorageError(f"storage {self.path} is not a store of trials.")
        with transaction(self.path, "rwc") as connection:
            if version := _format.version_of(connection, self.path):
                self._check(stored := _format.read_run(connection))
                given, kept = (run.settings.get("limits", {}) for run in (self.header, stored))
                new_limits = given.keys() - kept.keys()
                settings = stored.settings | self.header.settings
                self.header = Header(self.header.space, settings, stored.queue)
                if keep_earlier:
                    self.earlier = _read_earlier(connection, self._names, stored, self.path)
                self.records = _format.read_trials(connection, self._names, self.path)
                check_limited(new_limits, self.records)
            if version < FORMAT_VERSION:
                _format.create_tables(connection)
                _format.write_trials(connection, self._names, self.records)
            if version < FORMAT_VERSION or not keep_earlier:
                described = _write_earlier(connection, self._names, self.earlier)
                self.header.settings["earlier"] = described
            _format.write_run(connection, self.header, self._token)
        end_write_ahead_log(self.path)

    def _check(self, stored: Header) -> None:
        """Refuse a file whose trials would mean something else in this run."""
        if where := difference(self.header.space, stored.space):
            raise StorageError(
                f"storage {self.path} belongs to another space, which differs in {where}. "
                "Use a new file, and give this one as `earlier`, or `add` its trials."
            )
        if (was := stored.settings.get("direction", "minimize")) != self.header.settings[
            "direction"
        ]:
            raise StorageError(f"storage {self.path} belongs to a run whose direction is {was}.")
        then, now = (run.settings.get("max_epochs") for run in (stored, self.header))
        if then != now and not (then and now and now > then):
            raise StorageError(
                f"storage {self.path} belongs to a run with max_epochs={then}, not {now}. "
                "A number of epochs can be raised, but not lowered, added or left out."
            )
        if cause := changed_sizes(stored.settings, self.header.settings):
            raise StorageError(f"storage {self.path} belongs to a run {cause}")
        if names := unconfirmed(self.header.space, stored.space):
            warnings.warn(
                f"Some choices of {names} print alike, so storage cannot check that they are in "
                "the order that it was written with. Names as choices would be safe.",
                stacklevel=2,
            )


class Stored(NamedTuple):
    """All that a store holds at one moment."""

    space: Space
    settings: dict[str, Any]
    records: list[Record]
    earlier: list[PastRun]


def read_store(location: Location) -> Stored:
    """Read the file, without writing."""
    path = path_of(location)
    with reading(path) as connection:
        if not _format.version_of(connection, path):
            raise StorageError(f"storage {path} is empty.")
        run = _format.read_run(connection)
        space = rebuild(run.space, fidelities_in(run.settings))
        names = [p.name for p in space.parameters]
        records = _format.read_trials(connection, names, path)
        if "min_fraction" not in run.settings and records:  # Format 1 did not keep it.
            space.fidelities = Fidelities.of_rows(min(record.fraction for record in records))
        restore_aliases(space, records, run.settings.get("answer") or {})
        return Stored(space, run.settings, records, _read_earlier(connection, names, run, path))


def _read_earlier(
    connection: sqlite3.Connection, names: Sequence[str], run: Header, name: object
) -> list[PastRun]:
    """Return the earlier runs. Their trials follow one another, and the settings count them."""
    if not (described := run.settings.get("earlier")):
        return []
    records = iter(_format.read_trials(connection, names, name, "earlier_trials"))
    runs = []
    for each in described:
        own = enumerate(itertools.islice(records, each["trials"]))
        kept = [replace(record, id=id) for id, record in own]
        if len(kept) < each["trials"]:
            raise StorageError(f"storage {name} is damaged: some earlier trials are missing.")
        runs.append(PastRun(each["name"], each["fraction"], kept))
    return runs


def _write_earlier(
    connection: sqlite3.Connection, names: Sequence[str], runs: Sequence[PastRun]
) -> list[dict[str, Any]]:
    """Replace the earlier runs' trials, and return what the settings must say of those runs."""
    connection.execute("DELETE FROM earlier_trials")
    records = enumerate(record for run in runs for record in run.records)
    renumbered = (replace(record, id=id) for id, record in records)
    _format.write_trials(connection, names, renumbered, "earlier_trials")
    return [{"name": r.name, "fraction": r.fraction, "trials": len(r.records)} for r in runs]
