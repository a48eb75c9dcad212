"""From the saved runs of a race on tables to its Markdown tables."""

import numpy as np
from scipy.stats import gmean

from benchmarks.manual import mean_of, mean_of_means, table
from fabolas_botorch.benchmark._scores import MOST_SPEED_UP, TARGET_SHARES, Curves

OWN_LIMIT = 60  # the seconds of a tuner's own time, after which its incumbent stands
RESAMPLES = 100  # of the seeds, for the standard error of a speed-up


def changes(curve):
    """Return the rows of a curve at which its loss changes."""
    return np.array(curve)[np.diff(np.array(curve)[:, 1], prepend=np.inf) != 0]


def facts_of(clock, first=None):
    """Return what is saved of a run."""
    curves = [changes(curve) for curve in clock.curves(first=first)]
    best, typical = np.quantile(clock.job.full_losses, [0, 0.5])
    return {"own": clock.own, "best": best, "typical": typical, "curves": curves}


def curves_by_rule(runs, problem, method, average=np.median):
    """Return a tuner's `Curves` by each rule for its incumbent."""
    own = runs[(runs.problem == problem) & (runs.method == method)]
    return [Curves(each, average) for each in zip(*own.curves, strict=True)]


def best_curves(runs, problem, method):
    return min(curves_by_rule(runs, problem, method), key=lambda curves: curves.places().mean())


def complete(runs, problems, methods):
    """Return the problems that have run, and the methods that have run on all of those."""
    found = set(zip(runs.problem, runs.method, strict=True))
    problems = [p for p in problems if any((p, m) in found for m in methods)]
    return problems, [m for m in methods if problems and all((p, m) in found for p in problems)]


def places(runs, problems, methods, groups=None):
    """`groups` holds, by the name of its column, each list of problems that gets a mean."""
    (problems, methods), rows = complete(runs, problems, methods), []
    groups = groups if groups and set(problems) >= set().union(*groups.values()) else None
    groups = groups or {"Mean": problems}
    for method in methods:
        each = {problem: best_curves(runs, problem, method) for problem in problems}
        means = (mean_of_means(each[p].places() for p in group) for group in groups.values())
        final = mean_of_means(curves.places([1.0]) for curves in each.values())
        rows.append([f"`{method}`", min(len(c.runs) for c in each.values()), *means, final])
    return table(["Place", "Seeds", *groups, "At the end"], rows)


def speed_ups(runs, problems, method, peers, groups=None, shares=TARGET_SHARES):
    """Each is over the rule that serves the peer better. The errors come from resampled seeds."""

    def on(problem, peer):
        random, (ours,) = np.random.default_rng(0), curves_by_rule(runs, problem, method)
        facts = *runs[runs.problem == problem][["best", "typical"]].iloc[0], shares
        theirs = min(
            curves_by_rule(runs, problem, peer), key=lambda c: ours.speed_up_over(c, *facts)
        )
        again = [(ours.resampled(random), theirs.resampled(random)) for _ in range(RESAMPLES)]
        return [a.speed_up_over(b, *facts) for a, b in [(ours, theirs), *again]]

    (problems, found), rows = complete(runs, problems, [method, *peers]), []
    groups = groups if groups and set(problems) >= set().union(*groups.values()) else None
    groups = groups or {"Mean": problems}
    for peer in found[1:] if method in found else []:
        each = {problem: on(problem, peer) for problem in problems}
        means = (gmean([each[problem] for problem in group]) for group in groups.values())
        measured = np.array([values[0] for values in each.values()])
        counts = (measured < 1).sum(), (measured == MOST_SPEED_UP).sum()
        rows.append([f"`{peer}`", *(f"{m[0]:.1f} ± {m[1:].std():.1f}" for m in means), *counts])
    return table(["Speed-up over", *groups, "Tables below 1", "At the cap"], rows)


def coverage(runs):
    """Return how often the intervals held, as a mean over the runs that had any checked."""
    return mean_of([np.mean(checks) for checks in runs.checks if checks], ".0%")
