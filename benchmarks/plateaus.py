"""Tune tables of scattered configurations without subsets, where neighbours give equal losses."""

import argparse
import json
from pathlib import Path

import numpy as np
import optuna
import pandas as pd

from benchmarks.scoring import standard_error
from fabolas_botorch import Tuner

TRIALS = 50
ON_LOG_SCALE = ["batch_size", "learning_rate", "max_units", "momentum"]


def read_tasks(data, family):
    """Return the name and the runs of each task, with its parameters on their own scales."""
    if family == "lcbench":
        runs = pd.read_csv(data / "tasks/lcbench_final.csv.gz")
        runs[ON_LOG_SCALE] = np.log(runs[ON_LOG_SCALE].astype(float))
    else:  # A run that diverged counts with the worst loss.
        runs = pd.read_csv(data / "tasks/taskset_imdb_rnn.csv.gz")
        runs = runs[runs.epochs == runs.epochs.max()].fillna({"loss": runs.loss.max()})
        for name in runs.columns.difference(["task", "epochs", "loss"]):
            runs[name] = np.log(1 - runs[name] if name.startswith("beta") else runs[name])
    return list(runs.groupby("task"))


class Task:
    """One data set. A trial takes the loss of the nearest of its configurations."""

    def __init__(self, runs):
        values = runs.drop(columns=["task", "epochs", "loss"]).astype(float)
        self.names, self.losses = list(values), runs.loss.to_numpy()
        self.points = ((values - values.min()) / (values.max() - values.min())).to_numpy()

    def evaluate(self, config, fraction):
        return float(self.losses[self.nearest(config)]), 1.0

    def nearest(self, config):
        return int(np.square(self.points - [config[n] for n in self.names]).sum(1).argmin())


def ours(task, seed):
    space = dict.fromkeys(task.names, (0.0, 1.0))
    tuner = Tuner(space, min_fraction=1, max_trials=TRIALS, seed=seed, overhead=0.0)
    while not tuner.finished:
        yield (network := task.nearest((trial := tuner.ask()).config))
        tuner.tell(trial, task.losses[network], cost=1.0)


def with_optuna(task, sampler):
    study = optuna.create_study(sampler=sampler)
    for trial in (study.ask() for _ in range(TRIALS)):
        yield (network := task.nearest({n: trial.suggest_float(n, 0, 1) for n in task.names}))
        study.tell(trial, task.losses[network])


TUNERS = {
    "auto": ours,
    "optuna-tpe": lambda task, seed: with_optuna(task, optuna.samplers.TPESampler(seed=seed)),
    "random": lambda task, seed: with_optuna(task, optuna.samplers.RandomSampler(seed=seed)),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds tasks/lcbench_final.csv.gz")
    parser.add_argument("--tuners", nargs="+", default=list(TUNERS))
    parser.add_argument("--tasks", choices=["development", "held-out"], default="held-out")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("results/plateaus"))
    args = parser.parse_args()
    optuna.logging.set_verbosity("ERROR")
    tasks = read_tasks(args.data, "lcbench")
    for tuner in args.tuners:
        places, distinct = [], []
        for number, (name, runs) in list(enumerate(tasks))[args.tasks == "held-out" :: 2]:
            task = Task(runs)
            for seed in range(args.seeds):
                if not (saved := args.out / tuner / f"{name}-{seed}.json").exists():
                    saved.parent.mkdir(parents=True, exist_ok=True)
                    saved.write_text(json.dumps(list(TUNERS[tuner](task, 100 * number + seed))))
                tried = json.loads(saved.read_text())
                places.append(np.log2(1 + (task.losses < task.losses[tried].min()).sum()))
                distinct.append(len(set(tried)))
        place = f"{np.mean(places):.2f} ± {standard_error(places):.2f}"
        print(f"| {tuner} | {place} | {np.mean(distinct):.0f} |", flush=True)


if __name__ == "__main__":
    main()
