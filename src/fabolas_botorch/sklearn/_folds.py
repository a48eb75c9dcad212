"""Cross-validation on subsets of the training folds. The validation folds stay whole."""

import inspect
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone, is_classifier
from sklearn.model_selection import check_cv, cross_validate
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.parallel import Parallel, delayed

from fabolas_botorch._subsample import subsample
from fabolas_botorch.sklearn._routing import is_routing, route

FEWEST_ROWS = 64
ROWS_PER_CLASS = 8
SMALLEST_FRACTION = 1 / 512


class Folds:
    """The splits are made once, so every trial is scored on the same rows."""

    def __init__(self, search: Any, X: Any, y: Any, params: dict[str, Any], seed: int) -> None:
        self.search, self.X, self.y, self.seed = search, X, y, seed
        self.params = route(search, params)
        classifier = is_classifier(search.estimator)
        cv = check_cv(search.cv, y, classifier=classifier)
        splits = cv.split(X, y, **self.params.split)
        self.splits = [(_indices(train), _indices(test)) for train, test in splits]
        if not self.splits:
            raise ValueError("cv yields no splits. Was it an iterator that is used up?")
        self.rows = min(len(train) for train, _ in self.splits)
        self.labels = None
        dense = y is not None and not issparse(y)
        if classifier and dense and type_of_target(y) in ("binary", "multiclass"):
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

    def estimators(self, params: dict[str, Any]) -> list[Any]:
        """A new one for each fold."""
        estimator = clone(self.search.estimator).set_params(**clone(params, safe=False))
        return [clone(estimator) for _ in self.splits]

    def score(self, estimators: list[Any], splits: list[Any], keep: bool) -> dict[str, np.ndarray]:
        """What `cross_validate` returns. It is called fold by fold, to give each its weights.

        With `keep`, the `estimators` are replaced by the fitted ones.
        """
        search = self.search
        # Then one metric's error spares the others, but an error of `fit` arrives as text.
        lenient = isinstance(search.scorer_, dict) and search.error_score != "raise"
        folds = Parallel(n_jobs=search.n_jobs, pre_dispatch=search.pre_dispatch)(
            delayed(_cross_validate)(
                estimator,
                keep,
                self.X,
                self.y,
                cv=[split],
                scoring=self._scoring(*split),
                params=self.params.cross_validate,
                return_train_score=search.return_train_score,
                error_score=np.nan if lenient else "raise",
            )
            for estimator, split in zip(estimators, splits, strict=True)
        )
        if keep:
            estimators[:] = [fold.pop("estimator")[0] for fold in folds]
        return {key: np.concatenate([fold[key] for fold in folds]) for key in folds[0]}

    def _scoring(self, train: np.ndarray, test: np.ndarray) -> Any:
        weights = self.params.cross_validate.get("sample_weight")
        if weights is None or is_routing():
            return self.search.scoring

        def weighted(scorer: Callable[..., Any]) -> Callable[..., Any]:
            return partial(_weighted, scorer, [np.asarray(weights)[rows] for rows in (test, train)])

        if isinstance(scorers := self.search.scorer_, dict):
            return {name: weighted(scorer) for name, scorer in scorers.items()}
        return weighted(scorers)


def _cross_validate(estimator: Any, keep: bool, *arguments: Any, **options: Any) -> dict[str, Any]:
    """Without its check of the arguments' types, which refuses the sparse y that searches take."""
    if keep:  # it fits a clone, and a real one would forget the earlier epochs
        estimator.__sklearn_clone__ = partial(_itself_once, estimator)
    return inspect.unwrap(cross_validate)(estimator, *arguments, return_estimator=keep, **options)


def _itself_once(estimator: Any) -> Any:
    del estimator.__sklearn_clone__
    return estimator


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
