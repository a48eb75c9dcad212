"""What a run found."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
from botorch.models.model import Model
from torch import Tensor

from fabolas_botorch._checks import MAX_FORECAST
from fabolas_botorch._fidelities import Amount
from fabolas_botorch.models._cost import FabolasCostModel
from fabolas_botorch.records import to_frame
from fabolas_botorch.space import Config, unit_config
from fabolas_botorch.tuning import _summary, answers
from fabolas_botorch.tuning._arguments import as_amount, check_epochs
from fabolas_botorch.tuning._run import Run


@dataclass(frozen=True)
class Prediction:
    """What a trial would give. If that very trial has run, the intervals hold what it gave.

    Attributes:
        loss: The median loss, or the `outcome` that was asked for: as measured, or its median.
        lower: The lower end of a 90% interval for the loss.
        upper: The upper end of that interval.
        seconds: The expected time that the trial takes, or if the target cannot run, the median.
        seconds_interval: A 90% interval for that time. It is wide far from the sizes that have run.

    Example:
        >>> from fabolas_botorch import Tuner
        >>> tuner = Tuner({"rate": (0.0, 1.0)}, seed=0)
        >>> tuner.tell(tuner.ask(), loss=0.2, cost=1.0)
        >>> prediction = tuner.predict({"rate": 0.4}, fraction=0.5)
        >>> prediction.lower < prediction.loss < prediction.upper
        True
    """

    loss: float
    lower: float
    upper: float
    seconds: float
    seconds_interval: tuple[float, float] = (0.0, math.inf)

    @property
    def interval(self) -> tuple[float, float]:
        """The pair of `lower` and `upper`."""
        return self.lower, self.upper


class Result:
    """A run as it stood at one moment. `minimize`, `load` and `Tuner.result` each give one.

    Printing it shows a summary, with advice if there is any.

    A finished run is fitted once more, from its trials alone, when it is first asked for a
    prediction. So its result, `load` of its store, a pickled copy and a new tuner that is given its
    CSV agree: on intervals to 0.1%, and on importances to 0.01. The new tuner may break a near tie
    between unmeasured configurations the other way, and a CSV file has the limited numbers of a
    trial's last epoch alone. During a run, `predict` and the plots use the search's own models,
    which differ from those by the sampling error of a small ensemble.

    Attributes:
        elapsed: The seconds of budget that were spent.

    Example:
        >>> from fabolas_botorch import Tuner
        >>> tuner = Tuner({"rate": (0.0, 1.0)})
        >>> tuner.enqueue({"rate": 0.1}, fraction=1.0)
        >>> tuner.tell(tuner.ask(), loss=0.25)
        >>> tuner.result.best_config, tuner.result.measured_loss
        ({'rate': 0.1}, 0.25)
    """

    def __init__(
        self, run: Run, elapsed: float, overhead: float = 0.0, final: bool = False
    ) -> None:
        self._found, self.elapsed, self._overhead, self._final = run, elapsed, overhead, final

    @property
    def _run(self) -> Run:
        """A finished run is fitted afresh for its first prediction, so that `load` agrees."""
        return self._found.settled if self._final else self._found

    @cached_property
    def _bands(self) -> answers.Bands:
        return answers.Bands(self._run)

    @cached_property
    def answer(self) -> answers.Answer | None:
        """What the run recommends, and all that is known of it, or None if there is nothing yet."""
        return None if self._found.best is None else answers.Answer(self._found)

    @property
    def best_config(self) -> Config | None:
        """The answer's configuration: the best tried one on the full data, within any limits.

        Where the target cannot run, it is the one with the lowest forecast there, tried or not.
        Before the first result, it is the best of any earlier runs, or else None.
        """
        return copy.copy(self.answer.config) if self.answer else None

    @property
    def measured_loss(self) -> float | None:
        """The loss of `best_config` on the full data, after `best_epochs`. None if unmeasured."""
        return self.answer.loss if self.answer and self.answer.measured else None

    @property
    def best_epochs(self) -> int | None:
        """How long to train `best_config` on the full data. None without epochs or a result."""
        return self.answer.epochs if self.answer else None

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row for each trial, with these columns.

        - `param_NAME` is a parameter's value, or NaN if it is inactive.
        - `fraction`, `loss` and `cost` are the size, and what was measured at it.
        - `status` is "done", "failed", "pending", or "outdated" for an added trial that the run's
          own results have contradicted. `reason` says why it failed, or is your own note.
        - `purpose` says why it was run, or is "added".
        - `elapsed` is the budget that had been spent when it was told.
        - `incumbent` is the best trial's id just then, and `incumbent_predicted_loss` is that one's
          predicted full-data loss.
        - `attr_NAME` is what the objective returned, or `tell` was given, under that name.

        With `max_epochs`, there are five more:

        - `epochs` is the epoch reached, whose loss is `loss`.
        - `losses` is the whole curve from the first epoch.
        - `resumes` is the id of the trial that it continued.
        - `total_cost` is its `cost`, and those of the trials that it continued.
        - `ended` says whether the training stopped short, for good.
        """
        return to_frame(self._found.history.records, self._found.history.space)

    @property
    def model(self) -> Model:
        """The fitted model of the loss, or of the negated score. `encode` gives its inputs.

        With epochs, it models the lowest loss up to each epoch.
        """
        return self._run.predictor().models.loss

    @property
    def cost_model(self) -> FabolasCostModel:
        """The fitted model of a trial's seconds."""
        return self._run.predictor().models.cost

    def encode(
        self,
        config: Mapping[str, Any],
        fraction: Amount = 1.0,
        epochs: int | None = None,
        **scales: float,
    ) -> Tensor:
        """Return a trial as the models see it.

        Args:
            config: A value for each active parameter.
            fraction: The share of the training rows, or a dict of the `scales`.
            epochs: The number of epochs, by default the most.
            scales: The values of the run's scales, by name. One that is left out is at its target.

        Returns:
            A `1 x (d + 1)` tensor: the configuration in the unit cube, and then the fraction, or
            each scale over its target. With `max_epochs`, one more column holds the share of those.
        """
        amount, space = self._amount(fraction, epochs, scales), self._found.history.space
        size = space.tensor(space.fidelities.size(amount, epochs))
        return self._found.setup.points(unit_config(config, space), size)

    def _amount(self, fraction: Any, epochs: int | None, scales: Mapping[str, Any]) -> Amount:
        """Check the size that a user asks about, and return its fraction or its scales."""
        space = self._found.history.space
        check_epochs(epochs, space.max_epochs)
        return as_amount(space.fidelities, fraction, scales, MAX_FORECAST)

    def predict(
        self,
        config: Mapping[str, Any],
        fraction: Amount = 1.0,
        epochs: int | None = None,
        *,
        outcome: str | None = None,
        **scales: float,
    ) -> Prediction:
        """Predict the loss of any configuration at any size, and the seconds that it would take.

        Args:
            config: A value for each active parameter.
            fraction: The share of the training rows. Above 1, it forecasts what more would give.
            epochs: The number of epochs, by default the most.
            outcome: Another number to predict in place of the loss: "cost", or any that the trials
                have reported.
            scales: The values of the run's scales, by name. One that is left out is at its target.
                They may also be given as a dict, in place of `fraction`.

        Returns:
            The median loss or outcome, its 90% interval, and the expected seconds.
        """
        fraction = self._amount(fraction, epochs, scales)
        bands, unit = self._bands, unit_config(config, self._found.history.space)
        name = "loss" if outcome in (None, self._found.history.quantity) else str(outcome)
        loss, lower, upper = bands.of_trial(unit, fraction, epochs, name)
        seconds, least, most = bands.seconds_of_trial(unit, fraction, epochs)
        return Prediction(loss, lower, upper, seconds, (least, most))

    def scaling_laws(self) -> pd.DataFrame:
        """Return how the best value of each ordered parameter moves with each scale.

        The first call takes a few seconds, for a thorough fit of a `MovingOptimumKernel`.

        Returns:
            A row for each `parameter` and `scale`, which may also be "fraction" or "epochs". It has
            the median `exponent`, and the ends `low` and `high` of a 90% interval. For a parameter
            on a log scale, its best value is proportional to the scale to that power. For any
            other, its best value, or place in its list, changes by that much times the scale's log.
        """
        return self._laws.exponents()

    def best_config_at(
        self, fraction: Amount = 1.0, epochs: int | None = None, **scales: float
    ) -> answers.BestConfig:
        """Return the configuration with the lowest forecast for another size, within any limits.

        Args:
            fraction: The share of the training rows, which may be above 1, or a dict of `scales`.
            epochs: The number of epochs, by default the most.
            scales: The values of the run's scales, by name. One that is left out is at its target.

        Returns:
            A dict, which also has `intervals` for its values. At the target it is `best_config`.
        """
        amount, space = self._amount(fraction, epochs, scales), self._found.history.space
        return self._laws.config_at(space.tensor(space.fidelities.size(amount, epochs)))

    @cached_property
    def _laws(self) -> answers.Laws:
        return answers.Laws(self._found.settled)

    @property
    def meets_limits(self) -> bool:
        """Whether `best_config` was measured to meet the limits, or has a chance of 90% to.

        If not, nothing that was tried does, and `best_config` is what comes nearest.
        """
        return self.answer.meets_limits if self.answer else not self._found.setup.limits

    def trade_off(self, name: str) -> pd.DataFrame:
        """Return the tried configurations that no other beats in both the loss and an outcome.

        Args:
            name: "cost", or any number that the trials have reported. It need not be limited.
                Less of it is better, unless it only has a lower limit.

        Returns:
            A row for each, sorted by that outcome: its full-data value, the `loss`, whether both
            were `measured` or else are predicted, and the `param_` columns. Other limits hold.
        """
        return answers.trade_off(self._bands, name)

    @cached_property
    def earlier(self) -> pd.DataFrame:
        """A row for each earlier run, which the summary and the report show too. The columns are:

        - `name`, `trials` and `fraction` say which run it is, and how many trials could be used.
        - `weight` is how much it counts: about 1 for the same task, 0 for an unrelated one, and
          below 0 for an opposite one. Runs that agree share it. `weight_sd` is the doubt about it.
        - `best_config` is its best within today's ranges at its largest size. `loss_then` is that
          one's loss there, and `loss_now` today's on the full data, measured or predicted.
        - `changed` lists the parameters in which today's best differs from that by over a twentieth
          of their range.
        """
        return answers.earlier_runs(self._run)

    @property
    def regret(self) -> float:
        """The model is 90% sure that nothing in the space beats `best_config` by more than this.

        It is infinite until ten configurations have a result.
        """
        return answers.regret(self._run)

    def importances(self) -> pd.Series:
        """Return each parameter's share in how the predicted full-data loss varies.

        The shares are Sobol's total effects over the space. They are equal if nothing has mattered,
        except that a constant has 0. A parameter that only varied on small subsets may get a share
        that it does not deserve.
        """
        return self._importances.copy()

    @cached_property
    def _importances(self) -> pd.Series:
        return answers.importances(self._found)

    def _lines(self) -> _summary.Lines:
        return _summary.summarise(self._found.settled, self.answer, self.elapsed, self._laws)

    def __repr__(self) -> str:
        return _summary.as_text(self._lines())

    def _repr_html_(self) -> str:
        return _summary.as_html(self._lines())
