"""Race with both rows and epochs free, against tuners that stop trainings early and resume them."""

from functools import partial

from benchmarks.saved import cases
from benchmarks.tables import scores
from benchmarks.tables.problems import WITH_EPOCHS, load
from benchmarks.tuners import ours
from benchmarks.tuners.peers import PEERS
from fabolas_botorch.benchmark._clock import Clock

OURS = {
    "ours": ours.tune,
    "epochs-only": partial(ours.tune, min_fraction=1),
    "rows-only": partial(ours.tune, max_epochs=None),
}
METHODS = [*OURS, "dehb", "tpe-hyperband", "tpe-median"]
CASES = cases(WITH_EPOCHS, METHODS, 12)


def run(case, options):
    clock = Clock(load(case.problem, options.data), scores.OWN_LIMIT)
    clock.run((PEERS | OURS)[case.method], case.seed)
    return scores.facts_of(clock)


def tables(runs):
    groups = {f"`{name}`": [name] for name in WITH_EPOCHS} | {"Mean": WITH_EPOCHS}
    return {"epochs": scores.places(runs, WITH_EPOCHS, METHODS, groups)}
