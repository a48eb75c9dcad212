"""A run's trials, kept the same in memory and on the disk, and what becomes of unfinished ones."""

import contextlib
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

from fabolas_botorch.tuning.records._curves import told
from fabolas_botorch.tuning.records._format import StorageError
from fabolas_botorch.tuning.records._frames import likeness
from fabolas_botorch.tuning.records._history import MAX_TRIALS, History, Record
from fabolas_botorch.tuning.records._store import Store
from fabolas_botorch.tuning.space._space import Space

# A trial is taken to cause the crashes once it was running at this many, and alone at some of them.
CRASHES, LONE_CRASHES = 3, 2


class Request(NamedTuple):
    """A configuration that the user wants run."""

    values: dict[str, float]  # the numbers of its active parameters
    fraction: float | None
    epochs: int | None = None

    @classmethod
    def of(
        cls,
        numbers: Sequence[float],
        space: Space,
        fraction: float | None = None,
        epochs: int | None = None,
    ) -> Self:
        pairs = zip(space.parameters, numbers, strict=True)
        values = {p.name: number for p, number in pairs if not math.isnan(number)}
        return cls(values, fraction and float(fraction), epochs and int(epochs))

    def size(self, space: Space) -> tuple[float, float] | None:
        """Its fraction and length, unless it leaves them to the tuner."""
        given = self.fraction or self.epochs
        return (self.fraction or 1.0, space.length(self.epochs)) if given else None

    def numbers(self, space: Space) -> tuple[float, ...]:
        return tuple(self.values.get(p.name, math.nan) for p in space.parameters)


class Ledger:
    def __init__(self, history: History, store: Store | None) -> None:
        self.history, self.store = history, store
        history.put(store.records if store else [])
        self.queue = [Request(*request) for request in store.run.queue] if store else []
        self.spent = max((r.elapsed for r in history.records if r.status != "pending"), default=0.0)
        self._stored = [r for r in history.records if r.purpose == "added"]
        self._orphans: list[int] = []

    def commit(self, records: Sequence[Record], queue: list[Request] | None = None) -> None:
        """The disk first: if that fails, nothing has changed, and the call can be made again."""
        if self.store:
            self.store.save(records, queue)
        self.history.put(records)
        self.queue = self.queue if queue is None else queue
        ids = {record.id for record in records}
        self._orphans = [id for id in self._orphans if id not in ids]

    def add(self, records: Sequence[Record]) -> list[Record]:
        """Commit, and return, those that the run was not given before it was resumed."""
        unmatched = list(map(likeness, self._stored))
        known, new = Counter(unmatched), list[Record]()
        for record in records:
            if known and known[key := likeness(record)]:
                known[key] -= 1
            else:
                id = len(self.history) + len(new)
                new.append(record if record.id == id else replace(record, id=id))
        if len(self.history) + len(new) > MAX_TRIALS:
            raise ValueError(f"frame has too many rows: a run holds at most {MAX_TRIALS:,} trials.")
        self.commit(new)
        examples = dict(zip(unmatched, self._stored, strict=True))
        self._stored = [examples[key] for key in known.elements()]
        return new

    def request_once(self, configurations: list[tuple[float, ...]]) -> None:
        """Queue those that a resumed run has not been asked for before."""
        space, queue = self.history.space, list(self.queue)
        run = (r for r in self.history.records if r.purpose == "enqueued")
        earlier = [Request.of(record.numbers, space) for record in run]
        for request in (Request.of(numbers, space) for numbers in configurations):
            if request not in earlier + queue:
                queue.append(request)
        if queue != self.queue:
            self.commit([], queue)

    def recover(self) -> None:
        """Account for the trials that were running when the last process ended."""
        if crashed := [r for r in self.history.records if r.running]:
            self.commit([self._after_crash(r, alone=len(crashed) == 1) for r in crashed])
        pending = [r for r in self.history.records if r.status == "pending"]
        # The suspects come first, while nothing else runs, and take turns.
        pending.sort(key=lambda r: (r.attempts < CRASHES - 1, r.lone_crashes))
        self._orphans = [record.id for record in pending]

    @property
    def orphan(self) -> Record | None:
        """The next of the pending trials that an earlier process left."""
        return self.history.records[self._orphans[0]] if self._orphans else None

    def must_run_alone(self, id: int) -> bool:
        """Or one more crash would not show which trial causes them."""
        return self.history.records[id].attempts >= CRASHES

    def close(self, orderly: bool) -> None:
        """An orderly end is no trial's fault."""
        if self.store is None:
            return
        running = [r for r in self.history.records if r.running and orderly]
        with contextlib.suppress(StorageError):  # a full disk must not keep the file locked
            self.store.save([replace(r, running=False, attempts=r.attempts - 1) for r in running])
        self.store.close()

    def _after_crash(self, record: Record, alone: bool) -> Record:
        record = replace(record, running=False, lone_crashes=record.lone_crashes + alone)
        if record.attempts < CRASHES or record.lone_crashes < LONE_CRASHES:
            return record
        reason = f"the run ended {record.attempts} times while this trial ran"
        failed = told(self.history, record, math.nan, 0.0, reason)
        return replace(failed, elapsed=self.spent)
