"""The answer of a run, which every front end shows."""

import math
from functools import cached_property

from fabolas_botorch.acquisition._optimum import SAFE_CHANCE
from fabolas_botorch.space import Config
from fabolas_botorch.tuning._run import Run
from fabolas_botorch.tuning.answers._bands import Bands
from fabolas_botorch.tuning.answers._baseline import compared_with_baseline
from fabolas_botorch.tuning.answers._epochs import Stop, best_stop
from fabolas_botorch.tuning.answers._limits import LimitedOutcome, limited_outcome

# What each of the search's reasons says of the configuration that it decided for.
REASONS = {
    "has_run_on_all_rows": "it is the best that was measured on all rows",
    "allowed": "it is the best that breaks no rule",
    "has_not_failed": "what looks better has failed on more rows",
    "within_limits": "what has a better forecast breaks the limits, or is more likely to",
    "known_to_run": "trials have failed, and it is the best that is known to run on the full data",
    "beats_baseline": "what looks better has not been measured to beat the baseline",
    "measured_first": "it was measured, and what looks better is only a weak forecast",
    "more_data": "there is no model to forecast with, so the trials' own sizes and losses decide",
}


class Answer:
    """What a run recommends, what is known of that on the full data, and why it was chosen.

    `Result.answer` gives it. Each part is worked out when it is first read. Forecasts come from
    models that depend on the trials alone, so a store gives the same answer as its tuner.

    With a `model` of your own, the forecasts come from that one, which `load` does not have. A
    store keeps what the tuner chose, and that stands for `load` and for a resumed run until the
    results, the limits, the baseline or the earlier runs change.

    While no model is fitted, the larger trial is preferred, and then the lower loss. Before the
    first result that is `allowed`, the answer is the best of any earlier runs, or there is none.

    Attributes:
        config: The recommended configuration.

    Example:
        >>> from fabolas_botorch import Tuner
        >>> tuner = Tuner({"rate": (0.0, 1.0)})
        >>> tuner.enqueue({"rate": 0.1}, fraction=1.0)
        >>> tuner.tell(tuner.ask(), loss=0.25)
        >>> answer = tuner.result.answer
        >>> answer.config, answer.loss, answer.measured, answer.reason
        ({'rate': 0.1}, 0.25, True, 'it has the best measured loss')
    """

    def __init__(self, run: Run, config: Config | None = None) -> None:
        assert run.best is not None
        self._run, self._best = run, run.best
        self._unit = run.unit(self._best.numbers)
        self.config = run.history.space.shown(self._best.numbers) if config is None else config

    @property
    def epochs(self) -> int | None:
        """How long to train on the full data, or None in a run without epochs.

        It is the epoch with the lowest loss within the limits. Epochs that were measured on all
        rows count as they are, and later ones with their median. If the measured ones already beat
        every full run, later ones count with the upper end of their interval.
        """
        return None if self._run.history.space.max_epochs is None else self._stop.epochs

    @property
    def measured(self) -> bool:
        """Whether `loss` was measured on the full data, and with epochs, after `epochs`."""
        return self._stop.measured is not None

    @property
    def loss(self) -> float:
        """The full-data loss: as measured, or else the median forecast, or NaN without a model."""
        return self.predicted_loss if self._stop.measured is None else self._stop.measured

    @property
    def predicted_loss(self) -> float:
        """The median loss that the model expects of another full run, or NaN without a model."""
        return self._band[0]

    @property
    def interval(self) -> tuple[float, float]:
        """A 90% interval for the loss of a full run. A measured `loss` lies within it."""
        return self._band[1], self._band[2]

    @cached_property
    def seconds(self) -> tuple[float, float, float]:
        """The expected cost of a full run, and the ends of its 90% interval. NaN if unknown."""
        if self._bands.run.models is None or self._best.is_outside:
            return math.nan, 0.0, math.inf
        return self._bands.seconds_of_trial(self._unit, 1.0, self.epochs)

    @property
    def tried(self) -> bool:
        """Whether this run has had a trial of `config`, at any size."""
        return bool(self._run.table.is_of(self._unit).any())

    @cached_property
    def limits(self) -> dict[str, LimitedOutcome]:
        """Each limited outcome by name, on the full data, and with epochs, after `epochs`."""
        return {
            limit.name: limited_outcome(self._bands, self._unit, limit, self.epochs)
            for limit in self._run.setup.limits
        }

    @property
    def chance_within_limits(self) -> float:
        """The probability that all limits are met, which is 0 or 1 once that is measured."""
        return math.prod((outcome.chance for outcome in self.limits.values()), start=1.0)

    @property
    def meets_limits(self) -> bool:
        """Whether the limits were measured to be met, or have a chance of 90% to be."""
        return self.chance_within_limits >= SAFE_CHANCE

    @property
    def has_run_on_all_rows(self) -> bool:
        """Whether a trial of `config` has given a loss on all rows, after any number of epochs."""
        return bool(self._run.results_of(self._unit))

    @property
    def reason(self) -> str:
        """Why this configuration was chosen."""
        if (choice := self._run.choice) is None:
            which = "allowed trial" if self._run.has_result else "trial"
            return f"it is the best of the earlier runs, and no {which} has a result yet"
        how = "measured" if self.measured else "forecast"
        if self._run.untried is not None:
            within = " within the limits" * (bool(self.limits) and self.meets_limits)
            if self.limits and self.chance_within_limits <= 0.5:
                return "nothing is likely to meet the limits, and it comes nearest"
            return f"the scaling laws give it the best forecast {self._run.at_target}{within}"
        return REASONS.get(choice.reason, f"it has the best {how} {self._run.history.quantity}")

    @cached_property
    def baseline(self) -> str | None:
        """How it compares with the baseline, or why it need not beat that. None without one.

        If the objective returns its loss on each fold as the list "fold_losses", as
        `FabolasSearchCV` does, a paired t-test at 95% decides whether a lead is within the noise.
        Otherwise the model's noise does.

        The cost of the baseline's full run is estimated from its own two largest trials, or as four
        times its first.
        """
        if self._run.baseline is None:
            return None
        return compared_with_baseline(self._run.settled, self._stop.measured)

    def __repr__(self) -> str:
        names = "config", "epochs", "loss", "measured", "interval", "meets_limits", "reason"
        return f"Answer({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

    @cached_property
    def _bands(self) -> Bands:
        return Bands(self._run.settled)

    @cached_property
    def _stop(self) -> Stop:
        run = self._run
        if run.history.space.max_epochs:
            return best_stop(run, self._best)
        losses = [record.loss for record in run.results_of(self._unit)]
        return Stop(1, sum(loss / len(losses) for loss in losses) if losses else None)

    @cached_property
    def _band(self) -> tuple[float, float, float]:
        if self._bands.run.models is not None and not self._best.is_outside:
            return self._bands.of_trial(self._unit, 1.0, self.epochs)
        measured = self._stop.measured
        return (
            (math.nan, -math.inf, math.inf) if measured is None else (math.nan, measured, measured)
        )
