"""What a run found."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd
from botorch.models.model import Model
from torch import Tensor

from fabolas_botorch._checks import check_size
from fabolas_botorch.models._cost import FabolasCostModel
from fabolas_botorch.tuning._arguments import check_epochs
from fabolas_botorch.tuning._run import RunState
from fabolas_botorch.tuning._summary import as_html, as_text, summarise
from fabolas_botorch.tuning.answers._epochs import best_epochs
from fabolas_botorch.tuning.answers._importances import importances
from fabolas_botorch.tuning.answers._regret import regret
from fabolas_botorch.tuning.fitting._fitted import FittedModels
from fabolas_botorch.tuning.records._frames import to_frame
from fabolas_botorch.tuning.space._reading import row_of
from fabolas_botorch.tuning.space._space import Config


@dataclass(frozen=True)
class Prediction:
    """What a trial would give. It is a prediction, never a measurement.

    Attributes:
        loss: The median loss.
        lower, upper: The ends of a 90% interval for the loss.
        seconds: The expected time that the trial takes.
    """

    loss: float
    lower: float
    upper: float
    seconds: float

    @property
    def interval(self) -> tuple[float, float]:
        return self.lower, self.upper


class Result:
    """A run as it stood at one moment. `minimize` returns one, and `Tuner.result` makes one.

    Attributes:
        elapsed: The seconds of budget that were spent.
    """

    def __init__(self, run: RunState, elapsed: float) -> None:
        self._run, self.elapsed = run.snapshot(), elapsed

    @property
    def best_config(self) -> Config | None:
        """The evaluated configuration that is best on the full data, or None without a result."""
        return self._run.best_config

    @property
    def measured_loss(self) -> float | None:
        """The loss of `best_config` on the full data, at any `best_epochs`. None if unmeasured."""
        history, best = self._run.history, self._run.incumbent
        if best is None:
            return None
        if history.space.max_epochs:
            return self._best_epochs[1]
        loss = float(history.measured(history.rows[[best]]))
        return None if math.isnan(loss) else history.sign * loss

    @property
    def best_epochs(self) -> int | None:
        """How long to train `best_config` on the full data. None without epochs or a result."""
        known = self._run.history.space.max_epochs and self._run.ranking
        return self._best_epochs[0] if known else None

    @cached_property
    def _best_epochs(self) -> tuple[int, float | None]:
        return best_epochs(self._run)

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row for each trial; docs/tuning.md lists the columns."""
        return to_frame(self._run.history.records, self._run.history.space)

    @property
    def model(self) -> Model:
        """The fitted model of the loss, or of the negated score. Its inputs are from `encode`.

        With epochs, it is of the lowest loss up to each.
        """
        return self._models().loss

    @property
    def cost_model(self) -> FabolasCostModel:
        """The fitted model of a trial's seconds."""
        return self._models().cost

    def encode(
        self, config: Mapping[str, Any], fraction: float = 1.0, epochs: int | None = None
    ) -> Tensor:
        """A trial as the models see it, `1 x (d + 1)`: in the unit cube, then the fraction.

        With `max_epochs`, one more column holds `epochs` as a share of those.
        """
        space = self._run.history.space
        check_size("fraction", fraction)
        check_epochs(epochs, space.max_epochs)
        return space.points(row_of(config, space), float(fraction), space.length(epochs))

    def predict(
        self, config: Mapping[str, Any], fraction: float = 1.0, epochs: int | None = None
    ) -> Prediction:
        """The loss of any configuration at any size, and the seconds that training would take.

        A `fraction` above 1 forecasts what more rows would give. `epochs` defaults to the most.
        """
        X, models = self.encode(config, fraction, epochs), self._models()
        loss, lower, upper = self._run.directed(models.epoch_band(X))[:, 0].tolist()
        return Prediction(loss, lower, upper, float(models.seconds(X)))

    @property
    def regret(self) -> float:
        """The model is 90% sure that nothing in the space beats `best_config` by more than this.

        It is infinite until ten configurations have a result.
        """
        return regret(self._run.snapshot())

    def importances(self) -> pd.Series:
        """Each parameter's share in how the predicted full-data loss varies over the space."""
        return importances(replace(self._run, models=self._models()))

    def _models(self) -> FittedModels:
        """Read anew, since the user may have edited them."""
        if self._run.models is None:
            raise RuntimeError("There is no model to predict from until a trial has a result.")
        return copy.copy(self._run.models)

    def __repr__(self) -> str:
        return as_text(summarise(self, self._run))

    def _repr_html_(self) -> str:
        return as_html(summarise(self, self._run))


def state_of(result: Result) -> RunState:
    """For the package's own front ends."""
    return result._run.snapshot()
