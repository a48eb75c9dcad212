"""Windows and whole groups as the subsets of a search."""

import joblib
import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit
from sklearn.pipeline import Pipeline

from fabolas_botorch import StorageError, subsample
from fabolas_botorch.sklearn import FabolasSearchCV
from fabolas_botorch.sklearn._folds import Folds

ROWS = np.arange(1200)
X, NOISE = ROWS[:, None], np.random.default_rng(0).normal(size=1200)
HOLD_OUT = [(ROWS[:1000], ROWS[1000:])]


class Model(BaseEstimator):
    def __init__(self, c=1):
        self.c = c

    def fit(self, X, y=None, qid=None):
        self.is_window_ = (np.diff(X[:, 0]) == 1).all()
        self.last_, self.queries_ = X[-1, 0], qid
        return self

    def score(self, X, y=None):
        return float(self.is_window_ and self.last_ + 1 == X[0, 0])


class Classifier(ClassifierMixin, Model):
    pass


def folds(cv, y=NOISE, estimator=None, min_resources=None, **params):
    search = FabolasSearchCV(estimator or Model(), {}, cv=cv, min_resources=min_resources)
    return Folds(search, X, y, params, seed=5)


def is_as_released(folds):
    """Return whether the subsets and the hash in a store are those of released versions."""
    train = folds.splits[0][0]
    labels = None if folds.labels is None else folds.labels[train]
    rows = train[subsample(len(train), 1 / 8, stratify=labels, seed=5)]
    same_hash = folds.fingerprint == joblib.hash([X, folds.y, folds.splits, folds.params.fit, 5])
    assert np.array_equal(folds.subsets(1 / 8)[0][0], rows) == same_hash
    return same_hash


def are_whole(folds, groups, fraction):
    pairs = zip(folds.subsets(fraction), folds.splits, strict=True)
    return all(
        np.array_equal(rows, train[np.isin(groups[train], groups[rows])])
        for (rows, _), (train, _) in pairs
    )


@pytest.mark.parametrize("cv", [TimeSeriesSplit(2), HOLD_OUT])
def test_a_time_series_is_trained_on_its_latest_window(cv):
    search = FabolasSearchCV(Model(), {"c": [1, 2, 3]}, cv=cv, n_iter=3, random_state=0)
    results = search.fit(X, NOISE).cv_results_
    assert min(results["fraction"]) < 0.5
    assert set(results["mean_test_score"]) == {1.0}
    assert not is_as_released(folds(cv))


def test_a_window_keeps_every_class_and_ignores_groups_that_run_side_by_side():
    rare = folds(TimeSeriesSplit(2), ROWS == 10, Classifier())
    assert rare.subsets(1 / 8)[0][0].tolist() == [10, *range(351, 400)]
    panel = folds(list(TimeSeriesSplit(2).split(X)), groups=ROWS % 100)
    assert panel.subsets(1 / 8)[0][0].tolist() == list(range(350, 400))


def test_a_hold_out_split_of_shuffled_or_sorted_rows_keeps_its_random_subsets():
    shuffled = [(np.random.default_rng(0).permutation(1000), ROWS[1000:])]
    by_target = np.r_[np.sort(NOISE[:1000]), NOISE[1000:]]
    assert is_as_released(folds(shuffled))
    assert is_as_released(folds(KFold(3)))
    assert is_as_released(folds(HOLD_OUT, by_target))
    assert is_as_released(folds(HOLD_OUT, by_target > 0, Classifier()))
    assert not is_as_released(folds(HOLD_OUT, NOISE > 0, Classifier()))
    assert not is_as_released(folds(HOLD_OUT, ROWS / 10))


@pytest.mark.parametrize("routing", [False, True])
def test_subsets_hold_whole_groups(routing):
    with config_context(enable_metadata_routing=routing):
        found = folds(GroupKFold(3), NOISE > 0, Classifier(), groups=ROWS // 10)
    assert are_whole(found, ROWS // 10, 1 / 8)
    assert [len(rows) for rows, _ in found.subsets(1 / 8)] == [100] * 3
    assert not is_as_released(found)


def test_a_rankers_queries_stay_whole_and_the_smallest_size_is_true():
    queries, pipeline = ROWS // 100, Pipeline([("rank", Model())])
    with config_context(enable_metadata_routing=True):
        routed = folds(KFold(3), estimator=Model().set_fit_request(qid="query"), query=queries)
    for found in routed, folds(KFold(3), estimator=pipeline, rank__qid=queries):
        assert found.smallest_fraction(None) == 3 / 8
        assert len(found.subsets(3 / 8)[0][0]) == 300
        assert are_whole(found, queries, 3 / 8)
        with pytest.warns(UserWarning, match="min_resources is 10.*about 300 rows"):
            assert found.smallest_fraction(10) == 3 / 8


def test_a_few_large_groups_and_groups_of_one_row_give_the_subsets_that_they_gave():
    for groups in ROWS % 5, ROWS[::-1]:
        assert is_as_released(found := folds(GroupKFold(5), groups=groups))
        assert found.smallest_fraction(None) == 64 / 960


def test_a_store_is_refused_only_if_its_subsets_were_others(tmp_path):
    cv = list(KFold(2).split(X))
    options = {"cv": cv, "n_iter": 2, "random_state": 0, "storage": tmp_path / "search.db"}
    search = FabolasSearchCV(Model(), {"c": [1, 2, 3]}, **options).fit(X)
    with pytest.raises(StorageError, match="belongs to a search with other data"):
        search.fit(X, groups=ROWS // 10)
    whole = folds(TimeSeriesSplit(2), min_resources=400)
    assert whole.fingerprint == joblib.hash([X, NOISE, whole.splits, {}, 5])


def test_targets_may_be_sequences_and_an_empty_training_fold_is_named():
    tags = [["noun"] * (1 + row % 3) for row in ROWS]
    assert folds(HOLD_OUT, tags).subsets(1 / 100)[0][0].tolist() == list(range(990, 1000))
    with pytest.raises(ValueError, match="cv yields a split without training rows"):
        folds([(ROWS[:0], ROWS)])
