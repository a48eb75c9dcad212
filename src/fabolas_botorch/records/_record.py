"""One trial, as it is kept."""

import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from fabolas_botorch._trial import as_attrs, printable

Status = Literal["done", "failed", "pending", "outdated"]
FOLD_LOSSES = "fold_losses"  # the attribute that may hold a trial's loss on each fold; documented


@dataclass(frozen=True)
class Record:
    """All that is kept of a trial. The store has a column for each field.

    Attributes:
        numbers: The configuration, in the form that `space` describes.
        purpose: The rule that chose the trial; docs/method.md lists them. Old stores
            may also hold "exploit".
        status: It is "outdated" for an added trial that the run's own results have overruled.
        elapsed: The budget that had been spent when the trial was told.
        incumbent: The id of the best trial just after that.
        attempts: How often the trial was handed out, not counting any time before a tidy close.
        running: Whether it is running in the process that has the store, or was when that crashed.
        lone_crashes: The number of crashes at which it was the only running trial.
        cold: Whether it was among a process's first, whose cost may include a one-off start-up.
        epochs: The epoch to train up to. Once the trial is told, it is the last that gave a loss.
        resumes: The id of the trial whose training this one continues.
        losses: The loss after each epoch from the first, with NaN where one was not scored.
        ended: Whether the training stopped short, and so cannot be continued.
        total_cost: The cost, plus that of the trials that it continues.
        by_epoch: For the other numbers that were told epoch by epoch, their values after each
            from the first, with None where one was not given. "cost" holds the seconds so far.
        timed_out: Whether a time limit stopped it, so that it would have cost more than `cost`.
        scales: The value of each scale, in a run that has `scales`.
        asked_at: When `fabolas-botorch ask` gave it to a job, in seconds since 1970.
        told_with: The arguments of the `fabolas-botorch tell` that gave its result, as JSON.
    """

    id: int
    numbers: tuple[float, ...]
    fraction: float
    purpose: str
    status: Status = "pending"
    loss: float = math.nan
    cost: float = math.nan
    reason: str | None = None
    elapsed: float = math.nan
    incumbent: int | None = None
    incumbent_predicted_loss: float = math.nan
    attempts: int = 0
    running: bool = False
    lone_crashes: int = 0
    cold: bool = False
    attrs: Mapping[str, Any] = field(default_factory=dict)
    epochs: int | None = None
    resumes: int | None = None
    losses: tuple[float, ...] = ()
    ended: bool = False
    total_cost: float = math.nan
    by_epoch: Mapping[str, list[Any]] = field(default_factory=dict)
    timed_out: bool = False
    scales: Mapping[str, float] = field(default_factory=dict)
    asked_at: float | None = None
    told_with: str | None = None

    @property
    def amount(self) -> float | Mapping[str, float]:
        """Its scales if the run has any, and otherwise its fraction."""
        return self.scales or self.fraction

    @property
    def has_loss(self) -> bool:
        """Whether the trial has given a loss that counts."""
        return not math.isnan(self.loss) and self.status != "outdated"

    @property
    def is_outside(self) -> bool:
        """Whether it is a trial of a baseline that is no point of the space."""
        return all(map(math.isnan, self.numbers))

    @property
    def is_out(self) -> bool:
        """Whether a job has the trial. No tuner then hands it out, or takes it for a crash."""
        return self.status == "pending" and self.asked_at is not None

    @property
    def is_waiting(self) -> bool:
        """Whether the trial is unfinished, and neither a tuner nor a job is running it."""
        return self.status == "pending" and not self.running and self.asked_at is None

    @property
    def seconds_since_asked(self) -> float | None:
        """The time since `asked_at`. It is never negative, though machines' clocks may differ."""
        return None if self.asked_at is None else max(time.time() - self.asked_at, 0.0)

    def told(self, loss: float, cost: float, reason: Any = None, attrs: Any = None) -> Self:
        """Return the record with its result. A loss that is not finite marks a failure."""
        status: Status = "done"
        if not math.isfinite(loss):
            reason = f"the loss was {loss}" if reason is None else reason
            status, loss = "failed", math.nan
        notes: dict[str, Any] = {
            "reason": None if reason is None else printable(reason),
            "attrs": as_attrs(attrs),
        }
        return replace(self, status=status, loss=loss, cost=cost, running=False, **notes)


def budget_spent(records: Iterable[Record]) -> float:
    """Return the budget that had been spent when the last result was told."""
    return max((r.elapsed for r in records if r.status != "pending"), default=0.0)


def check_limited(names: Iterable[str], records: Iterable[Record]) -> None:
    """Refuse a limit on a name that no result has had, once the run has a result of its own."""
    done = [record for record in records if record.status == "done"]
    if any(record.purpose != "added" for record in done):
        known = dict.fromkeys(["cost", *(name for record in done for name in record.attrs)])
        if unknown := [name for name in names if name not in known]:
            raise ValueError(
                f"limits names {unknown[0]!r}, but the results have only {list(known)[:20]}. "
                "Return it in the objective's dict, or give it to tell in attrs."
            )
