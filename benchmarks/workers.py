"""How much sooner 8 workers reach one worker's final loss, on a simulated clock."""

import argparse
import heapq
import json
import time
from pathlib import Path

from benchmarks.problems import DEVELOPMENT, load_problem
from benchmarks.scoring import Curve, load_runs
from fabolas_botorch import Tuner
from fabolas_botorch.tuning._tuner import clock_of

WORKERS = 8


def run(problem, seed, workers, budget):
    """The tuner is one process, so its own time delays every worker that waits for a trial."""
    tuner = Tuner(problem.space, min_fraction=problem.min_fraction, budget=budget, seed=seed)
    training, start = 0.0, time.process_time()

    def now():
        return training + time.process_time() - start

    clock_of(tuner).follow_the_wall(now)
    running, curve = [], []
    while True:
        while len(running) < workers and not tuner.finished:
            trial = tuner.ask()
            loss, cost = problem.evaluate(trial.config, trial.fraction)
            heapq.heappush(running, (now() + cost, trial.id, trial, loss, cost))
        if not running or running[0][0] > budget:
            return {"curve": curve}
        end, _, *result = heapq.heappop(running)
        training += max(end - now(), 0)
        tuner.tell(*result)
        curve.append((now(), problem.evaluate(tuner.best_config, 1.0)[0]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--problems", nargs="+", default=[p for p in DEVELOPMENT if p != "svm"])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--out", type=Path, default=Path("results/workers"))
    args = parser.parse_args()
    for name in args.problems:
        problem, curves = load_problem(name, args.data), []
        # A quarter of the time is enough to see any speed-up above 4.
        for workers, budget in [(1, problem.budget), (WORKERS, problem.budget / 4)]:
            folder = args.out / name / str(workers)
            folder.mkdir(parents=True, exist_ok=True)
            for seed in range(args.seeds):
                if not (saved := folder / f"{seed}.json").exists():
                    saved.write_text(json.dumps(run(problem, seed, workers, budget)))
            curves.append(Curve(load_runs(folder), budget))
        loss = curves[0].final
        alone, together = (curve.time_to(loss) for curve in curves)
        outcome = (
            f"{together:,.0f} s ({alone / together:.1f}×)" if curves[1].final <= loss else "never"
        )
        print(
            f"{name}: {loss:.4f} after {alone:,.0f} s alone; {WORKERS} workers {outcome}",
            flush=True,
        )


if __name__ == "__main__":
    main()
