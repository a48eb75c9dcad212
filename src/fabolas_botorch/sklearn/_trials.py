"""The objective that a search tunes, and its record as `cv_results_`."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import joblib
import numpy as np
import torch
from scipy.stats import rankdata
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning

from fabolas_botorch import StorageError
from fabolas_botorch.records import History
from fabolas_botorch.search import Limit
from fabolas_botorch.search._limits import excess_of
from fabolas_botorch.sklearn._distributions import Distributions
from fabolas_botorch.sklearn._epochs import Epochs
from fabolas_botorch.sklearn._folds import Folds
from fabolas_botorch.space import Config
from fabolas_botorch.space._description import without_addresses
from fabolas_botorch.tuning._arguments import as_limits
from fabolas_botorch.tuning._outcome import current_trial, detached
from fabolas_botorch.tuning._run import rungs
from fabolas_botorch.tuning._training import UNSCORED


class Abort(BaseException):
    """Carries its cause past `minimize`, which would take an `Exception` for a failed trial."""


@dataclass
class Evaluation:
    """One cross-validation, which is one row of `cv_results_`."""

    params: dict[str, Any]
    fraction: float
    rows: int
    seconds: float
    scores: dict[str, np.ndarray]  # It is empty after an error.


class Trials:
    """The objective of one call of `fit`, and all that it has evaluated."""

    def __init__(self, search: Any, distributions: Distributions, folds: Folds) -> None:
        self.search, self.distributions, self.folds = search, distributions, folds
        self.evaluations: list[Evaluation] = []
        self.errors: list[Exception] = []
        self.metrics, self.epochs = ["score"], Epochs.of(search)

    @property
    def metric(self) -> str:
        """The name of the metric that is optimised."""
        refit = self.search.refit
        return refit if isinstance(refit, str) and self.metrics != ["score"] else "score"

    def objective(self, config: Config, fraction: float) -> Any:
        """Return the loss 1 − score, which for accuracy is the error rate, and the cost."""
        params = self.distributions.params(config)
        if self.epochs is None:
            return self._evaluate(params, fraction, partial(self.folds.estimators, params))
        if self.epochs.name in params:
            message = f"epochs names {self.epochs.name!r}, so param_distributions must not."
            raise Abort from ValueError(message)
        return self._by_epoch(self.epochs, params, fraction)

    def _by_epoch(self, epochs: Epochs, params: dict[str, Any], fraction: float) -> Iterator[Any]:
        """Yield after each epoch, but fit and score only where a trial ends or passes a rung."""
        estimators, done = self.folds.estimators(params), 0
        warm = epochs.can_warm_start(estimators[0])
        stops = rungs(epochs.most) if warm else []  # A warm start is also scored on its way.

        def prepared(epoch: int) -> list[Any]:
            fits = estimators if warm else self.folds.estimators(params)
            fits[:] = [epochs.prepare(estimator, epoch) for estimator in fits]
            return fits

        for epoch in range(1, epochs.most + 1):
            if epoch != current_trial().epochs and epoch not in stops:
                yield UNSCORED
                continue
            make, full = partial(prepared, epoch), params | {epochs.name: epoch}
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                result = self._evaluate(full, fraction, make, keep=warm, passes=epoch - done)
            yield result
            if math.isnan(result["loss"]):  # The tuner would otherwise wait for a first loss.
                return
            done = epoch if warm else 0

    def _evaluate(
        self,
        params: dict[str, Any],
        fraction: float,
        make: Callable[[], list[Any]],
        keep: bool = False,
        passes: int = 1,
    ) -> dict[str, Any]:
        """Cross-validate the estimators from `make`, which train for `passes` new epochs."""
        start, scores, splits = time.perf_counter(), {}, self.folds.subsets(fraction)
        try:
            scores = self.folds.score(make(), splits, keep)
        except Exception as error:
            if self.search.error_score == "raise":
                raise Abort from error
            self.errors.append(detached(error))
        done = Evaluation(params, fraction, len(splits[0][0]), time.perf_counter() - start, scores)
        self._note(done)
        cost = passes * done.rows if self.search.budget is None else done.seconds
        result: dict[str, Any] = {"loss": 1 - self.score(done), "cost": cost}
        result |= self._limited(done)
        if self.search.storage is not None:
            epoch = params[self.epochs.name] if self.epochs else 0
            # With these, the file can serve a later search that has other distributions.
            plain = {k: v for k, v in params.items() if not self.epochs or k != self.epochs.name}
            result["params"] = {k: v if isinstance(v, Real) else str(v) for k, v in plain.items()}
            kept = {"epoch": epoch, "task": self._task(params)}
            result[f"evaluation {epoch}"] = kept | {"facts": [done.rows, done.seconds, scores]}
        return result

    def restore(self, history: History) -> None:
        """Take up the evaluations that a stored search has kept as its trials' attributes."""
        for record in history.records:
            params = self.distributions.params(history.space.config(record.numbers))
            for kept in (v for name, v in record.attrs.items() if name.startswith("evaluation ")):
                full = params | ({self.epochs.name: kept["epoch"]} if self.epochs else {})
                if kept["task"] != self._task(full):
                    raise StorageError(
                        f"storage {self.search.storage} belongs to a search with other data, "
                        "splits, distributions, scoring or estimator. Name a new file."
                    )
                rows, seconds, scores = kept["facts"]
                scores = {key: np.array(values) for key, values in scores.items()}
                self._note(Evaluation(full, record.fraction, rows, seconds, scores))

    def _task(self, params: dict[str, Any]) -> str:
        """Return a hash of all that an evaluation's scores depend on, other than its size."""
        described = self.search.estimator.get_params(), self.search.scoring, self.search.refit
        return joblib.hash([self.folds.fingerprint, without_addresses([*described, params])])

    def _note(self, evaluation: Evaluation) -> None:
        if scores := evaluation.scores:
            self.metrics = [key.removeprefix("test_") for key in scores if key.startswith("test_")]
            if self.metric not in self.metrics:
                message = "With several metrics in scoring, refit must name the one to optimise."
                raise Abort from ValueError(message)
        self.evaluations.append(evaluation)

    def score(self, evaluation: Evaluation) -> float:
        return float(np.mean(evaluation.scores.get(f"test_{self.metric}", math.nan)))

    def _limited(self, evaluation: Evaluation) -> dict[str, float]:
        """Return the mean over the folds of each metric or time that has a limit."""
        values, scores = {}, evaluation.scores
        for name in set(self.search.limits or ()) - {"cost"} if scores else ():
            plain = name.removeprefix("mean_")
            if (key := next((k for k in (f"test_{plain}", plain) if k in scores), None)) is None:
                known = [*self.metrics, "fit_time", "score_time"]
                raise Abort from ValueError(f"limits names {name!r}, which is none of {known}.")
            values[name] = float(np.mean(scores[key]))
        return values

    def excess(self, evaluation: Evaluation) -> float:
        """Return how far an evaluation is outside the limits, which is 0 if it meets them."""
        values = self._limited(evaluation) | {"cost": evaluation.seconds}
        limits = (Limit.of(*each) for each in as_limits(self.search.limits or {}).items())
        past = (
            excess_of(limit, torch.tensor(values.get(limit.name, math.nan))) for limit in limits
        )
        return sum(float(each.nan_to_num(math.inf).clamp_min(0)) for each in past)

    def best(self) -> int:
        """Return the place of the best on the full data among those nearest to the limits."""
        full = [(i, e) for i, e in enumerate(self.evaluations) if self._is_measured(e)]
        return min((self.excess(e), -self.score(e), i) for i, e in full)[-1]

    def measured(self) -> bool:
        """Return whether any trial has a score on the full data."""
        return any(map(self._is_measured, self.evaluations))

    def _is_measured(self, evaluation: Evaluation) -> bool:
        return evaluation.fraction == 1 and math.isfinite(self.score(evaluation))

    def warn_of_failures(self) -> None:
        if self.errors:
            causes = dict.fromkeys(f"{type(e).__name__}: {e}" for e in self.errors)
            count = f"{len(self.errors)} of {len(self.evaluations)} trials failed"
            warnings.warn("\n".join([f"{count}:", *causes][:6]), FitFailedWarning, stacklevel=3)

    def table(self) -> dict[str, Any]:
        """Return `cv_results_`. Scores of different sizes do not compare, so size ranks first."""
        evaluations, folds = self.evaluations, len(self.folds.splits)
        fraction = np.array([e.fraction for e in evaluations])
        worked = np.isfinite([self.score(e) for e in evaluations])
        table: dict[str, Any] = {
            "params": [e.params for e in evaluations],
            "fraction": fraction,
            "n_resources": np.array([e.rows for e in evaluations]),
        }
        for i, evaluation in enumerate(evaluations):
            for name, value in evaluation.params.items():
                column = np.ma.masked_all(len(evaluations), dtype=object)
                column = table.setdefault(f"param_{name}", column)
                column.data[i], column.mask[i] = value, False
        for key in next(e.scores for e in evaluations if e.scores):
            timing = key.endswith("_time") and not key.startswith(("test_", "train_"))
            values = np.array([e.scores.get(key, [math.nan] * folds) for e in evaluations], float)
            if not timing and self.search.error_score != "raise":
                values[np.isnan(values)] = self.search.error_score
            table[f"mean_{key}"], table[f"std_{key}"] = values.mean(1), values.std(1)
            if not timing:
                table |= {f"split{k}_{key}": values[:, k] for k in range(folds)}
            if key.startswith("test_"):
                by_score = rankdata(np.nan_to_num(-values.mean(1), nan=math.inf), "dense")
                by_size = rankdata(-fraction * worked, "dense")
                table[f"rank_{key}"] = rankdata(by_size * len(values) + by_score, "min").astype(int)
        return table
