"""The trials of a run: as records, and as tensors."""

import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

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
    """A request to train `config` on a `fraction` of the training data.

    Attributes:
        epochs: With `max_epochs`, the epoch to train up to.
        resumes: None, or the earlier trial whose training this one carries on.
    """

    id: int
    config: Config
    fraction: float
    epochs: int | None = None
    resumes: "Trial | None" = None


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
    epochs: int | None = None  # to train up to; once it is told, the last that gave a loss
    resumes: int | None = None  # the id of the trial whose training it carries on
    losses: tuple[float, ...] = ()  # from the first epoch on, NaN where one was not scored
    ended: bool = False  # whether the training stopped short, and cannot go on
    total_cost: float = math.nan  # with those of the trials that it carries on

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


class _Line(NamedTuple):
    """What `History` holds of a record as numbers."""

    fraction: float
    length: float
    loss: float
    cost: float
    total_cost: float
    pending: bool
    cold: bool
    can_go_on: bool
    resumes: int


class History:
    """`records`, and their columns as tensors. Both are indexed by trial id."""

    def __init__(self, space: Space, direction: Direction = "minimize") -> None:
        self.space, self.direction = space, direction
        self.sign = 1.0 if direction == "minimize" else -1.0
        self.records: list[Record] = []
        self.rows = space.tensor([]).view(0, len(space.parameters))
        self._table = space.tensor([]).view(0, len(_Line._fields))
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
            table = torch.cat([table, table.new_empty(len(new), table.shape[1])])
        for record in records:
            merged[record.id] = record
        table[[record.id for record in records]] = self.space.tensor([*map(self._line, records)])
        # Nothing is changed in place, so a shallow copy is a snapshot.
        self.records, self.rows, self.keys, self._table = merged, rows, keys, table
        if self.space.max_epochs:  # a longer trial may not have scored the best epoch again
            lowest = _lowest_by_key(self._curves, self.loss.nan_to_num(math.inf), self._curves)
            self.loss.copy_(lowest.where(self.is_longest & self.done, self.loss))

    @property
    def fraction(self) -> Tensor:
        return self._column("fraction")

    @property
    def length(self) -> Tensor:
        """1 for a training that has ended, since more epochs would give and cost the same."""
        return self._column("length")

    @property
    def share(self) -> Tensor:
        """Of a full run."""
        return self.fraction * self.length

    @property
    def loss(self) -> Tensor:
        """Lower is better, whatever the direction. Of a curve, it is the lowest so far."""
        return self._column("loss")

    @property
    def ceiling(self) -> Tensor:
        """Of a full run's loss: the epochs still to come cannot undo the best so far."""
        return self.loss.where(self.done & (self.fraction == 1) & (self.length < 1), torch.inf)

    @property
    def cost(self) -> Tensor:
        return self._column("cost")

    @property
    def total_cost(self) -> Tensor:
        return self._column("total_cost")

    @property
    def done(self) -> Tensor:
        """With a loss, if only of the epochs before a failure."""
        return ~self.loss.isnan()

    @property
    def failed(self) -> Tensor:
        return ~(self.done | self.pending)

    @property
    def cold(self) -> Tensor:
        return self._column("cold") > 0

    @property
    def pending(self) -> Tensor:
        return self._column("pending") > 0

    @property
    def resumable(self) -> Tensor:
        """The trainings that have epochs left, and that no trial has carried on."""
        ids = torch.arange(len(self), device=self.space.device)
        return (self._column("can_go_on") > 0) & ~torch.isin(ids, self._column("resumes"))

    @property
    def is_longest(self) -> Tensor:
        """Whether no result of the same configuration and fraction has more epochs."""
        return self.length >= _highest_by_key(self._curves, self.length * self.done, self._curves)

    def curve(self, id: int) -> np.ndarray:
        """As `loss` for each epoch, from all trials of its configuration and fraction, or NaN."""
        same = (self._curves == self._curves[id]).nonzero()[:, 0].tolist()
        losses = np.full(max(len(self.records[other].losses) for other in same), np.nan)
        for other in same:
            own = self.sign * np.array(self.records[other].losses)
            losses[: len(own)] = np.fmin(losses[: len(own)], own)
        return losses

    def highest(self, rows: Tensor, values: Tensor) -> Tensor:
        """For each row, the highest of the `values` (`n` or `n x k`) of its trials, or 0."""
        return _highest_by_key(self.keys, values, self.space.keys(rows))

    def lowest(self, rows: Tensor, values: Tensor) -> Tensor:
        """Likewise the lowest, or infinity."""
        return _lowest_by_key(self.keys, values, self.space.keys(rows))

    def largest_tried(self, rows: Tensor, among: Tensor | None = None) -> Tensor:
        """The largest fraction at which each row was tried, or 0. `among` masks the trials."""
        return self.highest(rows, self.fraction if among is None else self.fraction * among)

    def is_new(self, rows: Tensor, sizes: Tensor) -> Tensor:
        """Whether no trial of a row had as many rows and as many epochs: `rows x sizes`."""
        covers = (self.fraction[:, None] >= sizes[:, 0]) & (self.length[:, None] >= sizes[:, 1])
        return self.highest(rows, covers.double()) == 0

    def measured(self, rows: Tensor) -> Tensor:
        """The mean loss of each row's full runs, or NaN."""
        full = self.done & (self.share == 1)
        same = self.space.keys(rows)[:, None] == self.keys[full]
        return self.loss[full].where(same, torch.nan).nanmean(1)

    def points(self, ids: Tensor) -> Tensor:
        """What the models see of these trials."""
        return self.space.points(self.rows[ids], self.fraction[ids], self.length[ids])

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
        chain, trial = [self.records[id]], None
        while (earlier := chain[-1].resumes) is not None:
            chain.append(self.records[earlier])
        config = self.space.config(chain[0].numbers)
        for record in reversed(chain):
            trial = Trial(record.id, dict(config), record.fraction, record.epochs, trial)
        assert trial is not None
        return trial

    @property
    def _curves(self) -> Tensor:
        """Equal for the trials of one configuration and fraction."""
        return self.keys + self.fraction.contiguous().view(torch.int64)

    def _column(self, name: str) -> Tensor:
        return self._table[:, _Line._fields.index(name)]

    def _line(self, r: Record) -> _Line:
        length = 1.0 if r.ended else self.space.length(r.epochs)
        scored = (self.sign * loss for loss in r.losses if not math.isnan(loss))
        return _Line(
            r.fraction,
            length,
            min(scored, default=self.sign * r.loss),
            r.cost,
            r.cost if r.epochs is None else r.total_cost,
            r.status == "pending",
            r.cold,
            r.status == "done" and length < 1 and r.purpose != "added",
            -1 if r.resumes is None else r.resumes,
        )


def _lowest_by_key(keys: Tensor, values: Tensor, wanted: Tensor) -> Tensor:
    return -_highest_by_key(keys, -values, wanted, -math.inf)


def _highest_by_key(keys: Tensor, values: Tensor, wanted: Tensor, least: float = 0.0) -> Tensor:
    distinct, group = torch.cat([keys, wanted]).unique(return_inverse=True)
    index = group[: len(keys)].view(-1, *[1] * (values.ndim - 1)).expand_as(values)
    highest = values.new_full((len(distinct), *values.shape[1:]), least)
    return highest.scatter_reduce_(0, index, values, "amax")[group[len(keys) :]]
