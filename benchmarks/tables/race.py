"""Race the tuner, other tuners and plain BoTorch loops on the nine tables."""

import math
from functools import partial

from benchmarks.manual import table
from benchmarks.saved import cases
from benchmarks.tables import scores
from benchmarks.tables.problems import DEVELOPMENT, HELD_OUT, TABLES, load
from benchmarks.tuners import loops, ours
from benchmarks.tuners.peers import PEERS
from fabolas_botorch.benchmark._clock import Clock

RIVALS = ["flaml", "dehb", "tpe-halving", "random-halving", "asha-cqr", "optuna-gp", "optuna-tpe"]
OTHERS = {
    "loop": partial(loops.loop, design=4, with_centre=True),
    "loop-sobol": partial(loops.loop, design=8, with_centre=False),
}
CASES = cases(TABLES, ["ours", *RIVALS], 12) + cases(TABLES, OTHERS, 4)
CASES = [case for case in CASES if case.method != "asha-cqr" or case.seed < 3]  # It is slow.
GROUPS = {"All nine": TABLES, "Development": DEVELOPMENT, "Held out": HELD_OUT}


def run(case, options):
    clock, checks = Clock(load(case.problem, options.data), scores.OWN_LIMIT), []
    tuners = PEERS | OTHERS | {"ours": partial(ours.tune, after_each=ours.checking(clock, checks))}
    clock.run(tuners[case.method], case.seed)
    return scores.facts_of(clock) | {"checks": checks}


def tables(runs):
    problems, methods = scores.complete(runs, TABLES, ["ours", *RIVALS])
    rows = []
    for name in problems if methods[:1] == ["ours"] else []:
        own = runs[(runs.problem == name) & (runs.method == "ours")]
        final, *peers = (
            min(c.final_loss for c in scores.curves_by_rule(runs, name, m)) for m in methods
        )
        losses = (f"{loss:.4f}" for loss in (own.best.iloc[0], final, min(peers, default=math.nan)))
        rows.append([f"`{name}`", *losses, scores.coverage(own)])
    return {
        "places": scores.places(runs, TABLES, ["ours", *RIVALS], GROUPS),
        "speed-ups": scores.speed_ups(runs, TABLES, "ours", RIVALS, GROUPS),
        "losses": table(["Final loss", "Table's best", "Ours", "Best peer's", "Coverage"], rows),
        "loops": scores.places(runs, TABLES, ["ours", *OTHERS]),
    }
