"""Race on the tables with something known: an earlier run, a misleading one, or a belief."""

import functools

from ConfigSpace import Categorical, ConfigurationSpace, InCondition, Integer, Normal

from benchmarks.manual import mean_of_means
from benchmarks.saved import cases
from benchmarks.tables import scores
from benchmarks.tables.problems import OVERHEAD, TABLES, job_of, load, read
from benchmarks.tuners import ours
from benchmarks.tuners.peers import PEERS
from fabolas_botorch import EarlierRun, minimize
from fabolas_botorch.benchmark._clock import Clock
from fabolas_botorch.benchmark._tables import MEASURED

BELIEF_WIDTH = 0.05  # the standard deviation of a belief, as a share of each range
METHODS = ["earlier", "best-three", "warm-optuna-gp", "last-best"]
OTHERS = ["good-belief", "bad-belief", "misled"]
CASES = cases(TABLES, METHODS, 8) + cases(TABLES, OTHERS, 4)


def tuned(job, seed, share=1.0):
    """Return our tuner's result on that share of the rows, with that share of the budget."""
    return minimize(
        lambda config, fraction: job.outcome(config, share * fraction),
        job.space,
        min_fraction=job.min_fraction / share,
        budget=share * job.budget,
        seed=1000 + seed,
        overhead=OVERHEAD,
        progress=False,
    )


@functools.lru_cache(len(TABLES))
def on_half_the_rows(name, data, seed):
    return tuned(load(name, data), seed, 0.5)


@functools.cache
def with_ranking_reversed(name, data):
    runs = read(name, data)
    config = runs.groupby(list(runs.columns.drop(MEASURED)), dropna=False).ngroup()
    order = config[runs[runs.fraction == 1].sort_values("loss").index].tolist()
    losses = runs.set_index([config, "fraction"]).loss
    opposite = config.map(dict(zip(order, order[::-1], strict=True)))
    swapped = losses[list(zip(opposite, runs.fraction, strict=True))].to_numpy()
    return tuned(job_of(runs.assign(loss=swapped)), 0)


def believing(job, seed, quantile):
    """Return the space with a narrow belief in a configuration at this quantile of the losses."""
    job.space.seed(seed)
    ranked = sorted(map(dict, job.space.sample_configuration(500)), key=job.full_loss)
    config, space = ranked[int(quantile * len(ranked))], ConfigurationSpace()
    for name, p in job.space.items():
        if name not in config:
            space.add(p)
        elif hasattr(p, "choices"):
            weights = [1 + 9 * (choice == config[name]) for choice in p.choices]
            space.add(Categorical(name, p.choices, weights=weights))
        else:
            belief = Normal(config[name], BELIEF_WIDTH * (p.upper - p.lower))
            space.add(Integer(name, (p.lower, p.upper), distribution=belief))
    for c in job.space.conditions:
        space.add(InCondition(space[c.child.name], space[c.parent.name], c.values))
    return space


def run(case, options):
    (name, method, seed), checks, first = case, [], None
    clock = Clock(job := load(name, options.data), scores.OWN_LIMIT)
    check = ours.checking(clock, checks, first=1, every=1)
    if method.endswith("belief"):
        space = believing(job, seed, 0.02 if method == "good-belief" else 0.9)
        tuner = functools.partial(ours.tune, space=space)
    elif method == "misled":
        earlier = with_ranking_reversed(name, options.data)
        tuner = functools.partial(ours.tune, earlier=earlier, after_each=check)
    else:
        result = on_half_the_rows(name, options.data, seed)
        earlier, best = EarlierRun(result, fraction=0.5), ours.best_of(result, 3)
        first, tuner = (
            best[0],
            {
                "earlier": functools.partial(ours.tune, earlier=earlier, after_each=check),
                "best-three": functools.partial(ours.tune, first=best),
                "warm-optuna-gp": functools.partial(PEERS["optuna-gp"], first=best),
                "last-best": lambda clock, seed: None,
            }[method],
        )
    clock.run(tuner, seed)
    return scores.facts_of(clock, first) | {"checks": checks}


def tables(runs):
    def behind(name, method):
        both = [scores.best_curves(runs, name, each).places() for each in (method, "earlier")]
        return [theirs - ours for theirs, ours in zip(*both, strict=False)]

    names, methods = scores.complete(runs, TABLES, METHODS)
    others = methods[1:] if "earlier" in methods else []
    gains = [f"`{m}` {mean_of_means(behind(name, m) for name in names)}" for m in others]
    checked = (group for group in runs.groupby("method") if group[0] in ("earlier", "misled"))
    held = [f"`{method}` {scores.coverage(own)}" for method, own in checked]
    return {
        "retuning": scores.places(runs, TABLES, METHODS + OTHERS)
        + f"\n\nPlaces behind `earlier`, paired by seed: {', '.join(gains)}." * bool(gains)
        + f"\n\nCoverage: {', '.join(held)}." * bool(held)
    }
