"""Tune a real model against the peers, each with the same processor time.

`benchmarks.tasks` says where the data come from.
"""

import argparse
import itertools
import json
import multiprocessing
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import joblib
import numpy as np
from ConfigSpace import ConfigurationSpace, Float, Integer

from benchmarks import epochs, peers, tasks
from benchmarks.clock import Trial
from benchmarks.measure import BOOSTING_RANGES
from benchmarks.scoring import PEER_RULES, standard_error
from benchmarks.timing import table
from fabolas_botorch import minimize


@dataclass
class Live:
    """A problem whose trials are trained. With `max_epochs`, its objective is a generator."""

    objective: object
    space: ConfigurationSpace
    min_fraction: float
    budget: float
    rivals: tuple = "optuna-tpe", "flaml", "dehb"
    max_epochs: int | None = None

    def full_loss(self, config):
        result = self.objective(config, 1.0)
        return min(itertools.islice(result, self.max_epochs)) if self.max_epochs else result


def log_space(ranges):
    space = ConfigurationSpace()
    for name, ends in ranges.items():
        space.add((Integer if isinstance(ends[0], int) else Float)(name, ends, log=True))
    return space


def svm():
    space = ConfigurationSpace({"ln_C": (-10.0, 10.0), "ln_gamma": (-10.0, 10.0)})
    return Live(tasks.task(tasks.fashion(), 20_000, tasks.svm), space, 1 / 128, 30)


def lightgbm():
    train = tasks.task(tasks.flights(), 300_000, tasks.boosted, tasks.cross_entropy, 20_000)
    return Live(train, log_space(BOOSTING_RANGES), 1 / 64, 60)


def pytorch():
    ranges = {"lr": (1e-5, 0.1), "decay": (1e-5, 1.0), "width": (16, 512), "batch": (32, 1024)}
    space = log_space(ranges)
    space.add(Float("dropout", (0.0, 0.7)))
    train = tasks.network_epochs(tasks.fashion_pixels(), 50_000, 5000)
    return Live(train, space, 1 / 16, 60, ("tpe-hyperband", "tpe-median"), max_epochs=16)


TASKS = {task.__name__: task for task in (svm, lightgbm, pytorch)}


def tune(problem, tuner, seed, log):
    """Append the incumbents to `log` until the timer ends this process, even in mid-trial."""
    if tuner != "auto":
        import dehb, flaml, optuna  # noqa: E401, F401, I001  (nobody is charged for imports)
    signal.setitimer(signal.ITIMER_PROF, problem.budget)
    start, trials, training = time.process_time(), [], None

    def note(*incumbents):
        line = json.dumps([time.process_time() - start, incumbents], default=np.generic.item)
        with log.open("a") as file:
            print(line, file=file)

    def timed(config, share, call):
        before, loss = time.process_time(), call()
        trials.append(Trial(0, share, loss, time.process_time() - before, None, config))
        note(*(min(trials, key=rule).config for rule in PEER_RULES))
        return loss, trials[-1].cost

    def evaluate(config, fraction):
        return timed(config, fraction, lambda: problem.objective(config, fraction))

    def one_epoch(config, fraction, epoch, _):
        nonlocal training
        training = problem.objective(config, fraction) if epoch == 1 else training
        loss, seconds = timed(config, epoch, lambda: next(training))
        return [loss], seconds

    if tuner == "auto":
        minimize(
            problem.objective,
            problem.space,
            min_fraction=problem.min_fraction,
            max_epochs=problem.max_epochs,
            budget=problem.budget,
            seed=seed,
            callbacks=[lambda ours, _: note(ours.best_config)],
            progress=False,
        )
    elif problem.max_epochs:
        epochs.PEERS[tuner](problem, seed, one_epoch)
    else:
        peers.PEERS[tuner](problem, seed, evaluate)


def run(problem, tuner, seed, log):
    """Pairs of a time and the incumbents then: ours, or a peer's by each rule."""
    if not log.exists():
        (partial := log.with_suffix(".part")).write_text("[0, []]\n")
        child = multiprocessing.Process(target=tune, args=(problem, tuner, seed, partial))
        child.start()
        child.join()
        if child.exitcode not in (0, -signal.SIGPROF):
            raise SystemExit(f"{tuner} crashed")
        partial.replace(log)
    return [json.loads(line) for line in log.read_text().splitlines()]


def standing(runs, seconds, full_loss):
    """The incumbents' mean loss on the full data, by the rule that serves the tuner best."""
    incumbents = [[configs for then, configs in log if then <= seconds][-1] for log in runs]
    each = [[*map(full_loss, configs)] for configs in incumbents if configs]
    if not each:
        return "no trial finished"
    losses = min(zip(*each, strict=True), key=np.mean)
    some = f" ({len(each)} runs)" if len(each) < len(runs) else ""
    return f"{np.mean(losses):.4f} ± {standard_error(losses):.4f}{some}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=TASKS, default="svm")
    parser.add_argument("--tuners", nargs="+")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--budget", type=float)
    parser.add_argument("--out", type=Path, default=Path("results/live"))
    args = parser.parse_args()
    problem, rows = TASKS[args.task](), []
    problem.budget = args.budget or problem.budget
    full_loss = joblib.Memory(args.out / args.task, verbose=0).cache(problem.full_loss, ["self"])
    for tuner in args.tuners or ["auto", *problem.rivals]:
        names = (f"{problem.budget:g}-{tuner}-{seed}.jsonl" for seed in range(args.seeds))
        runs = [run(problem, tuner, i, args.out / args.task / name) for i, name in enumerate(names)]
        half = standing(runs, problem.budget / 2, full_loss) if tuner == "auto" else ""
        rows.append((tuner, standing(runs, np.inf, full_loss), half))
    print(table(rows, (args.task, "At the end", "After half the time")))


if __name__ == "__main__":
    main()
