"""Tune on a quarter of each table's rows, and forecast the incumbent's loss on all of them."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.stopping import OVERHEAD
from benchmarks.tables import FULL_RUNS, TABLES, load_table
from benchmarks.timing import table
from fabolas_botorch import minimize

FACTOR = 4


def run(problem, seed):
    """Whether the interval holds, its width in log loss, and the predicted over the true cost."""
    best = problem.full_losses.argsort(kind="stable")[: len(problem.configs) // 10]
    seconds = np.median([problem.evaluate(problem.configs[i], 1 / FACTOR)[1] for i in best])
    result = minimize(
        lambda config, fraction: problem.evaluate(config, fraction / FACTOR),
        problem.space,
        min_fraction=FACTOR * problem.min_fraction,
        budget=FULL_RUNS * seconds,
        seed=seed,
        overhead=OVERHEAD,
        progress=False,
    )
    loss, cost = problem.evaluate(result.best_config, 1.0)
    p = result.predict(result.best_config, FACTOR)
    return p.lower <= loss <= p.upper, np.log(p.upper / p.lower), p.seconds / cost


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=9)
    args = parser.parse_args()
    problems = {name: load_table(name, args.data) for name in TABLES}
    runs = {n: np.array([run(p, seed) for seed in range(args.seeds)]) for n, p in problems.items()}
    runs["All"] = np.concatenate(list(runs.values()))
    rows = [
        ("the interval holds", *(f"{each[:, 0].mean():.0%}" for each in runs.values())),
        ("its width in log loss", *(f"{np.median(each[:, 1]):.2f}" for each in runs.values())),
        ("predicted over true cost", *(f"{np.median(each[:, 2]):.2f}" for each in runs.values())),
    ]
    print(table(rows, ("", *runs)))


if __name__ == "__main__":
    main()
