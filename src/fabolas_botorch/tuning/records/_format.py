"""What a store's tables hold. docs/parallel.md describes the format."""

import dataclasses
import json
import math
import sqlite3
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fabolas_botorch.tuning.records._history import Record
from fabolas_botorch.tuning.space._description import Description

APPLICATION_ID = 0x46424C53  # "FBLS"
FORMAT_VERSION = 3
TABLES = {
    "run": "space TEXT NOT NULL, settings TEXT NOT NULL, queue TEXT NOT NULL, writer TEXT NOT NULL",
    "trials": """
        id INTEGER PRIMARY KEY, numbers BLOB NOT NULL, fraction REAL NOT NULL,
        purpose TEXT NOT NULL, status TEXT NOT NULL, loss REAL, cost REAL, reason TEXT,
        elapsed REAL, incumbent INTEGER, incumbent_predicted_loss REAL, attempts INTEGER NOT NULL,
        running INTEGER NOT NULL, lone_crashes INTEGER NOT NULL, cold INTEGER NOT NULL,
        attrs TEXT NOT NULL, epochs INTEGER, resumes INTEGER, losses BLOB NOT NULL,
        ended INTEGER NOT NULL, total_cost REAL
    """,
}
COLUMNS = [field.name for field in dataclasses.fields(Record)]
# SQLite keeps NaN as NULL.
MAY_BE_NAN = "loss", "cost", "total_cost", "elapsed", "incumbent_predicted_loss"
DOUBLES = np.dtype("<f8")


class StorageError(RuntimeError):
    """The `storage` file cannot be used. It is left as it was."""


class Run(NamedTuple):
    """The one row of the table `run`, but for the writer's token."""

    space: Description
    settings: dict[str, Any]
    queue: list[Any]


def version_of(connection: sqlite3.Connection, name: object) -> int:
    """0 for an empty database."""
    application, version = (
        connection.execute(f"PRAGMA {pragma}").fetchone()[0]
        for pragma in ("application_id", "user_version")
    )
    if (
        application == version == 0
        and not connection.execute("SELECT 1 FROM sqlite_master").fetchone()
    ):
        return 0
    if application != APPLICATION_ID:
        raise StorageError(f"storage {name} is a database, but not a store of trials.")
    if version > FORMAT_VERSION:
        raise StorageError(
            f"storage {name} has the newer format version {version}, and this release "
            f"reads up to {FORMAT_VERSION}: upgrade fabolas-botorch."
        )
    return version


def create_tables(connection: sqlite3.Connection) -> None:
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    for table, columns in TABLES.items():
        connection.execute(f"DROP TABLE IF EXISTS {table}")
        connection.execute(f"CREATE TABLE {table} ({columns})")


def read_run(connection: sqlite3.Connection) -> Run:
    row = {"settings": "{}", "queue": "[]"} | dict(
        connection.execute("SELECT * FROM run").fetchone()
    )
    return Run(*(json.loads(row[name]) for name in Run._fields))


def write_run(connection: sqlite3.Connection, run: Run, writer: str) -> None:
    connection.execute("DELETE FROM run")
    connection.execute("INSERT INTO run VALUES (?, ?, ?, ?)", [*map(json.dumps, run), writer])


def read_trials(connection: sqlite3.Connection, names: Sequence[str], name: object) -> list[Record]:
    """In any format, with their numbers in the order of `names`."""
    records, order = [], np.argsort(_sorting(names))
    for fields in map(dict, connection.execute("SELECT * FROM trials ORDER BY id")):
        fields |= {column: math.nan for column in MAY_BE_NAN if fields.get(column) is None}
        if isinstance(fields["numbers"], str):  # format 1
            active = json.loads(fields["numbers"])
            numbers = [active.get(parameter, math.nan) for parameter in names]
        else:
            numbers = np.frombuffer(fields["numbers"], DOUBLES)[order].tolist()
        attrs = json.loads(fields.get("attrs", "{}"))
        losses = np.frombuffer(fields.get("losses", b""), DOUBLES).tolist()
        fields.update(numbers=tuple(numbers), attrs=attrs, losses=tuple(losses))
        records.append(Record(**fields))
    if records and records[-1].id != len(records) - 1:
        raise StorageError(f"storage {name} is damaged: some of its trials are missing.")
    return records


def write_trials(
    connection: sqlite3.Connection, names: Sequence[str], records: Iterable[Record]
) -> None:
    def row(record: Record) -> dict[str, Any]:
        numbers = np.array(record.numbers, DOUBLES)[order].tobytes()
        losses, attrs = np.array(record.losses, DOUBLES).tobytes(), json.dumps(record.attrs)
        return vars(record) | {"numbers": numbers, "losses": losses, "attrs": attrs}

    order, marks = _sorting(names), ", ".join(f":{column}" for column in COLUMNS)
    statement = f"INSERT OR REPLACE INTO trials ({', '.join(COLUMNS)}) VALUES ({marks})"
    connection.executemany(statement, map(row, records))


def _sorting(names: Sequence[str]) -> np.ndarray:
    """The file's numbers go by name, since ConfigSpace's own order may change."""
    return np.array(sorted(range(len(names)), key=names.__getitem__))
