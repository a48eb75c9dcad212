"""Whether `regret` holds on the tables, and what a `tolerance` spends to end within it."""

import argparse
import json
from pathlib import Path

import numpy as np

from benchmarks.problems import load_problem
from benchmarks.tables import TABLES
from benchmarks.timing import table
from fabolas_botorch import Tuner

TOLERANCE = 0.1  # of the gap between the table's best and median loss
MOST_BUDGETS = 3  # after which a run is cut off
OVERHEAD = 0.06  # seconds a step, so that runs repeat


def run(problem, seed):
    """It has no budget, so that the tolerance alone ends it."""
    best = problem.full_losses.min()
    tolerance = TOLERANCE * (np.median(problem.full_losses) - best)
    options = {"min_fraction": problem.min_fraction, "seed": seed, "overhead": OVERHEAD}
    tuner = Tuner(problem.space, tolerance=tolerance, **options)
    while not tuner.finished and tuner.result.elapsed < MOST_BUDGETS * problem.budget:
        trial = tuner.ask()
        tuner.tell(trial, *problem.evaluate(trial.config, trial.fraction))
    result = tuner.result
    true = problem.evaluate(result.best_config, 1.0)[0] - best
    return {
        "holds": bool(true <= result.regret + 1e-12),
        "within": bool(true <= tolerance),
        "stopped": tuner.finished,
        "budgets": result.elapsed / problem.budget,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--problems", nargs="+", default=TABLES)
    parser.add_argument("--seeds", type=int, default=9)
    parser.add_argument("--out", type=Path, default=Path("results/stopping"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    runs = {name: [] for name in args.problems}
    for name in args.problems:
        problem = load_problem(name, args.data)
        for seed in range(args.seeds):
            if not (saved := args.out / f"{name}-{seed}.json").exists():
                saved.write_text(json.dumps(run(problem, seed)))
            runs[name].append(json.loads(saved.read_text()))
    runs["All"] = [each for group in runs.values() for each in group]
    rows = [
        (label, *(f"{np.mean([each[key] for each in group]):.0%}" for group in runs.values()))
        for key, label in [
            ("holds", "`regret` holds"),
            ("within", "ends within the tolerance"),
            ("stopped", "ends by itself"),
        ]
    ]
    spent = (f"{np.median([each['budgets'] for each in group]):.2f}" for group in runs.values())
    print(table([*rows, ("budgets spent, median", *spent)], ("", *runs)))


if __name__ == "__main__":
    main()
