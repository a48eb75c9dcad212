"""Measure our tables again: `python -m benchmarks.tables.measure NAME` writes `NAME.csv`."""

import itertools
import sys
from functools import partial

import pandas as pd
from scipy.stats import qmc
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

from benchmarks.live import data, models
from benchmarks.live.models import BOOSTING, boosted, fitting
from benchmarks.tables.problems import OURS
from fabolas_botorch.benchmark._job import timed

FRACTIONS = [1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1]
EPOCHS = [1, 2, 3, 4, 6, 8, 12, 16]


def grid(**axes):
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def quasi_random(ranges, count):
    def value(u, low, high):
        x = low * (high / low) ** u
        return round(x) if isinstance(low, int) else float(f"{x:.3g}")

    points = qmc.Sobol(len(ranges), seed=0).random(count)
    return [
        {name: value(u, *ranges[name]) for name, u in zip(ranges, point, strict=True)}
        for point in points
    ]


def flights():
    train = fitting(data.split(data.flights(), 100_000, 10_000), boosted, models.cross_entropy)
    return train, quasi_random(BOOSTING, 256)


def letters():
    split = data.split(data.letters(), 16_000, 4000)
    return fitting(split, partial(boosted, n_estimators=20)), grid(
        learning_rate=[0.03, 0.1, 0.3, 0.6, 1.0],
        num_leaves=[4, 16, 64],
        min_child_samples=[2, 10, 50, 250],
        reg_lambda=[0.0, 0.3, 10.0],
    )


def network():
    def make(width, **config):
        return MLPClassifier([width], max_iter=8, random_state=0, **config)

    shared = {
        "learning_rate_init": [1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1],
        "width": [16, 64, 256],
        "alpha": [1e-5, 1e-2, 1.0],
        "batch_size": [64, 256],
    }
    configs = grid(solver=["adam"], **shared) + grid(solver=["sgd"], **shared, momentum=[0.5, 0.9])
    return fitting(data.split(data.fashion(), 20_000, 4000), make), configs


def ridge():
    def make(gamma, alpha, landmarks):
        features = Nystroem(gamma=gamma, n_components=landmarks, random_state=0)
        return make_pipeline(features, RidgeClassifier(alpha))

    return fitting(data.split(data.letters(), 16_000, 4000), make), grid(
        gamma=[1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0],
        alpha=[1e-8, 1e-6, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0],
        landmarks=[50, 200, 600],
    )


def forest():
    def make(trees, **config):
        kind = {"extra": ExtraTreesClassifier, "random": RandomForestClassifier}[trees]
        return kind(15, bootstrap=True, random_state=0, **config)

    return fitting(data.split(data.fashion(), 16_000, 4000), make), grid(
        trees=["extra", "random"],
        max_features=[1, 3, 8, 20],
        min_samples_leaf=[1, 3, 10, 50],
        max_depth=[6, 12, 40],
        max_samples=[0.25, 1.0],
    )


def rounds():
    ranges = {name: ends for name, ends in BOOSTING.items() if name != "n_estimators"}
    split = data.split(data.flights(), 100_000, 10_000)
    return models.boosting_rounds(split, 16), quasi_random(ranges, 128)


PLANS = {plan.__name__: plan for plan in (flights, letters, network, ridge, forest, rounds)}


def measure(name):
    (objective, configs), rows = PLANS[name](), []
    for config, fraction in itertools.product(configs, FRACTIONS):
        training, spent = timed(objective)(config, fraction), 0.0
        for epoch, (loss, seconds) in enumerate(itertools.islice(training, max(EPOCHS)), 1):
            spent += seconds
            facts = {"epochs": epoch, "loss": round(loss, 5), "seconds": round(spent, 4)}
            rows.append(config | {"fraction": fraction} | facts)
    runs = pd.DataFrame(rows).query("epochs in @EPOCHS")
    runs = runs if runs.epochs.max() > 1 else runs.drop(columns="epochs")
    runs.to_csv(OURS / f"{name}.csv", index=False)


if __name__ == "__main__":
    measure(sys.argv[1])
