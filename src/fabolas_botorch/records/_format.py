"""What a store's tables hold. The docstring of `load` describes the format."""

import dataclasses
import json
import math
import sqlite3
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fabolas_botorch.records._record import Record

if TYPE_CHECKING:  # It imports torch.
    from fabolas_botorch.space._description import Description

APPLICATION_ID = 0x46424C53  # "FBLS" in ASCII; it marks a SQLite file as a store
FORMAT_VERSION = 6  # of the files that this release writes; it reads all earlier ones
TABLES = {
    "run": "space TEXT NOT NULL, settings TEXT NOT NULL, queue TEXT NOT NULL, writer TEXT NOT NULL",
    "trials": """
        id INTEGER PRIMARY KEY, numbers BLOB NOT NULL, fraction REAL NOT NULL,
        purpose TEXT NOT NULL, status TEXT NOT NULL, loss REAL, cost REAL, reason TEXT,
        elapsed REAL, incumbent INTEGER, incumbent_predicted_loss REAL, attempts INTEGER NOT NULL,
        running INTEGER NOT NULL, lone_crashes INTEGER NOT NULL, cold INTEGER NOT NULL,
        attrs TEXT NOT NULL, epochs INTEGER, resumes INTEGER, losses BLOB NOT NULL,
        ended INTEGER NOT NULL, total_cost REAL, by_epoch TEXT NOT NULL,
        timed_out INTEGER NOT NULL, scales TEXT NOT NULL, asked_at REAL, told_with TEXT
    """,
}
TABLES["earlier_trials"] = TABLES["trials"]
JSON_COLUMNS = "attrs", "by_epoch", "scales"


class StorageError(RuntimeError):
    """Raised when the `storage` file cannot be used. The file is left as it was.

    The causes are:

    - Another process holds the file, or this one is a fork of the one that does.
    - It is not a store, or has a newer format.
    - It belongs to another space or direction, or to a run with other epochs. Use a new file, and
      give the old one as `earlier`.
    - The disk is full. Make room, and repeat the `tell`.

    Example:
        >>> from fabolas_botorch import StorageError, load
        >>> try:
        ...     load("no-such-run.db")
        ... except StorageError as error:
        ...     print("cannot be opened" in str(error))
        True
    """


class ToldElsewhere(StorageError):
    """A write was refused, since `fabolas-botorch tell` has just given that trial a result."""


class Header(NamedTuple):
    """The one row of the table `run`, but for the writer's token."""

    space: "Description"
    settings: dict[str, Any]
    queue: list[Any]


def version_of(connection: sqlite3.Connection, name: object) -> int:
    """Return the file's format version, or 0 for an empty database."""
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


def upgrade(connection: sqlite3.Connection, names: Sequence[str], name: object) -> None:
    """Write a file of an earlier format again in today's, with all that it holds."""
    run = read_run(connection)
    tables = ["trials", "earlier_trials"] if run.settings.get("earlier") else ["trials"]
    kept = {table: read_trials(connection, names, name, table) for table in tables}
    create_tables(connection)
    write_run(connection, run, writer="")
    for table, records in kept.items():
        write_trials(connection, names, records, table)


def read_run(connection: sqlite3.Connection) -> Header:
    row = {"settings": "{}", "queue": "[]"} | dict(
        connection.execute("SELECT * FROM run").fetchone()
    )
    return Header(*(json.loads(row[name]) for name in Header._fields))


def write_run(connection: sqlite3.Connection, run: Header, writer: str) -> None:
    connection.execute("DELETE FROM run")
    connection.execute("INSERT INTO run VALUES (?, ?, ?, ?)", [*map(json.dumps, run), writer])


def read_trials(
    connection: sqlite3.Connection, names: Sequence[str], name: object, table: str = "trials"
) -> list[Record]:
    """Return the records from a file of any format, with their numbers in the order of `names`."""
    records, order = [], np.argsort(_sorting(names))
    for fields in map(dict, connection.execute(f"SELECT * FROM {table} ORDER BY id")):
        # SQLite keeps NaN as NULL.
        floats = (field.name for field in dataclasses.fields(Record) if field.type is float)
        fields |= {column: math.nan for column in floats if fields.get(column) is None}
        if isinstance(fields["numbers"], str):  # Format 1 kept them as JSON.
            active = json.loads(fields["numbers"])
            numbers = [active.get(parameter, math.nan) for parameter in names]
        else:
            numbers = np.frombuffer(fields["numbers"], "<f8")[order].tolist()
        fields |= {column: json.loads(fields.get(column, "{}")) for column in JSON_COLUMNS}
        losses = np.frombuffer(fields.get("losses", b""), "<f8").tolist()
        fields.update(numbers=tuple(numbers), losses=tuple(losses))
        records.append(Record(**fields))
    if records and records[-1].id != len(records) - 1:
        raise StorageError(f"storage {name} is damaged: some of its trials are missing.")
    return records


def write_trials(
    connection: sqlite3.Connection,
    names: Sequence[str],
    records: Iterable[Record],
    table: str = "trials",
) -> None:
    def row(record: Record) -> dict[str, Any]:
        numbers = np.array(record.numbers, "<f8")[order].tobytes()
        losses = np.array(record.losses, "<f8").tobytes()
        texts = {column: json.dumps(getattr(record, column)) for column in JSON_COLUMNS}
        return vars(record) | {"numbers": numbers, "losses": losses} | texts

    order, columns = _sorting(names), [field.name for field in dataclasses.fields(Record)]
    statement = f"REPLACE INTO {table} ({', '.join(columns)}) VALUES (:{', :'.join(columns)})"
    connection.executemany(statement, map(row, records))


def check_not_told_elsewhere(
    connection: sqlite3.Connection, records: Iterable[Record], name: object
) -> None:
    """Refuse records that would replace a result which a job has told since they were read."""
    for record in records:
        row = connection.execute(
            "SELECT told_with FROM trials WHERE id = ?", [record.id]
        ).fetchone()
        if row and row[0] != record.told_with:
            raise ToldElsewhere(f"storage {name} has just been told trial {record.id} by a job.")


def _sorting(names: Sequence[str]) -> np.ndarray:
    """Return the order of the file's numbers. It is by name, since ConfigSpace's may change."""
    return np.array(sorted(range(len(names)), key=names.__getitem__))
