"""What a run found."""

import copy
import html
import math
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
from torch import Tensor

from fabolas_botorch._checks import check_fraction
from fabolas_botorch.acquisition._representers import with_fraction
from fabolas_botorch.tuning._frames import read_config, to_frame
from fabolas_botorch.tuning._planner import Planner
from fabolas_botorch.tuning._space import Config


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

    def __init__(self, planner: Planner, elapsed: float, overhead: float) -> None:
        self._planner, self.elapsed, self._overhead = copy.copy(planner), elapsed, overhead
        self._history = self._planner.history = copy.copy(planner.history)

    @property
    def best_config(self) -> Config | None:
        """The evaluated configuration that is best on the full data, or None without a result."""
        best = self._planner.incumbent
        return None if best is None else self._history.trial(best).config

    @property
    def measured_loss(self) -> float | None:
        """The loss of `best_config` on the full data, or None if it was not measured there."""
        history, best = self._history, self._planner.incumbent
        if best is None:
            return None
        runs = (history.keys == history.keys[best]) & history.done & (history.fraction == 1)
        return float(history.loss[runs].mean()) if runs.any() else None

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row for each trial; docs/tuning.md lists the columns."""
        return to_frame(self._history.records, self._history.space)

    def predict(self, config: Mapping[str, Any], fraction: float = 1.0) -> Prediction:
        """The loss of any configuration at any size, and the seconds that training would take."""
        check_fraction("fraction", fraction)
        if (surrogate := self._planner.surrogate) is None:
            raise RuntimeError("There is no model to predict from until a trial has a result.")
        X = with_fraction(self._history.space.features(self._row(config)), float(fraction))
        loss, lower, upper = surrogate.loss_band(X)[:, 0].tolist()
        return Prediction(loss, lower, upper, float(surrogate.seconds(X)))

    def _row(self, config: Mapping[str, Any] | None) -> Tensor:
        space = self._history.space
        if not isinstance(config, Mapping):
            raise TypeError(f"config must be a dict, not {type(config)}.")
        if unknown := sorted(set(config) - set(space.source)):
            raise ValueError(f"config has parameters that the space lacks: {unknown}.")
        try:
            return space.rows(space.tensor([read_config(config, space)]))
        except ValueError as error:
            raise ValueError(f"config is not in the space: {error}") from None

    def _leaders(self, count: int) -> list[Config]:
        """The configurations of the best trials."""
        surrogate = self._planner.surrogate
        ids = [self._planner.incumbent] if surrogate is None else surrogate.ranking[:count].tolist()
        return [self._history.trial(id).config for id in ids if id is not None]

    def _summary(self) -> dict[str, str]:
        history, config = self._history, self.best_config
        counts = {"failed": int(history.failed.sum()), "pending": int(history.pending.sum())}
        counts["on the full data"] = int((history.done & (history.fraction == 1)).sum())
        detail = "".join(f", {count} {what}" for what, count in counts.items() if count)
        lines = {"trials": f"{len(history)} in {self.elapsed:,.1f} s{detail}"}
        if reasons := [r.reason or "" for r in history.records if r.status == "failed"]:
            lines["last failure"] = textwrap.shorten(reasons[-1], 160)
        if config is None:
            return lines | {"best config": "none yet"}
        shown = {k: f"{v:.4g}" if isinstance(v, float) else repr(v) for k, v in config.items()}
        lines["best config"] = ", ".join(f"{name}={value}" for name, value in shown.items())
        if self._planner.surrogate is not None:
            p = self.predict(config)
            # Enough digits to tell the interval's ends apart.
            digits = math.log10(max(abs(p.loss), 1e-300) / max(p.upper - p.lower, 1e-300))
            form = f".{min(max(4, math.ceil(digits) + 2), 12)}g"
            lines["predicted loss"] = (
                f"{p.loss:{form}} on the full data (90%: {p.lower:{form}} to {p.upper:{form}})"
            )
        measured = self.measured_loss
        lines["measured loss"] = (
            "not measured on the full data"
            if measured is None
            else f"{measured:.6g} on the full data"
        )
        return lines

    def __repr__(self) -> str:
        return "\n".join(f"{name + ':':<16}{text}" for name, text in self._summary().items())

    def _repr_html_(self) -> str:
        left = 'style="text-align: left"'
        rows = (
            f"<tr><th {left}>{name}</th><td {left}>{html.escape(text)}</td></tr>"
            for name, text in self._summary().items()
        )
        return f"<table>{''.join(rows)}</table>"
