"""Race the tuners on a simulated clock, and report. Saved runs are not repeated."""

import argparse
import contextlib
import itertools
import json
from pathlib import Path

from benchmarks.clock import Clock, TimeIsUp
from benchmarks.peers import PEERS
from benchmarks.problems import BUDGETS, load_problem

OWN_LIMIT = 300  # seconds of a tuner's own time, after which its incumbent stands


def entrants(name):
    """The tuners that run on a problem by default."""
    if name == "svm-long":
        return ["optuna-gp"]
    everywhere = [peer for peer in PEERS if peer != "gibbon"] + ["auto", "paper", "paper-short"]
    return everywhere + ["gibbon"] * (name == "svm")


def run(problem, tuner, seed):
    clock = Clock(problem, OWN_LIMIT)
    checks = []
    with contextlib.suppress(TimeIsUp):
        if tuner in PEERS:
            PEERS[tuner](problem, seed, clock.evaluate_for_peer)
        else:
            from benchmarks.ours import OURS

            OURS[tuner](problem, seed, clock.evaluate, clock.recommend, checks)
    return {"curve": clock.curve, "trials": clock.trials, "own": clock.own, "checks": checks}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds svm_mnist/ and yahpo/")
    parser.add_argument("--problems", nargs="+", choices=BUDGETS, default=list(BUDGETS))
    parser.add_argument("--tuners", nargs="+", help="peers, strategies or ablations")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--out", type=Path, default=Path("results/race"))
    parser.add_argument("--no-report", action="store_true")
    args = parser.parse_args()
    problems = {name: load_problem(name, args.data) for name in args.problems}
    for seed, (name, problem) in itertools.product(range(args.seeds), problems.items()):
        for tuner in args.tuners or entrants(name):
            saved = args.out / name / tuner / f"{seed}.json"
            if not saved.exists():
                record = run(problem, tuner, seed)
                saved.parent.mkdir(parents=True, exist_ok=True)
                saved.with_suffix(".part").write_text(json.dumps(record))
                saved.with_suffix(".part").replace(saved)
                print(f"{name} {tuner} {seed}: {record['own']:.1f} s of its own", flush=True)
    if not args.no_report:
        from benchmarks.report import report

        report(args.out)


if __name__ == "__main__":
    main()
