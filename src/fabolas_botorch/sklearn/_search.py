"""The estimator."""

import time
import warnings
from copy import copy, deepcopy
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.metrics import check_scoring
from sklearn.utils import check_random_state, get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRouter, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from fabolas_botorch._checks import check_count, check_fraction
from fabolas_botorch.records import Location
from fabolas_botorch.search import Strategy
from fabolas_botorch.sklearn import _closing
from fabolas_botorch.sklearn._distributions import Distributions
from fabolas_botorch.sklearn._earlier_searches import earlier_runs
from fabolas_botorch.sklearn._folds import Folds
from fabolas_botorch.sklearn._routing import is_routing, router_of
from fabolas_botorch.sklearn._trials import Abort, Trials
from fabolas_botorch.tuning._managed import MAX_PAUSED, ManagedTuner
from fabolas_botorch.tuning._minimize import run_to_the_end
from fabolas_botorch.tuning._options import Options, Terms
from fabolas_botorch.tuning._result import Result

# The most of the budget that is kept for the full runs that `best_score_` needs. Set by hand.
RESERVE_SHARE = 0.7


class _Scorers(dict):
    """Scorers by name, as scikit-learn's searches have them. Calling it gives all the scores."""

    def __call__(self, *arguments: Any, **params: Any) -> dict[str, float]:
        return {name: scorer(*arguments, **params) for name, scorer in self.items()}


def _scorers(estimator: Any, scoring: Any) -> Any:
    scorer = check_scoring(estimator, scoring)
    if not isinstance(scoring, list | tuple | set | dict):
        return scorer
    named = scoring if isinstance(scoring, dict) else {name: name for name in scoring}
    return _Scorers({name: check_scoring(estimator, each) for name, each in named.items()})


def _delegate(name: str) -> Any:
    """Return a method that calls the best estimator's, and that exists only if that one does."""

    def exists(search: "FabolasSearchCV") -> bool:
        search._check_refit(name)
        return hasattr(getattr(search, "best_estimator_", search.estimator), name)

    def method(self: "FabolasSearchCV", X: Any) -> Any:
        check_is_fitted(self)
        return getattr(self.best_estimator_, name)(X)

    method.__name__, method.__doc__ = name, f"Call `{name}` of `best_estimator_`."
    return available_if(exists)(method)


class FabolasSearchCV(MetaEstimatorMixin, BaseEstimator):
    """`RandomizedSearchCV`'s interface, with FABOLAS choosing the parameters and the subset size.

    The untuned estimator is the baseline, whether or not its values are among those searched: the
    search does not end on anything that scores worse.

    With `max_fraction`, `best_params_` is a forecast for the full training folds, from scaling
    laws. It is cross-validated once on that share of the rows, as is the untuned estimator, and
    the budget keeps time for both. It may score worse there than what suits so few rows. An
    untuned estimator from outside the space has no forecast, and is kept until a trial beats it.

    Without `max_fraction`, `best_params_` and the untuned estimator are scored on the full training
    folds even past the budget. If that run of the best fails, up to 20 others are tried. With
    `epochs`, the untuned estimator trains for up to `max_epochs`.

    Splits whose training rows all come before their validation rows, as in `TimeSeriesSplit`, train
    on the latest window. A single hold-out does not count as one if its indices are shuffled, its
    targets are sorted, or its smallest window lacks a class.

    The groups of `qid` and `group_id` always stay whole. So do those of `groups`, unless a fold has
    only a few large ones (under about 25, of over 64 rows each), or they interleave in a time
    series. LightGBM's `group` holds sizes and not labels, and cannot be split into folds.

    Args:
        estimator: The scikit-learn estimator to tune.
        param_distributions: A dict of SciPy distributions and lists, a list of such dicts, or a
            `ConfigurationSpace`. An unbounded distribution is searched between its 0.1% and 99.9%
            quantiles, and most where it is densest.
        budget: Seconds for the search, including `best_score_` but not the refit.
        n_iter: The most trials. Without a budget, cost is counted in rows, so that `random_state`
            repeats the search.
        min_resources: The fewest training rows. By default it is the largest of 64, 8 times the
            number of classes and 1/512 of a training fold, so a rare class may have one row. That
            rises until whole groups add at most a third to it.
        max_fraction: The largest share of a training fold that any trial may use. Only the refit
            then trains on all rows.
        epochs: A parameter that is a second resource, such as "n_estimators" or "max_iter". One of
            scikit-learn's ensembles is carried on with `warm_start`, also as the last step of a
            pipeline whose other steps are seeded. It is scored at each halving of `max_epochs`, and
            each score is a row of `cv_results_`. Any other estimator is fitted afresh for each
            trial, and so is an ensemble with `oob_score`, class weights or early stopping.
            Histogram boosting is carried on only with `early_stopping=False`.
        max_epochs: That parameter's largest value. `best_params_` holds its best.
        scoring: The metric, or several, as for `RandomizedSearchCV`. An error in one that is not
            optimised only makes that one `error_score`.
        n_jobs: How many folds are fitted at once.
        refit: Whether to fit `best_estimator_`. With several metrics, it names the one to optimise.
        cv: How the data are split, as for `RandomizedSearchCV`.
        verbose: A value above 0 shows a progress bar.
        pre_dispatch: How many folds are handed to the workers ahead of time.
        random_state: The seed of the search and of the subsets.
        error_score: The score of a fit that fails, or "raise".
        return_train_score: Whether `cv_results_` also has scores on the training rows.
        storage: A SQLite file that keeps the search, so that the same `fit` can resume it. This
            needs an integer `random_state`. A file from other data, another estimator or other
            scoring code is refused.
        earlier: Searches on related tasks, such as last week's `result_`, as for `Tuner`. Their
            `storage` files serve too.
        limits: As for `Tuner`, on "fit_time", "score_time" or any metric of `scoring`, each as its
            mean over the full training folds. If nothing meets them, `best_params_` comes nearest,
            with a warning. "fit_time" is always that of a fresh fit.

    Attributes:
        best_params_: The parameters that are best on the full training folds.
        best_score_: Their mean score there, or with `max_fraction`, on that share of the rows.
            The score that is forecast for all rows is then `1 − result_.answer.loss`.
        best_index_: The place of that score in `cv_results_`, where it has the first rank.
        best_estimator_: The estimator with `best_params_`, fitted on all the data.
        cv_results_: A row for each trial, with its `fraction` and `n_resources` (training rows).
        result_: The search's `Result`, for its `answer` and the plots. Its loss is 1 − score. With
            `max_fraction`, its trials lack the closing one of `best_params_`. Without a budget, its
            costs are rows. It takes and shows your parameters' values, as does `load` of the
            `storage`, which knows only those that were tried and interpolates between them. The
            models do not see an untuned estimator from outside the space, so `predict` refuses it,
            and the plots show the best inside.

    Example:
        >>> from sklearn.datasets import load_iris
        >>> from sklearn.svm import SVC
        >>> from fabolas_botorch.sklearn import FabolasSearchCV
        >>> search = FabolasSearchCV(SVC(), {"C": [0.001, 1, 10]}, n_iter=6, random_state=0)
        >>> search.fit(*load_iris(return_X_y=True)).best_score_ > 0.9
        True
    """

    def __init__(
        self,
        estimator: Any,
        param_distributions: Any,
        *,
        budget: float | None = None,
        n_iter: int | None = None,
        min_resources: int | None = None,
        max_fraction: float | None = None,
        epochs: str | None = None,
        max_epochs: int | None = None,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        random_state: Any = None,
        error_score: float | str = np.nan,
        return_train_score: bool = False,
        storage: Location | None = None,
        earlier: Any = None,
        limits: Any = None,
    ) -> None:
        self.estimator = estimator
        self.param_distributions = param_distributions
        self.budget = budget
        self.n_iter = n_iter
        self.min_resources = min_resources
        self.max_fraction = max_fraction
        self.epochs = epochs
        self.max_epochs = max_epochs
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.refit = refit
        self.cv = cv
        self.verbose = verbose
        self.pre_dispatch = pre_dispatch
        self.random_state = random_state
        self.error_score = error_score
        self.return_train_score = return_train_score
        self.storage = storage
        self.earlier = earlier
        self.limits = limits

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Search for the best parameters, and refit the estimator with them.

        Args:
            X: The training data, with a row for each example.
            y: The targets, if the estimator needs any.
            params: `groups` goes to `cv`, and all else to the estimator's `fit`. `sample_weight`
                also goes to the scorer.

        Returns:
            The search itself.
        """
        self._check_arguments()
        if y is None and get_tags(self).target_tags.required:
            raise ValueError("estimator requires y to be passed, but the target y is None.")
        X, y = indexable(X, y)
        random = check_random_state(self.random_state)
        self.scorer_ = _scorers(self.estimator, self.scoring)
        folds = Folds(self, X, y, params, seed=random.randint(2**31))
        distributions = Distributions(self.param_distributions, random, self.estimator.get_params())
        trials = Trials(self, distributions, folds)
        try:
            self.result_, answer = self._search(trials)
        except Abort as abort:
            raise abort.__cause__ or abort from None
        trials.warn_of_failures()
        self.cv_results_ = results = trials.table(first=answer if folds.is_capped else None)
        self.n_splits_ = len(folds.splits)
        self.multimetric_ = isinstance(self.scorer_, dict) or trials.metrics != ["score"]
        if callable(self.refit):
            self.best_index_ = self.refit(results)
        else:
            self.best_index_ = answer
            self.best_score_ = float(results[f"mean_test_{trials.metric}"][self.best_index_])
        if folds.is_capped and self.best_index_ == answer:  # Only a forecast can tell.
            if (forecast := self.result_.answer) and not forecast.meets_limits:
                chance = f"{forecast.chance_within_limits:.0%}"
                message = f"best_params_ have a chance of only {chance} to meet the limits."
                warnings.warn(message, stacklevel=2)
        elif trials.excess(trials.evaluations[self.best_index_]) > 0:
            warnings.warn("best_params_ do not meet the limits, but come nearest.", stacklevel=2)
        self.best_params_ = results["params"][self.best_index_]
        if self.refit:
            best = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
            start = time.perf_counter()
            self.best_estimator_ = best.fit(X, *([] if y is None else [y]), **folds.params.fit)
            self.refit_time_ = time.perf_counter() - start
        return self

    def score(self, X: Any, y: Any = None, **params: Any) -> float:
        """Return the score of `best_estimator_` on X and y, by `scoring`."""
        self._check_refit("score")
        check_is_fitted(self)
        if is_routing():
            params = process_routing(self, "score", **params).scorer.score
        metric = self.refit if isinstance(self.refit, str) else "score"
        scorer = self.scorer_[metric] if isinstance(self.scorer_, dict) else self.scorer_
        score = scorer(self.best_estimator_, X, y, **params)
        return score[metric] if isinstance(score, dict) else score

    def get_metadata_routing(self) -> MetadataRouter:
        """Return where the search sends its arguments, for scikit-learn's metadata routing."""
        return router_of(self)

    predict = _delegate("predict")
    predict_proba = _delegate("predict_proba")
    predict_log_proba = _delegate("predict_log_proba")
    decision_function = _delegate("decision_function")
    score_samples = _delegate("score_samples")
    transform = _delegate("transform")
    inverse_transform = _delegate("inverse_transform")

    classes_ = property(lambda self: self.best_estimator_.classes_)
    n_features_in_ = property(lambda self: self.best_estimator_.n_features_in_)
    feature_names_in_ = property(lambda self: self.best_estimator_.feature_names_in_)

    def __sklearn_clone__(self) -> Self:
        """Share `earlier`, which is only read. A clone of a fitted search would have no trials."""
        bare = copy(self)
        bare.earlier = None
        twin = BaseEstimator.__sklearn_clone__(bare)
        twin.earlier = self.earlier
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "best_params_")

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), deepcopy(get_tags(self.estimator))
        tags.estimator_type = inner.estimator_type
        tags.classifier_tags, tags.regressor_tags = inner.classifier_tags, inner.regressor_tags
        tags.input_tags, tags.target_tags = inner.input_tags, inner.target_tags
        tags.transformer_tags = inner.transformer_tags
        tags.non_deterministic = self.budget is not None
        return tags

    def _search(self, trials: Trials) -> tuple[Result, int]:
        """Return the result, and the place of its answer's score in `cv_results_`."""
        folds, epochs = trials.folds, trials.epochs
        distributions, earlier, max_trials = trials.distributions, self.earlier, self.n_iter
        is_one_full_run = max_trials == 1 and not folds.is_capped
        smallest = 1.0 if is_one_full_run else folds.smallest_fraction(self.min_resources)
        if max_trials and folds.is_capped:  # The closing trials count, but for an outside one.
            max_trials = max(max_trials - 1 - bool(distributions.baseline), 1)
        options = Options.of(
            {
                "space": distributions.space,
                "min_fraction": smallest,
                "max_fraction": self.max_fraction,
                "max_epochs": self.max_epochs,
                "budget": self.budget,
                "max_trials": max_trials,
                "initial": [distributions.baseline] if distributions.baseline else None,
                "earlier": None
                if earlier is None
                else earlier_runs(earlier, self.param_distributions, self.limits or ()),
                "limits": self.limits or {},
                "callbacks": [_closing.keep_time_for_scoring] * folds.is_capped,
                "seed": folds.seed,
                "strategy": Strategy(reserve_share=RESERVE_SHARE),
                "storage": self.storage,
                "overhead": smallest * folds.rows if self.budget is None else None,
            }
        )
        options.space.outside = distributions.untuned
        terms = Terms("rows" if self.budget is None else "seconds", "min_resources")
        tuner = ManagedTuner(
            replace(options, has_untuned_baseline=not distributions.baseline, terms=terms),
            MAX_PAUSED if epochs and epochs.can_warm_start(self.estimator) else 0,
        )
        try:
            trials.restore(tuner.run.history)
            if folds.is_capped:  # A stored search may have no more time than that.
                _closing.keep_time_for_scoring(tuner)
            run_to_the_end(tuner, trials.objective, progress=self.verbose > 0)
            if trials.errors and not any(e.config and e.scores for e in trials.evaluations):
                raise trials.errors[-1]  # The untuned estimator must not hide a misspelt name.
            close = _closing.score_the_forecast if folds.is_capped else _closing.measure_the_best
            answer = close(tuner, trials)
        except ValueError as error:  # With no result, the estimator's own error says more.
            raise (trials.errors[-1] if trials.errors else error) from None
        finally:
            tuner.end()
        if answer is None:
            cause = trials.errors[-1] if trials.errors else None
            where = "at max_fraction" if folds.is_capped else "on the full data"
            raise ValueError(f"The best parameters on subsets fail {where}.") from cause
        return tuner.result, answer

    def _check_arguments(self) -> None:
        if self.budget is None and self.n_iter is None:
            raise ValueError("FabolasSearchCV needs a budget in seconds, or n_iter.")
        for name in ("n_iter", "min_resources"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        if self.max_fraction is not None:
            check_fraction("max_fraction", self.max_fraction)
        if self.storage is not None and not isinstance(self.random_state, Integral):
            raise ValueError("storage needs an integer random_state, for the same subsets again.")
        if self.budget is None and "cost" in (self.limits or ()):
            raise ValueError('limits cannot have "cost" without a budget: limit "fit_time".')
        if self.error_score != "raise" and not isinstance(self.error_score, Real):
            raise ValueError(f'error_score must be a number or "raise", not {self.error_score!r}.')

    def _check_refit(self, name: str) -> None:
        if not self.refit:
            raise AttributeError(f"{name} needs `best_estimator_`, but refit is False.")
