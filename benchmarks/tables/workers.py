"""How much sooner eight simulated workers, with a fifth of the budget, reach one worker's loss."""

import numpy as np

from benchmarks.manual import table
from benchmarks.saved import cases
from benchmarks.tables import batched, scores
from benchmarks.tables.problems import TABLES
from fabolas_botorch.benchmark._scores import slack_of

SEEDS = 10
SETTINGS = {"one": (1, 1.0), "eight": (8, 1 / 5)}  # the workers, and their share of the budget
CASES = cases(TABLES, SETTINGS)


def run(case, options):
    results, budget = batched.search(case, options, SEEDS, *SETTINGS[case.method])
    problem, curves = results.problem, []
    for _, own in results.trials.query("clock <= @problem.budget").groupby("seed"):
        losses = np.append(problem.full_losses[-1], own.regret + problem.best_loss)
        curves.append(scores.changes(np.column_stack([np.append(0, own.clock / budget), losses])))
    slack = slack_of(*np.quantile(problem.full_losses, [0, 0.5]))
    return {"curves": curves, "slack": slack, "place": results.scores().final_place.mean()}


def tables(runs):
    columns = {}
    for name, own in runs.set_index("method").groupby("problem", sort=False):
        if len(own) < len(SETTINGS):
            continue
        one, eight = (scores.Curves(own.curves[method]) for method in SETTINGS)
        targets = one.final_loss, one.final_loss + own.slack["one"]
        sooner = [(eight.final_loss <= t) * one.time_to(t) / eight.time_to(t) for t in targets]
        columns[name] = [*sooner, *own.place[list(SETTINGS)]]
    if columns:
        columns["Median"] = np.median(list(columns.values()), axis=0)
    labels = "times sooner", "with the slack", "final place of one", "of eight"
    rows = [[label, *(f"{c[i]:.1f}" for c in columns.values())] for i, label in enumerate(labels)]
    return {"workers": table(["", *columns], rows)}
