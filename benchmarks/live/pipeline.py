"""A scikit-learn pipeline with a choice of four families, for `FabolasSearchCV` and for peers."""

import warnings

import numpy as np
from ConfigSpace import Categorical, EqualsCondition
from scipy.stats import loguniform
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.live.models import space_of
from fabolas_botorch.sklearn import FabolasSearchCV

FAMILIES = {
    "linear": LogisticRegression(),
    "forest": RandomForestClassifier(20, random_state=0),
    "boosting": HistGradientBoostingClassifier(max_iter=20, early_stopping=False, random_state=0),
    "network": MLPClassifier(max_iter=20, random_state=0),
}
RANGES = {
    "linear": {"C": (1e-4, 1e2)},
    "forest": {"max_features": (0.03, 0.3), "min_samples_leaf": (1e-5, 1e-2)},
    "boosting": {"learning_rate": (0.01, 1.0), "l2_regularization": (1e-3, 1e2)},
    "network": {"learning_rate_init": (1e-4, 0.1), "alpha": (1e-6, 10.0)},
}


def make(family="linear", **config):
    model = clone(FAMILIES[family]).set_params(**config)
    return Pipeline([("scale", StandardScaler()), ("model", model)])


def space():
    space = space_of({name: ends for each in RANGES.values() for name, ends in each.items()})
    space.add(Categorical("family", list(FAMILIES)))
    for family, ranges in RANGES.items():
        space.add([EqualsCondition(space[name], space["family"], family) for name in ranges])
    return space


def search(split, clock, seed):
    """Search as a user would. It times its own trials, so its incumbents are read afterwards."""
    distributions = [
        {"model": [FAMILIES[family]]} | {f"model__{n}": loguniform(*r) for n, r in ranges.items()}
        for family, ranges in RANGES.items()
    ]
    X, y, X_held, y_held = split
    cv = PredefinedSplit(np.repeat([-1, 0], [len(y), len(y_held)]))
    options = {"budget": clock.job.budget, "cv": cv, "refit": False, "random_state": seed}
    found = FabolasSearchCV(make(), distributions, **options)
    with warnings.catch_warnings(action="ignore"):  # of models that do not converge
        found.fit(np.concatenate([X, X_held]), np.concatenate([y, y_held]))
    trials = found.result_.trials.dropna(subset="incumbent")
    for seconds, incumbent in zip(trials.elapsed, trials.incumbent, strict=True):
        clock.recommend(_config(found.cv_results_["params"][incumbent]), at=seconds)
    clock.recommend(_config(found.best_params_), at=found.result_.elapsed)


def _config(params):
    (family,) = (name for name, model in FAMILIES.items() if type(model) is type(params["model"]))
    return {"family": family} | {name: params[f"model__{name}"] for name in RANGES[family]}
