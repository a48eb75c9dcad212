"""Tune a task with 20 full runs, given earlier runs of 50 trials on other tasks of its family."""

import argparse
import contextlib
import functools
import json
import types
from pathlib import Path

import numpy as np
import pandas as pd
from ConfigSpace import ConfigurationSpace

from benchmarks import peers
from benchmarks.clock import TimeIsUp
from benchmarks.plateaus import Task, read_tasks
from benchmarks.scoring import standard_error
from benchmarks.timing import table
from fabolas_botorch import Tuner

TRIALS, EARLIER_TRIALS, AFTER = 20, 50, (1, 5, 10, 20)


def ours(task, seed, evaluate, earlier=None, first=(), trials=TRIALS):
    space = dict.fromkeys(task.names, (0.0, 1.0))
    tuner = Tuner(
        space, min_fraction=1, max_trials=trials, seed=seed, overhead=0.0, earlier=earlier
    )
    for config in first:
        tuner.enqueue(config, 1.0)
    while not tuner.finished:
        trial = tuner.ask()
        tuner.tell(trial, *evaluate(trial.config, 1.0))
    return tuner.trials


def earlier_run(task, file):
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        ours(task, 0, task.evaluate, trials=EARLIER_TRIALS).to_csv(file)
    return pd.read_csv(file)


def configs_of(trials):
    return trials.filter(like="param_").rename(columns=lambda name: name.removeprefix("param_"))


def best_five(earlier):
    """Take the runs' best configurations in turn, and then their second best."""
    ranked = [configs_of(run.drop_duplicates("loss").sort_values("loss")) for run in earlier]
    in_turn = pd.concat([each.reset_index(drop=True) for each in ranked]).sort_index(kind="stable")
    return in_turn[:5].to_dict("records")


def zero_shot(task, seed, evaluate, earlier):
    from syne_tune.config_space import uniform
    from syne_tune.optimizer.schedulers.transfer_learning import transfer_learning_mixin, zero_shot

    space, evaluations = {name: uniform(0, 1) for name in task.names}, {}
    for i, run in enumerate(earlier):
        losses = run.loss.fillna(run.loss.max()).to_numpy().reshape(-1, 1, 1, 1)
        evaluations[str(i)] = transfer_learning_mixin.TransferLearningTaskEvaluations(
            space, configs_of(run), ["loss"], losses
        )

    class Seeded(zero_shot.ZeroShotTransfer):
        random_state = np.random.RandomState(seed)  # Syne Tune 0.16 uses it before it sets it.

    tuner = Seeded(space, "loss", evaluations, use_surrogates=True, random_seed=seed)
    while config := tuner.get_config():
        evaluate(config, 1.0)


def tune(tuner, task, seed, evaluate, earlier):
    space = ConfigurationSpace(dict.fromkeys(task.names, (0.0, 1.0)))
    problem = types.SimpleNamespace(space=space, min_fraction=1.0)
    {
        "cold": lambda: ours(task, seed, evaluate),
        "earlier": lambda: ours(task, seed, evaluate, earlier=earlier),
        "best-five": lambda: ours(task, seed, evaluate, first=best_five(earlier)),
        "last-best": lambda: evaluate(best_five(earlier)[0], 1.0),
        "warm-optuna-tpe": lambda: peers.PEERS["optuna-tpe"](
            problem, seed, evaluate, best_five(earlier)
        ),
        "warm-flaml": lambda: peers.flaml(problem, seed, evaluate, best_five(earlier)),
        "zero-shot": lambda: zero_shot(task, seed, evaluate, earlier),
    }[tuner]()


def places(tuner, task, seed, earlier):
    """Return the place of the best so far after each number of trials in `AFTER`."""

    def evaluate(config, fraction):
        if len(losses) == TRIALS:
            raise TimeIsUp
        losses.append((result := task.evaluate(config, fraction))[0])
        return result

    losses = []
    with contextlib.suppress(TimeIsUp):
        tune(tuner, task, seed, evaluate, earlier)
    return [float(np.log2(1 + (task.losses < min(losses[:count])).sum())) for count in AFTER]


TUNERS = ["earlier", "cold", "best-five", "last-best", "warm-optuna-tpe", "warm-flaml", "zero-shot"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds the folder tasks")
    parser.add_argument("--family", choices=["lcbench", "taskset"], default="lcbench")
    parser.add_argument("--tasks", choices=["development", "held-out"], default="held-out")
    parser.add_argument("--earlier", type=int, default=8, help="the most earlier runs")
    parser.add_argument("--tuners", nargs="+", default=TUNERS)
    parser.add_argument("--seeds", type=int, default=24, help="each takes the next task")
    parser.add_argument("--out", type=Path, default=Path("results/related"))
    args = parser.parse_args()
    tasks = {name: Task(runs) for name, runs in read_tasks(args.data, args.family)}
    names, folder = list(tasks), args.out / args.family
    # The earlier runs of LCBench are on its development tasks.
    today = names[args.tasks == "held-out" :: 2] if args.family == "lcbench" else names
    pool = names[::2] if args.family == "lcbench" else names
    run_on = functools.cache(lambda name: earlier_run(tasks[name], folder / f"{name}.csv"))
    rows = []
    for tuner in args.tuners:
        each = []
        for seed in range(args.seeds):
            name, random = today[seed % len(today)], np.random.default_rng(seed)
            count = 0 if tuner == "cold" else args.earlier
            if not (saved := folder / f"{tuner}-{count}" / f"{name}-{seed}.json").exists():
                others = [other for other in random.permutation(pool).tolist() if other != name]
                found = places(tuner, tasks[name], seed, list(map(run_on, others[:count])))
                saved.parent.mkdir(parents=True, exist_ok=True)
                saved.write_text(json.dumps(found))
            each.append(json.loads(saved.read_text()))
        rows.append(
            (tuner, *(f"{np.mean(p):.2f} ± {standard_error(p):.2f}" for p in np.transpose(each)))
        )
    print(table(rows, ("Place after", *map(str, AFTER))))


if __name__ == "__main__":
    main()
