"""A run at one moment: its trials, and what the search made of them.

`Tuner`, `load` and the Optuna sampler each hold a `Run`, which calls the search for them.
"""

import contextlib
import itertools
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from linear_operator.utils.errors import NanError, NotPSDError
from torch import Tensor

from fabolas_botorch import search
from fabolas_botorch._fidelities import Amount
from fabolas_botorch._groups import config_keys, highest_by_key
from fabolas_botorch._threads import one_thread
from fabolas_botorch.records import History, PastRun, Record, Request
from fabolas_botorch.search import Budget, Limit, Strategy
from fabolas_botorch.tuning._options import Terms
from fabolas_botorch.tuning._table import table_of, too_short


@dataclass(frozen=True, eq=False)
class Run:
    """The trials of a run, with the models and the ranking of the last fit.

    A `Run` is immutable. It has no clock or file, so it can be pickled.
    """

    history: History
    setup: search.Setup
    seed: int
    resumable: frozenset[int] | None = None  # The trials that can be continued, if not all can.
    models: search.Models | None = None  # There are none without a loss, or after a failed fit.
    ranking: search.Ranking | None = None
    choice: search.Choice | None = None  # There is one once an allowed trial has given a loss.
    untried: tuple[float, ...] | None = None  # The numbers of an answer that displaces the choice.
    warm_strategy: str | None = None  # Its name, if the fit continued the chains of our own model.
    earlier: Sequence[PastRun] = ()
    baseline: tuple[float, ...] | None = None  # Its numbers.
    budget: float = math.inf
    terms: Terms = field(default_factory=Terms)

    @classmethod
    def start(cls, history: History, seed: int, timeout: float | None = None) -> Self:
        """Return a run that is not fitted yet. Its trials are stopped after any `timeout`."""
        space = history.space
        return cls(history, search.Setup(space, space.fidelities, timeout=timeout or 0.0), seed)

    @one_thread()
    def given(self, settings: Mapping[str, Any], earlier: Sequence[PastRun]) -> Self:
        """Return the run with earlier runs, and the limits and baseline of a store's settings.

        Without a baseline there, the earlier runs' best is the baseline.
        """
        space, named = self.history.space, settings.get("baseline")
        limits = [Limit.of(*each) for each in settings.get("limits", {}).items()]
        setup = self.setup.with_limits(limits)
        if earlier:
            empty = History.empty(space, self.history.direction)
            tables = [table_of(empty.updated(past.records), (), limits) for past in earlier]
            fractions = [past.fraction for past in earlier]
            fitted = search.fit_earlier(setup, tables, fractions, space.nearest)
            setup = replace(setup, earlier=fitted)
        run = replace(self, setup=setup, earlier=earlier, terms=Terms(**settings.get("terms", {})))
        if named is not None:
            baseline = Request(named, None).numbers(space)
        elif setup.earlier is not None and len(setup.earlier.ids):
            baseline = run.earlier_record(int(setup.earlier.ids[0])).numbers
        else:
            return run
        return replace(run, setup=replace(setup, baseline=self.unit(baseline)), baseline=baseline)

    @cached_property
    def table(self) -> search.Table:
        has_earlier = self.setup.earlier is not None
        return table_of(self.history, self.resumable, self.setup.limits, has_earlier=has_earlier)

    @property
    def at_target(self) -> str:
        """The words for where the answer is meant to be trained."""
        return "at the target" if self.setup.fidelities.scales else "on the full data"

    @property
    def has_result(self) -> bool:
        """Whether any trial of this run has given a loss that counts."""
        return any(record.has_loss for record in self.history.records)

    @torch.no_grad()
    @one_thread()
    def fitted(self, strategy: Strategy) -> Self:
        """Return the run with new models, and with the ranking and the choice that they give."""
        run = replace(
            self, models=None, ranking=None, choice=None, untried=None, warm_strategy=None
        )
        if not self.has_result:
            return run
        # A fresh fit of many trials always gets one seed, so that equal trials give equal models.
        seed = self.seed_for("fit") if self.models or len(self.history) == 1 else 0
        warm = strategy.name if self.models and strategy.model is None else None
        if any(r.has_loss and not r.is_outside for r in self.history.records):
            with falling_back("going by measured losses"):
                models = search.fit(self.setup, self.table, strategy, seed, self.models)
                return replace(self._ranked(models), warm_strategy=warm)
        return replace(self._ranked(None), warm_strategy=None)

    def on_measurements(self) -> Self:
        """Return the run with the best of the configurations that have run on all rows."""
        return self._ranked(self.models, measured_only=True)

    @torch.inference_mode()
    def _ranked(self, models: search.Models | None, measured_only: bool = False) -> Self:
        ranking = search.rank(self.setup, self.table, models, self.budget, measured_only)
        (choice,) = ranking.choices
        is_allowed = self.history.is_allowed[choice.trial]
        run = replace(self, models=models, ranking=ranking, untried=None)
        if is_allowed and choice.is_displaced and ranking.optimum is not None:
            run = replace(run, untried=self.numbers_of(ranking.optimum[0]))
        return replace(run, choice=choice if is_allowed else None)

    @cached_property
    def settled(self) -> Self:
        """The run with the same choice, and with models that depend on its trials alone.

        The search's own also depend on where earlier steps left their chains.
        """
        if self.warm_strategy is None:
            return self
        run = replace(self, models=None).fitted(Strategy(self.warm_strategy))
        return replace(run, choice=self.choice, untried=self.untried)

    @cached_property
    @torch.inference_mode(False)
    def without_earlier(self) -> Self:
        """The run with models of today's trials alone, for the case that earlier runs mislead."""
        setup = replace(self.setup, earlier=None, limits=())
        return replace(self, setup=setup, earlier=(), models=None).fitted(Strategy())

    @torch.inference_mode()
    @one_thread()
    def propose(self, strategy: Strategy, budget: Budget, numbers: Any = None) -> Record | None:
        """Return the next trial, or None if nothing new fits in the budget.

        Given the `numbers` of a configuration, it only chooses the size.
        """
        records, space, seed = self.history.records, self.history.space, self.seed_for("propose")
        setup = self.setup
        if epochs := max((r.epochs or 0 for r in too_short(self.history)), default=0):
            setup = replace(setup, fidelities=setup.fidelities.with_epochs_above(epochs))
        budget = budget._replace(
            designed=sum(
                r.purpose not in ("enqueued", "baseline") and r.status != "outdated"
                for r in records
            ),
            costs_are_known=any(not r.cold and r.status != "failed" for r in records),
        )

        def step(models: search.Models | None) -> search.Proposal | None:
            state = setup, self.table, models, self.ranking
            if numbers is None:
                return search.propose(*state, strategy, budget, seed, self.seed)
            return search.propose_size(*state, space.unit(space.tensor(numbers)), budget, seed)

        with falling_back("going on without it"):
            return self._record_of(step(self.models), numbers)
        return self._record_of(step(None), numbers)

    def to_resume(self, record: Record) -> int | None:
        """Return the id of the longest paused training that a new trial can continue."""
        if record.epochs is None:
            return None
        table, fidelities = self.table, self.setup.fidelities
        size = self.history.space.tensor(fidelities.size(record.amount, record.epochs))
        usable = table.is_of(self.unit(record.numbers))[0] & table.is_paused
        usable &= (fidelities.amounts_in(table.sizes) == fidelities.amounts_in(size)).all(-1)
        lengths = table.length.where(usable & (table.length < fidelities.length(size)), 0)
        return int(lengths.argmax()) if lengths.any() else None

    @torch.inference_mode()
    def pending_seconds(self) -> float:
        """Return the seconds that the running trials are expected to take."""
        ids = [record.id for record in self.history.records if record.status == "pending"]
        if self.models is None or not ids:
            return 0.0
        return float(self.predictor().seconds(self.points(ids)).sum())

    def points(self, entries: Any) -> Tensor:
        """Return what the models see of some entries of the table."""
        return self.setup.points(self.table.configs[entries], self.table.sizes[entries])

    def predictor(self) -> search.Predictor:
        """Read the models as they are now, with any edits of the user's."""
        if self.models is None:
            raise RuntimeError(
                "There is no model to predict from until a trial has a result and a fit works."
            )
        return search.Predictor(self.models)

    def candidates(self, use: str = "propose") -> search.Candidates:
        """Return the search's view of a run that has models."""
        assert self.models is not None
        assert self.ranking is not None
        return search.Candidates(
            self.setup, self.table, self.models, self.ranking, self.seed_for(use)
        )

    @property
    def best(self) -> Record | None:
        """The incumbent's record, or None if there is none yet.

        Before an allowed trial has a loss, it is the earlier runs' best that has not failed today.
        An answer that was chosen by its forecast alone gets a record that is no trial's.
        """
        if self.untried is not None:
            return Record(-1, self.untried, 1.0, "forecast")
        if self.choice is not None:
            return self.history.records[self.choice.trial]
        if (known := self.setup.earlier) is None or len(known.ids) == 0:
            return None
        has_failed = self.table.highest(known.configs, self.table.failed.double())
        return self.earlier_record(int(known.ids[has_failed.argmin()]))

    @property
    def best_inside(self) -> Record:
        """The incumbent's record, or the leader's if no point of the space is the incumbent."""
        if (self.best is None or self.best.is_outside) and self.ranking is not None:
            return self.history.records[int(self.ranking.trials[0])]
        assert self.best is not None
        return self.best

    @property
    def best_unit(self) -> Tensor:
        """The configuration of `best_inside`, as a `1 x p` point of the unit cube."""
        return self.unit(self.best_inside.numbers)

    def unit(self, numbers: Sequence[float]) -> Tensor:
        """Return a configuration as a `1 x p` point of the unit cube."""
        return self.history.space.unit(self.history.space.tensor([numbers]))

    def sizes_of(self, config: Tensor, amount: Amount, epochs: Sequence[int | None]) -> Tensor:
        """Return the table's size for a `1 x p` configuration after each of these epochs.

        There, a training has the full length from the epoch at which it has ended by itself.
        """
        size, last = self.setup.fidelities.size, self.last_epoch(config, amount)
        return self.history.space.tensor(
            [size(amount, None if (n or last) >= last else n) for n in epochs]
        )

    def last_epoch(self, config: Tensor, amount: Amount) -> int:
        """Return the epoch at which the configuration's training ends, by itself or at the most."""
        most = self.history.space.max_epochs
        results = self.results_of(config, amount) if most else []
        has_ended = any(record.ended for record in results)
        return max(len(record.losses) for record in results) if has_ended else most or 1

    def results_of(self, config: Tensor, amount: Amount = 1.0) -> list[Record]:
        """Return the trials of a `1 x p` configuration that gave a loss at this amount."""
        ids = self.table.is_of(config)[0, : len(self.history)].nonzero()[:, 0].tolist()
        own, size = (self.history.records[id] for id in ids), self.setup.fidelities.size
        return [r for r in own if r.has_loss and size(r.amount) == size(amount)]

    def seed_for(self, use: str) -> int:
        """Return a seed that depends on the trials alone, so that reading a run changes nothing."""
        pending = sum(record.status == "pending" for record in self.history.records)
        state = [self.seed, len(self.history), pending, *use.encode()]
        return int(np.random.SeedSequence(state).generate_state(1)[0])

    def earlier_record(self, index: int) -> Record:
        """Return one of the trials of all earlier runs, moved into today's ranges."""
        records = (record for past in self.earlier for record in past.records)
        record = next(itertools.islice(records, index, None))
        return replace(record, numbers=self.history.space.inside(record.numbers), purpose="earlier")

    def numbers_of(self, config: Tensor) -> tuple[float, ...]:
        """Return the numbers of a point of the unit cube.

        A configuration that has been tried keeps its exact values, also from an earlier run.
        """
        keys = config_keys(config[None])
        today = -highest_by_key(self.table.keys, -self.table.trial.double(), keys, -math.inf)
        earlier = torch.full_like(today, -math.inf)
        if (known := self.setup.earlier) is not None:
            earlier = highest_by_key(
                config_keys(known.configs), known.ids.double(), keys, -math.inf
            )
        parts = today, earlier, self.history.space.numbers(config)
        id, earlier_id, *new = torch.cat(parts).tolist()
        if math.isfinite(id):
            return self.history.records[int(id)].numbers
        return (
            tuple(new) if math.isinf(earlier_id) else self.earlier_record(int(earlier_id)).numbers
        )

    def new_record(self, numbers: Any, purpose: str, amount: Amount, epochs: int | None) -> Record:
        """Return the record of the next trial."""
        size = self.setup.fidelities.fraction_and_scales(amount)
        return Record(len(self.history), tuple(numbers), purpose=purpose, epochs=epochs, **size)

    def _record_of(self, proposal: search.Proposal | None, numbers: Any) -> Record | None:
        if proposal is None:
            return None
        purpose, *size = torch.cat([proposal.purpose[None], proposal.size]).tolist()
        numbers = self.numbers_of(proposal.config) if numbers is None else numbers
        amount, epochs = (
            self.setup.fidelities.amount_of(size),
            self.setup.fidelities.epochs_of(size),
        )
        return self.new_record(numbers, search.PURPOSES[int(purpose)], amount, epochs)


@contextlib.contextmanager
def falling_back(to: str) -> Iterator[None]:
    """Turn a numerical failure into a warning. Any other error is a mistake, and must be seen."""
    try:
        yield
    except (
        ArithmeticError,
        NanError,
        NotPSDError,
        torch.linalg.LinAlgError,
        torch.OutOfMemoryError,
    ) as error:
        message = f"The model failed at this step, so the tuner is {to}: {error!r}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
