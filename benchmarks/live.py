"""Tune a real model against the peers, each with the same processor time.

`benchmarks.tasks` says where the data come from.
"""

import argparse
import contextlib
import json
import multiprocessing
import signal
import time
from pathlib import Path

import numpy as np
from ConfigSpace import ConfigurationSpace, Float, Integer

from benchmarks import tasks
from benchmarks.clock import Trial
from benchmarks.measure import BOOSTING_RANGES
from benchmarks.peers import PEERS
from benchmarks.problems import Problem
from benchmarks.scoring import PEER_RULES, standard_error
from fabolas_botorch import Tuner, TuningFinished


def svm():
    space = ConfigurationSpace({"ln_C": (-10.0, 10.0), "ln_gamma": (-10.0, 10.0)})
    return tasks.task(tasks.fashion(), 20_000, tasks.svm), space, 1 / 128


def lightgbm():
    space = ConfigurationSpace()
    for name, ends in BOOSTING_RANGES.items():
        space.add((Integer if isinstance(ends[0], int) else Float)(name, ends, log=True))
    train = tasks.task(tasks.flights(), 300_000, tasks.boosted, tasks.cross_entropy, 20_000)
    return train, space, 1 / 64


TASKS = {"svm": svm, "lightgbm": lightgbm}


def tune(problem, tuner, seed, log):
    """Append the incumbents to `log` until the timer ends this process, even in mid-trial."""
    signal.setitimer(signal.ITIMER_PROF, problem.budget)
    trials = []

    def note(*incumbents):
        with log.open("a") as file:
            print(json.dumps(incumbents, default=np.generic.item), file=file)

    def evaluate_for_peer(config, fraction):
        loss, cost = problem.evaluate(config, fraction)
        trials.append(Trial(0, fraction, loss, cost, None, config))
        note(*(min(trials, key=rule).config for rule in PEER_RULES))
        return loss, cost

    if tuner in PEERS:
        return PEERS[tuner](problem, seed, evaluate_for_peer)
    ours = Tuner(problem.space, min_fraction=problem.min_fraction, budget=problem.budget, seed=seed)
    with contextlib.suppress(TuningFinished):
        while trial := ours.ask():
            ours.tell(trial, *problem.evaluate(trial.config, trial.fraction))
            note(ours.best_config)


def final_losses(problem, tuner, seed, saved):
    """On the full data: of our incumbent, or of a peer's by each rule."""
    if not saved.exists():
        log = saved.with_suffix(".log")
        log.write_text("[]\n")
        child = multiprocessing.Process(target=tune, args=(problem, tuner, seed, log))
        child.start()
        child.join()
        if child.exitcode not in (0, -signal.SIGPROF):
            raise SystemExit(f"{tuner} crashed")
        configs = json.loads(log.read_text().splitlines()[-1])
        saved.write_text(json.dumps([problem.evaluate(config, 1.0)[0] for config in configs]))
    return json.loads(saved.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=TASKS, default="svm")
    parser.add_argument("--tuners", nargs="+", default=["auto", "optuna-tpe", "flaml", "dehb"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--budget", type=float, default=60)
    parser.add_argument("--out", type=Path, default=Path("results/live"))
    args = parser.parse_args()
    train, space, min_fraction = TASKS[args.task]()

    def evaluate(config, fraction):
        start = time.process_time()
        return train(config, fraction), time.process_time() - start

    problem = Problem(space, min_fraction, args.budget, evaluate)
    args.out.mkdir(parents=True, exist_ok=True)
    for tuner in args.tuners:
        names = (f"{args.task}-{args.budget:g}-{tuner}-{seed}.json" for seed in range(args.seeds))
        runs = [final_losses(problem, tuner, i, args.out / name) for i, name in enumerate(names)]
        if not any(runs):
            print(f"{tuner}: no trial finished")
            continue
        losses = min(zip(*filter(None, runs), strict=True), key=np.mean)
        print(f"{tuner}: {np.mean(losses):.4f} ± {standard_error(losses):.4f}, {len(losses)} runs")


if __name__ == "__main__":
    main()
