"""Trials in a SQLite file. docs/parallel.md describes the format."""

import contextlib
import dataclasses
import json
import math
import os
import re
import sqlite3
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fabolas_botorch.tuning.records._history import Record
from fabolas_botorch.tuning.space._parameter import plain
from fabolas_botorch.tuning.space._space import Space

APPLICATION_ID = 0x46424C53  # "FBLS"
FORMAT_VERSION = 1
TRIALS = """CREATE TABLE trials (
    id INTEGER PRIMARY KEY, numbers TEXT NOT NULL, fraction REAL NOT NULL, purpose TEXT NOT NULL,
    status TEXT NOT NULL, loss REAL, cost REAL, reason TEXT, elapsed REAL, incumbent INTEGER,
    incumbent_predicted_loss REAL, attempts INTEGER NOT NULL
)"""
COLUMNS = [field.name for field in dataclasses.fields(Record)]
MAY_BE_NAN = ("loss", "cost", "elapsed", "incumbent_predicted_loss")  # SQLite keeps NaN as NULL

# By device and inode. A notebook cell that runs again takes its file over from the old tuner.
_open_here: "weakref.WeakValueDictionary[tuple[int, int], Store]" = weakref.WeakValueDictionary()


class StorageError(RuntimeError):
    """The `storage` file cannot be used. It is left as it was."""


class Store:
    """Holds the file's lock from opening to closing; the system frees it if the process dies."""

    def __init__(self, path: str | os.PathLike[str], space: Space) -> None:
        self.path, self.description = Path(path), _describe(space)
        self._closed_because: str | None = None
        if self.path.exists() and (earlier := _open_here.get(self._identity())):
            self._check_space(earlier.description)
            earlier.close("a newer Tuner in this process has taken it over")
        if self.path.is_file() and self.path.stat().st_size == 1:  # SQLite would overwrite it
            raise StorageError(f"storage {self.path} is not a store of trials.")
        with self._explained():
            self._connection = sqlite3.connect(
                self.path.absolute(), timeout=1, isolation_level=None, check_same_thread=False
            )
            try:
                self._connection.execute("PRAGMA locking_mode = EXCLUSIVE")
                self._connection.execute("PRAGMA synchronous = FULL")
                with self._transaction():
                    self._create_or_check()
                    self.records = self._read()
            except BaseException:
                self._connection.close()
                raise
        _open_here[self._identity()] = self
        # A connection is part of a cycle, so it would keep the lock until the next collection.
        weakref.finalize(self, self._connection.close)

    def save(self, records: Sequence[Record]) -> None:
        """All of them are on the disk when this returns, or none is."""
        if self._closed_because:
            raise StorageError(f"storage {self.path} is closed: {self._closed_because}.")
        names, marks = ", ".join(COLUMNS), ", ".join(f":{name}" for name in COLUMNS)
        with self._explained(), self._transaction():
            statement = f"INSERT OR REPLACE INTO trials ({names}) VALUES ({marks})"
            self._connection.executemany(statement, map(self._to_row, records))

    def close(self, because: str = "the tuner was closed") -> None:
        if self._closed_because:
            return
        self._closed_because = because
        for identity in [key for key, store in _open_here.items() if store is self]:
            del _open_here[identity]
        with contextlib.suppress(sqlite3.Error):  # a full disk must not keep the file locked
            self._connection.execute("UPDATE trials SET attempts = 0 WHERE status = 'pending'")
        self._connection.close()

    def _create_or_check(self) -> None:
        execute = self._connection.execute
        application, version = (
            execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")
        )
        if application == version == 0 and not execute("SELECT 1 FROM sqlite_master").fetchone():
            execute(f"PRAGMA application_id = {APPLICATION_ID}")
            execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            execute(TRIALS)
            execute("CREATE TABLE run (space TEXT NOT NULL)")
            execute("INSERT INTO run VALUES (?)", [json.dumps(self.description)])
        elif application != APPLICATION_ID:
            raise StorageError(f"storage {self.path} is a database, but not a store of trials.")
        elif version > FORMAT_VERSION:
            raise StorageError(
                f"storage {self.path} has the newer format version {version}, and this release "
                f"reads up to {FORMAT_VERSION}: upgrade fabolas-botorch."
            )
        else:
            self._check_space(json.loads(execute("SELECT space FROM run").fetchone()[0]))

    def _check_space(self, stored: dict[str, Any]) -> None:
        ours, theirs = self.description["parameters"], stored["parameters"]
        differing = sorted(name for name in ours | theirs if ours.get(name) != theirs.get(name))
        if differing or stored["rules"] != self.description["rules"]:
            where = ", ".join(differing) or "its conditions or forbidden clauses"
            raise StorageError(
                f"storage {self.path} belongs to another space, which differs in {where}. "
                "Use a new file, and bring the earlier results in with `add`."
            )

    def _read(self) -> list[Record]:
        records, names = [], self.description["parameters"]
        for row in self._connection.execute(f"SELECT {', '.join(COLUMNS)} FROM trials ORDER BY id"):
            fields = dict(zip(COLUMNS, row, strict=True))
            fields |= {name: math.nan for name in MAY_BE_NAN if fields[name] is None}
            numbers = json.loads(fields["numbers"])
            fields["numbers"] = tuple(numbers.get(name, math.nan) for name in names)
            records.append(Record(**fields))
        if records and records[-1].id != len(records) - 1:
            raise StorageError(f"storage {self.path} is damaged: some of its trials are missing.")
        return records

    def _to_row(self, record: Record) -> dict[str, Any]:
        pairs = zip(self.description["parameters"], record.numbers, strict=True)
        active = {name: number for name, number in pairs if not math.isnan(number)}
        return vars(record) | {"numbers": json.dumps(active)}

    def _identity(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_dev, status.st_ino

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._connection:  # commits, or rolls back
            self._connection.execute("BEGIN EXCLUSIVE")
            yield

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            cause = {
                sqlite3.SQLITE_BUSY: "is locked: another process is using it",
                sqlite3.SQLITE_NOTADB: "is not a store of trials",
                sqlite3.SQLITE_FULL: "cannot be written: the disk is full",
                sqlite3.SQLITE_CANTOPEN: "cannot be opened: check that its folder exists",
            }.get(getattr(error, "sqlite_errorcode", 0), "cannot be read or written")
            raise StorageError(f"storage {self.path} {cause} ({error}).") from error


def _describe(space: Space) -> dict[str, Any]:
    """What must match for stored trials to mean the same. ConfigSpace's own JSON may change."""

    def text(value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(text, value))}]"
        return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(plain(value)))

    def rule(r: Any) -> str:
        if hasattr(r, "components"):
            return f"{type(r).__name__}({', '.join(sorted(map(rule, r.components)))})"
        roles = ("child", "parent", "hyperparameter", "left", "right")
        names = [getattr(r, role).name for role in roles if hasattr(r, role)]
        values = r.values if hasattr(r, "values") else [getattr(r, "value", None)]
        return f"{type(r).__name__}({text(names)}, {sorted(map(text, values))})"

    return {
        "parameters": {
            p.name: [p.lower, p.upper, p.log, p.whole, p.ordered, p.choices and text(p.choices)]
            for p in space.parameters
        },
        "rules": sorted(map(rule, [*space.source.conditions, *space.source.forbidden_clauses])),
    }
