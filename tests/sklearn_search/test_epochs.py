import numpy as np
import pandas as pd
import pytest
from scipy.stats import loguniform
from sklearn.base import clone
from sklearn.ensemble import AdaBoostClassifier, GradientBoostingClassifier
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fabolas_botorch.sklearn._epochs import Epochs
from tests.sklearn_search.test_search import X, Y, search

RATE = {"learning_rate": loguniform(0.01, 2)}
BOOSTED = GradientBoostingClassifier(max_depth=2, random_state=0)
PASSES = SGDClassifier(tol=None, shuffle=False, learning_rate="constant", average=False)


@pytest.mark.parametrize(
    ("estimator", "distributions", "name", "warm"),
    [
        (BOOSTED, RATE, "n_estimators", True),
        (AdaBoostClassifier(random_state=0), RATE, "n_estimators", False),
        (clone(BOOSTED).set_params(n_estimators=2), RATE, "max_depth", False),
        (
            make_pipeline(StandardScaler(), PASSES),
            {"sgdclassifier__eta0": loguniform(1e-5, 0.1)},
            "sgdclassifier__max_iter",
            True,
        ),
    ],
)
def test_each_full_data_score_is_that_of_a_fresh_fit(estimator, distributions, name, warm):
    found = search(estimator, distributions, epochs=name, max_epochs=16, n_iter=12).fit(X, Y)
    results = pd.DataFrame(found.cv_results_)
    full = results[results.fraction == 1]
    for params, score in zip(full.params, full.mean_test_score, strict=True):
        fresh = clone(estimator).set_params(**params)
        assert score == pytest.approx(cross_val_score(fresh, X, Y, cv=3).mean())
    assert found.best_score_ == full.mean_test_score.max()
    assert found.best_estimator_.get_params().keys() >= found.best_params_.keys() >= {name}
    assert results[f"param_{name}"].nunique() > 2
    assert warm or found.result_.trials.resumes.isna().all()


@pytest.mark.parametrize(("seed", "warm"), [(0, True), (None, False)])
def test_no_warm_start_on_features_that_change_at_each_fit(seed, warm):
    pipeline = make_pipeline(RBFSampler(random_state=seed), PASSES)
    assert Epochs("sgdclassifier__max_iter", 8).can_warm_start(pipeline) == warm


def test_a_warm_start_grows_each_tree_once(monkeypatch):
    grown, grow = [], GradientBoostingClassifier._fit_stage

    def counting(self, *arguments, **options):
        grown.append(1)
        return grow(self, *arguments, **options)

    monkeypatch.setattr(GradientBoostingClassifier, "_fit_stage", counting)
    found = search(BOOSTED, RATE, epochs="n_estimators", max_epochs=16, n_iter=28, refit=False)
    trials = found.fit(X, Y).result_.trials
    assert trials.resumes.notna().any()
    assert len(grown) == 3 * np.sum(trials.epochs - trials.resumes.map(trials.epochs).fillna(0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": "n_estimators"}, "go together"),
        ({"max_epochs": 8}, "go together"),
        ({"epochs": "trees", "max_epochs": 8}, "must name a parameter"),
        ({"epochs": "learning_rate", "max_epochs": 8}, "param_distributions must not"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        search(BOOSTED, RATE, **options).fit(X, Y)
