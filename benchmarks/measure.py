"""Train every configuration of a table at every size, and write `measured/NAME.csv`."""

import argparse
import inspect
import itertools
import math
import time
from functools import partial

import pandas as pd
from scipy.stats import qmc

from benchmarks import tasks
from benchmarks.tables import OWN_TABLES

FRACTIONS = [1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1]
EPOCHS = [1, 2, 3, 4, 6, 8, 12, 16]
# Sampled on a log scale, and whole where both ends are.
BOOSTING_RANGES = {
    "n_estimators": (10, 300),
    "learning_rate": (0.01, 1.0),
    "num_leaves": (4, 256),
    "min_child_samples": (2, 1000),
    "colsample_bytree": (0.3, 1.0),
    "subsample": (0.3, 1.0),
    "reg_lambda": (0.001, 100.0),
    "reg_alpha": (0.001, 30.0),
}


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
    train = tasks.task(tasks.flights(), 100_000, tasks.boosted, tasks.cross_entropy, 10_000)
    return train, quasi_random(BOOSTING_RANGES, 256)


def letters():
    return tasks.task(tasks.letters(), 16_000, partial(tasks.boosted, n_estimators=20)), grid(
        learning_rate=[0.03, 0.1, 0.3, 0.6, 1.0],
        num_leaves=[4, 16, 64],
        min_child_samples=[2, 10, 50, 250],
        reg_lambda=[0.0, 0.3, 10.0],
    )


def network():
    shared = {
        "learning_rate_init": [1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1],
        "width": [16, 64, 256],
        "alpha": [1e-5, 1e-2, 1.0],
        "batch_size": [64, 256],
    }
    configs = grid(solver=["adam"], **shared) + grid(solver=["sgd"], **shared, momentum=[0.5, 0.9])
    return tasks.task(tasks.fashion(), 20_000, tasks.network), configs


def ridge():
    return tasks.task(tasks.letters(), 16_000, tasks.kernel_ridge), grid(
        gamma=[1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0],
        alpha=[1e-8, 1e-6, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0],
        landmarks=[50, 200, 600],
    )


def forest():
    return tasks.task(tasks.fashion(), 16_000, tasks.forest), grid(
        trees=["extra", "random"],
        max_features=[1, 3, 8, 20],
        min_samples_leaf=[1, 3, 10, 50],
        max_depth=[6, 12, 40],
        max_samples=[0.25, 1.0],
    )


def rounds():
    ranges = {name: ends for name, ends in BOOSTING_RANGES.items() if name != "n_estimators"}
    return tasks.boosting_rounds(tasks.flights(), 100_000, 16, 10_000), quasi_random(ranges, 128)


PLANS = {plan.__name__: plan for plan in (flights, letters, network, ridge, forest, rounds)}


def measurements(train, config, fraction):
    """One, or if training is a generator, one at each of `EPOCHS` with the seconds up to it."""

    def measured(loss):
        assert math.isfinite(loss), config
        return {"loss": round(loss, 5), "seconds": round(time.process_time() - start, 4)}

    start = time.process_time()
    result = train(config, fraction)
    if not inspect.isgenerator(result):
        return [measured(result)]
    curve = zip(range(1, max(EPOCHS) + 1), result, strict=False)
    return [{"epochs": epoch} | measured(loss) for epoch, loss in curve if epoch in EPOCHS]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=PLANS)
    for name in parser.parse_args().names:
        (train, configs), runs = PLANS[name](), []
        for config, fraction in itertools.product(configs, FRACTIONS):
            trial = config | {"fraction": fraction}
            runs += [trial | each for each in measurements(train, config, fraction)]
        pd.DataFrame(runs).to_csv(OWN_TABLES / f"{name}.csv", index=False)


if __name__ == "__main__":
    main()
