"""List the benchmarks, run or resume one, show its tables, or write them all into the manual.

A benchmark is a module with three names: its `CASES`, a function `run(case, options)` that gives
the facts of one case, and a function `tables(runs)` that turns those facts into Markdown tables.
"""

import argparse
import importlib
import sys
import traceback
from pathlib import Path

from benchmarks import manual
from benchmarks.saved import Saved

ABOUT = {
    "live.race": "real training on six jobs, against Optuna, FLAML and DEHB",
    "live.retuning": "real training after the data has doubled, with and without `earlier`",
    "live.scaling": "real training for a target that the search never trains",
    "tables.race": "nine tables of training runs, against seven peers and BoTorch loops",
    "tables.epochs": "two tables with epochs, against pruners",
    "tables.retuning": "the tables with an earlier run, a misleading one, or a belief",
    "tables.related": "earlier runs on other tasks of a family",
    "tables.limits": "the tables under a limit on the training time",
    "tables.workers": "eight simulated workers against one",
    "tables.stopping": "whether `regret` and the forecasts past the data hold",
    "tables.ablations": "the search without one of its parts",
    "scaling.race": "language models and made-up bowls, for a target that cannot run",
    "speed.steps": "the seconds of a step, of the acquisition and of the sampler, and memory",
    "speed.device": "the device tests, and batches of runs on a CPU or a GPU",
    "reliability.promises": "the answer's promises, on random mixes of all features",
    "reliability.faults": "hangs, kills and segfaults, in trials and in the tuner",
}


def run(benchmark, saved, options):
    """Run the cases that are not saved yet, and return how many of them failed."""
    cases = sorted((c for c in benchmark.CASES if c.seed < options.seeds), key=lambda c: c.seed)
    for field, wanted in ("problem", options.problems), ("method", options.methods):
        known = list(dict.fromkeys(getattr(case, field) for case in benchmark.CASES))
        if unknown := [name for name in wanted or [] if name not in known]:
            sys.exit(f"There is no such case: {unknown[0]!r}. The {field}s are {', '.join(known)}.")
        cases = [case for case in cases if getattr(case, field) in (wanted or known)]
    if options.again:
        saved.drop(cases)
    failures = 0
    for number, case in enumerate(cases, 1):
        if case not in saved:
            print(f"{number} of {len(cases)}:", *case, file=sys.stderr, flush=True)
            try:
                saved.add(case, benchmark.run(case, options))
            except Exception:  # The other cases may still work, as when memory runs out.
                traceback.print_exc()
                failures += 1
    return failures


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("action", nargs="?", choices=["list", "run", "show", "manual"], default="list")
    add("name", nargs="?", choices=ABOUT, metavar="name", help="of a benchmark, as listed")
    add("--problems", nargs="+", help="run only these")
    add("--methods", nargs="+", help="run only these")
    add("--seeds", type=int, default=sys.maxsize, help="run at most this many")
    add("--again", action="store_true", help="forget the chosen cases' saved results first")
    add("--data", type=Path, default=Path("data"), help="the folder of the public tables")
    add("--results", type=Path, help=f"their folder: results, or for the manual, {manual.RESULTS}")
    options = parser.parse_args(arguments)
    if options.action == "list":
        return print("\n".join(f"{name:22}{text}" for name, text in ABOUT.items()))
    if options.action == "manual":
        return manual.write([options.name] if options.name else ABOUT, options.results)
    if options.name is None:
        parser.error(f"{options.action} needs the name of a benchmark.")
    options.results = options.results or Path("results")
    benchmark = importlib.import_module(f"benchmarks.{options.name}")
    saved = Saved(options.results, options.name)
    failures = run(benchmark, saved, options) if options.action == "run" else 0
    if len(runs := saved.frame()):
        print(*benchmark.tables(runs).values(), sep="\n\n")
    if failures or not len(runs):
        sys.exit(f"{failures} cases failed, and {saved.file} holds {len(runs)} results.")


if __name__ == "__main__":
    main()
