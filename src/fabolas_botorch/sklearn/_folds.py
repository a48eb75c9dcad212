"""Cross-validation on subsets of the training folds. The validation folds stay whole."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.model_selection import check_cv, cross_validate
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.parallel import Parallel, delayed

from fabolas_botorch._subsample import subsample

FEWEST_ROWS = 64
ROWS_PER_CLASS = 8
SMALLEST_FRACTION = 1 / 512


class Folds:
    """The splits are made once, so every trial is scored on the same rows."""

    def __init__(self, search: Any, X: Any, y: Any, params: dict[str, Any], seed: int) -> None:
        self.search, self.X, self.y, self.params, self.seed = search, X, y, dict(params), seed
        classifier = is_classifier(search.estimator)
        cv = check_cv(search.cv, y, classifier=classifier)
        splits = cv.split(X, y, self.params.pop("groups", None))
        self.splits = [(_indices(train), _indices(test)) for train, test in splits]
        if not self.splits:
            raise ValueError("cv yields no splits. Was it an iterator that is used up?")
        self.rows = min(len(train) for train, _ in self.splits)
        self.labels = None
        if classifier and y is not None and type_of_target(y) in ("binary", "multiclass"):
            self.labels = np.asarray(y).ravel()

    def smallest_fraction(self, rows: int | None) -> float:
        if rows is None:
            classes = 0 if self.labels is None else len(set(self.labels))
            rows = max(FEWEST_ROWS, ROWS_PER_CLASS * classes, round(SMALLEST_FRACTION * self.rows))
        return min(rows / self.rows, 1.0)

    def subsets(self, fraction: float) -> list[tuple[np.ndarray, np.ndarray]]:
        def subset(train: np.ndarray) -> np.ndarray:
            labels = None if self.labels is None else self.labels[train]
            return train[subsample(len(train), fraction, stratify=labels, seed=self.seed)]

        return [(subset(train), test) for train, test in self.splits]

    def score(self, params: dict[str, Any], splits: list[Any]) -> dict[str, np.ndarray]:
        """What `cross_validate` returns. It is called fold by fold, to give each its weights."""
        search = self.search
        estimator = clone(search.estimator).set_params(**clone(params, safe=False))
        folds = Parallel(n_jobs=search.n_jobs, pre_dispatch=search.pre_dispatch)(
            delayed(cross_validate)(
                estimator,
                self.X,
                self.y,
                cv=[split],
                scoring=self._scoring(*split),
                params=self.params,
                return_train_score=search.return_train_score,
                error_score="raise",
            )
            for split in splits
        )
        return {key: np.concatenate([fold[key] for fold in folds]) for key in folds[0]}

    def _scoring(self, train: np.ndarray, test: np.ndarray) -> Any:
        weights = self.params.get("sample_weight")
        if weights is None or get_config()["enable_metadata_routing"]:
            return self.search.scoring
        weights = np.asarray(weights)
        return partial(_weighted, self.search.scorer_, [weights[test], weights[train]])


def _weighted(scorer: Callable[..., Any], weights: list[np.ndarray], *arguments: Any) -> Any:
    """`cross_validate` scores the validation rows, then the training rows, and weighs neither."""
    try:
        return scorer(*arguments, sample_weight=weights.pop(0))
    except TypeError as error:
        if "sample_weight" not in str(error):
            raise
        warnings.warn("scoring takes no sample_weight, so scores are not weighted.", stacklevel=2)
        return scorer(*arguments)


def _indices(rows: Any) -> np.ndarray:
    rows = np.asarray(rows)
    return np.flatnonzero(rows) if rows.dtype == bool else rows
