"""The trials of a run: as records, and as tensors."""

import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from fabolas_botorch.tuning.space._space import Config, Space

MAX_TRIALS = 50_000

Direction = Literal["minimize", "maximize"]
Status = Literal["done", "failed", "pending"]
# No strategy gives "exploit", but stored runs hold it.
Purpose = Literal["design", "enqueued", "explore", "exploit", "confirm", "retry", "random", "added"]


@dataclass(frozen=True)
class Trial:
    """A request to train `config` on a `fraction` of the training data."""

    id: int
    config: Config
    fraction: float


@dataclass(frozen=True)
class Record:
    """All that is kept of a trial. The store has a column for each field."""

    id: int
    numbers: tuple[float, ...]  # one for each parameter, NaN if inactive
    fraction: float
    purpose: Purpose
    status: Status = "pending"
    loss: float = math.nan
    cost: float = math.nan
    reason: str | None = None
    elapsed: float = math.nan  # the budget spent when it was told
    incumbent: int | None = None  # the best trial's id just after that
    incumbent_predicted_loss: float = math.nan
    attempts: int = 0  # times handed out, but for those that an orderly close cut short
    running: bool = False  # in the process that has the store, or had it when it crashed
    lone_crashes: int = 0  # at which no other trial was running
    cold: bool = False  # one of a process's first, whose cost may include a one-off start-up
    attrs: Mapping[str, Any] = field(default_factory=dict)

    def told(self, loss: float, cost: float, reason: Any = None, attrs: Any = None) -> Self:
        status: Status = "done"
        if not math.isfinite(loss):
            reason = f"the loss was {loss}" if reason is None else reason
            status, loss = "failed", math.nan
        notes: dict[str, Any] = {"reason": as_reason(reason), "attrs": as_attrs(attrs)}
        return replace(self, status=status, loss=loss, cost=cost, running=False, **notes)


def as_reason(reason: Any) -> str | None:
    """A lone surrogate, as from an odd file name, cannot be stored or printed."""
    return None if reason is None else str(reason).encode(errors="backslashreplace").decode()


def as_attrs(attrs: Any, otherwise: Callable[[Any], str] | None = None) -> dict[str, Any]:
    """As they come back from the store."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.generic | np.ndarray | Tensor):
            return value.tolist()
        if convert := os.fspath if isinstance(value, os.PathLike) else otherwise:
            return convert(value)
        raise TypeError(f"attrs must be values that JSON can hold, not {type(value)}.")

    if attrs is not None and not isinstance(attrs, Mapping):
        raise TypeError(f"attrs must be a dict, not {type(attrs)}.")
    return json.loads(json.dumps(dict(attrs), default=plain)) if attrs else {}


class History:
    """`records`, and their columns as tensors. Both are indexed by trial id."""

    def __init__(self, space: Space, direction: Direction = "minimize") -> None:
        self.space, self.direction = space, direction
        self.sign = 1.0 if direction == "minimize" else -1.0
        self.records: list[Record] = []
        self.rows = space.tensor([]).view(0, len(space.parameters))
        self._table = space.tensor([]).view(0, 6)
        self.keys = space.keys(self.rows)

    def __len__(self) -> int:
        return len(self.records)

    @property
    def quantity(self) -> str:
        """What a reader would call the values that are told."""
        return "loss" if self.sign > 0 else "score"

    def put(self, records: Sequence[Record]) -> None:
        """Replace the records that are known, and append the others."""
        if not records:
            return
        new = [record for record in records if record.id >= len(self)]
        rows, keys, table, merged = self.rows, self.keys, self._table.clone(), self.records + new
        if new:
            new_rows = self.space.rows(self.space.tensor(np.array([r.numbers for r in new])))
            rows, keys = torch.cat([rows, new_rows]), torch.cat([keys, self.space.keys(new_rows)])
            table = torch.cat([table, table.new_empty(len(new), 6)])
        for record in records:
            merged[record.id] = record
        table[[record.id for record in records]] = self.space.tensor(
            [
                (r.fraction, r.loss, r.cost, r.status == "done", r.status == "failed", r.cold)
                for r in records
            ]
        )
        # Nothing is changed in place, so a shallow copy is a snapshot.
        self.records, self.rows, self.keys, self._table = merged, rows, keys, table

    @property
    def fraction(self) -> Tensor:
        return self._table[:, 0]

    @property
    def loss(self) -> Tensor:
        """Lower is better, whatever the direction: `sign` times what was told."""
        return self.sign * self._table[:, 1]

    @property
    def cost(self) -> Tensor:
        return self._table[:, 2]

    @property
    def done(self) -> Tensor:
        return self._table[:, 3] > 0

    @property
    def failed(self) -> Tensor:
        return self._table[:, 4] > 0

    @property
    def cold(self) -> Tensor:
        return self._table[:, 5] > 0

    @property
    def pending(self) -> Tensor:
        return ~(self.done | self.failed)

    def largest_tried(self, rows: Tensor, among: Tensor | None = None) -> Tensor:
        """The largest fraction at which each row was tried, or 0. `among` masks the trials."""
        fraction = self.fraction if among is None else self.fraction * among
        distinct, group = torch.cat([self.keys, self.space.keys(rows)]).unique(return_inverse=True)
        largest = fraction.new_zeros(len(distinct))
        return largest.scatter_reduce_(0, group[: len(self)], fraction, "amax")[group[len(self) :]]

    def points(self, ids: Tensor) -> Tensor:
        """What the models see of these trials."""
        return self.space.points(self.rows[ids], self.fraction[ids])

    def numbers_of(self, row: Tensor) -> tuple[float, ...]:
        """A configuration that is run again keeps its exact values."""
        same = (self.keys == self.space.keys(row[None])).nonzero()[:, 0].tolist()
        return self.records[same[0]].numbers if same else tuple(self.space.numbers(row).tolist())

    def open_record(self, trial: Trial) -> Record:
        if not isinstance(trial, Trial):
            raise TypeError(f"trial must be a Trial from ask(), not {type(trial)}.")
        if not 0 <= trial.id < len(self) or self.records[trial.id].fraction != trial.fraction:
            raise ValueError(f"trial {trial.id} was not handed out by this tuner.")
        if self.records[trial.id].status != "pending":
            raise ValueError(f"trial {trial.id} was already told.")
        return self.records[trial.id]

    def trial(self, id: int) -> Trial:
        record = self.records[id]
        return Trial(id, self.space.config(record.numbers), record.fraction)
