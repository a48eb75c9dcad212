"""Race against other tuners, with every trial really trained."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.stats import gmean, sem

from benchmarks.live import jobs, pipeline
from benchmarks.manual import mean_of, table
from benchmarks.saved import Saved, cases
from benchmarks.tables.scores import RESAMPLES, curves_by_rule
from benchmarks.tuners import ours
from benchmarks.tuners.peers import PEERS
from fabolas_botorch.benchmark._clock import Clock
from fabolas_botorch.benchmark._scores import NEVER

SHARES = 0.1, 0.2, 0.3, 0.5, 0.7, 1.0  # of the budget, at which the incumbent is trained in full
METHODS = ["ours", "optuna-tpe", "flaml", "dehb", "tpe-median", "tpe-hyperband"]
CASES = cases(jobs.JOBS, METHODS[:4], 8) + cases(["network"], METHODS[4:], 8)


def run(case, options):
    job, saved = jobs.load(case.problem), Saved(options.results, options.name).frame()
    if len(saved) and len(budgets := saved.budget[saved.problem == case.problem]):
        job = replace(job, budget=budgets.iloc[0])  # Timings vary, and all must get the same.
    clock, tuner = Clock(job), PEERS.get(case.method, ours.tune)
    if case.problem in jobs.PIPELINES and case.method == "ours":
        tuner = partial(pipeline.search, jobs.pipeline_split(case.problem))
    clock.run(tuner, case.seed)
    facts = {"budget": clock.job.budget, "own": clock.own, "trials": len(clock.trials)}
    return facts | {"curves": clock.curves(SHARES)}


def curves_of(runs, job):
    """Return each tuner's curves on a job, by the rule that gives it the lower final loss."""
    found = runs[runs.problem == job].method.unique()
    return {
        method: min(
            curves_by_rule(runs, job, method, np.mean), key=lambda curves: curves.final_loss
        )
        for method in METHODS
        if method in found
    }


def tables(runs):
    losses, summary, times = [], [], {}
    for job in (job for job in jobs.JOBS if job in set(runs.problem)):
        curves, name = curves_of(runs, job), f"`{job}`" + ", held out" * (job in jobs.HELD_OUT)
        ends = {method: mean_of(own.losses([1.0])[:, 0], ".3f") for method, own in curves.items()}
        losses.append([f"`{job}`", *(ends.get(method, "") for method in METHODS)])
        if (mine := curves.pop("ours", None)) and curves:
            peer, best = min(curves.items(), key=lambda pair: pair[1].final_loss)
            times[job] = times_to(mine, best)
            share = "never" if times[job][0] == NEVER else f"{times[job][0]:.0%}"
            summary.append([name, ends["ours"], ends[peer], f"`{peer}`", share])
    groups = {"all jobs": times, "the held-out ones": [j for j in times if j in jobs.HELD_OUT]}
    means = {name: gmean([times[job] for job in group]) for name, group in groups.items() if group}
    text = ", and ".join(f"{m[0]:.0%} ± {m[1:].std():.0%} on {name}" for name, m in means.items())
    overall = f"\n\nTo reach that loss we need {text}, as geometric means of shares of the budget."
    header = "Final loss", "Ours", "The best peer's", "That peer", "We reach its loss after"
    return {
        "live-losses": table(["Final loss", *(f"`{method}`" for method in METHODS)], losses),
        "live-race": table(header, summary) + overall * (len(times) > 1),
    }


def times_to(ours, peer):
    """Return when we reach a peer's final loss: as measured, and then for resampled seeds."""
    random = np.random.default_rng(0)
    again = [(ours.resampled(random), peer.resampled(random)) for _ in range(RESAMPLES)]
    return [a.time_to(b.final_loss) for a, b in [(ours, peer), *again]]


def draw(runs, file):
    """Draw each tuner's mean loss against time, with a band of one standard error around ours."""
    from matplotlib.figure import Figure

    figure, lines = Figure((10, 4.8), layout="constrained"), {}
    for ax, job in zip(figure.subplots(2, 3).flat, jobs.JOBS, strict=True):
        losses = {method: own.losses(SHARES) for method, own in curves_of(runs, job).items()}
        for method, own in losses.items():
            style = {"lw": 2.6, "zorder": 3} if method == "ours" else {"lw": 1.1}
            (lines[method],) = ax.plot(SHARES, own.mean(0), f"C{METHODS.index(method)}", **style)
        if "ours" not in losses:
            continue
        mean, error = losses["ours"].mean(0), sem(losses["ours"])
        ax.fill_between(SHARES, mean - error, mean + error, alpha=0.2, lw=0)
        means = np.array([own.mean(0) for own in losses.values()])
        low, high = means.min(), max(np.median(means[:, 0]), mean.max())
        ax.set(xscale="log", ylim=(low - (high - low) / 8, high + (high - low) / 4))
        ax.set_xticks([0.1, 0.3, 1], ["10%", "30%", "100%"])
        ax.set_xticks([], minor=True)
        ax.set_title(job + " (held out)" * (job in jobs.HELD_OUT), fontsize=11)
        ax.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("share of the time budget", fontsize=10)
    figure.supylabel("loss on the full data", fontsize=10)
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=6, frameon=False)
    figure.savefig(file, dpi=100)
