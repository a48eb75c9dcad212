"""The trials of a run: as records, and as tensors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from fabolas_botorch.tuning.space._space import Config, Space

MAX_TRIALS = 50_000

Status = Literal["done", "failed", "pending"]
# No strategy gives "exploit", but stored runs hold it.
Purpose = Literal["design", "explore", "exploit", "confirm", "retry", "random", "added"]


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
    attempts: int = 0  # times handed out since the store was last closed cleanly


class History:
    """`records`, and their columns as tensors. Both are indexed by trial id."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.records: list[Record] = []
        self.rows = space.tensor([]).view(0, len(space.parameters))
        self._table = space.tensor([]).view(0, 5)
        self.keys = space.keys(self.rows)

    def __len__(self) -> int:
        return len(self.records)

    def put(self, records: Sequence[Record]) -> None:
        """Replace the records that are known, and append the others."""
        if not records:
            return
        new = [record for record in records if record.id >= len(self)]
        rows, keys, table, merged = self.rows, self.keys, self._table.clone(), self.records + new
        if new:
            new_rows = self.space.rows(self.space.tensor([record.numbers for record in new]))
            rows, keys = torch.cat([rows, new_rows]), torch.cat([keys, self.space.keys(new_rows)])
            table = torch.cat([table, table.new_empty(len(new), 5)])
        for record in records:
            merged[record.id] = record
        table[[record.id for record in records]] = self.space.tensor(
            [
                (r.fraction, r.loss, r.cost, r.status == "done", r.status == "failed")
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
        return self._table[:, 1]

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

    def trial(self, id: int) -> Trial:
        record = self.records[id]
        return Trial(id, self.space.config(record.numbers), record.fraction)
