"""Race the tuners on a simulated clock, and report. Saved runs are not repeated."""

import argparse
import contextlib
import itertools
import json
from pathlib import Path

import numpy as np

from benchmarks.clock import Clock, TimeIsUp
from benchmarks.loops import LOOPS
from benchmarks.ours import OURS
from benchmarks.peers import OTHER_PEERS, PEERS
from benchmarks.problems import PROBLEMS, load_problem
from benchmarks.report import report
from benchmarks.tables import TABLES

OWN_LIMIT = 60  # seconds of a tuner's own time, after which its incumbent stands


def tune(tuner, problem, seed, clock):
    if peer := (PEERS | OTHER_PEERS).get(tuner):
        peer(problem, seed, clock.evaluate)
    else:
        (OURS | LOOPS)[tuner](problem, seed, clock)


def run(tune, tuner, problem, seed, own_limit):
    clock = Clock(problem, own_limit)
    with contextlib.suppress(TimeIsUp):
        tune(tuner, problem, seed, clock)
    return {name: getattr(clock, name) for name in ("curve", "trials", "own", "checks", "before")}


def race(description, tune, tables, peers, out, report=report, ours=("auto",), load=load_problem):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="holds the public tables")
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=tables)
    parser.add_argument("--tuners", nargs="+", default=[*ours, *peers])
    parser.add_argument("--own-limit", type=float, default=OWN_LIMIT)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--out", type=Path, default=Path(out))
    parser.add_argument("--no-report", action="store_true")
    args = parser.parse_args()
    problems = {name: load(name, args.data) for name in args.problems}
    for name, problem in problems.items():
        problem.name = name
    for seed, (name, problem) in itertools.product(range(args.seeds), problems.items()):
        for tuner in args.tuners:
            saved = args.out / name / tuner / f"{seed}.json"
            if not saved.exists():
                record = run(tune, tuner, problem, seed, args.own_limit)
                saved.parent.mkdir(parents=True, exist_ok=True)
                saved.with_suffix(".part").write_text(json.dumps(record, default=np.generic.item))
                saved.with_suffix(".part").replace(saved)
                print(f"{name} {tuner} {seed}: {record['own']:.1f} s of its own", flush=True)
    if not args.no_report:
        report(args.out, problems, [*peers, *OTHER_PEERS])


if __name__ == "__main__":
    race(__doc__, tune, TABLES, PEERS, "results/race")
