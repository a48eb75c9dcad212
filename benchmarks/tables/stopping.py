"""Whether `regret` holds when a `tolerance` ends a run, and whether forecasts past the data do."""

import numpy as np

from benchmarks.manual import mean_of, table
from benchmarks.saved import cases
from benchmarks.tables.problems import OVERHEAD, TABLES, load
from benchmarks.tables.retuning import tuned
from fabolas_botorch import Tuner

TOLERANCE = 0.1  # of the gap between the table's best and median loss
MOST_BUDGETS = 3  # after which a run is cut off
FACTOR = 4  # by which the data is larger than what the run saw
CASES = cases(TABLES, ["tolerance", "past-the-data"], 3)


def until_tolerance(job, seed):
    best, typical = np.quantile(job.full_losses, [0, 0.5])
    options = {"min_fraction": job.min_fraction, "seed": seed, "overhead": OVERHEAD}
    tuner = Tuner(job.space, tolerance=(tolerance := TOLERANCE * (typical - best)), **options)
    while not tuner.finished and tuner.result.elapsed < MOST_BUDGETS * job.budget:
        trial = tuner.ask()
        tuner.tell(trial, *job.outcome(trial.config, trial.fraction))
    regret = job.full_loss(tuner.best_config) - best
    return {
        "`regret` holds": regret <= tuner.result.regret + 1e-12,
        "a run ends within its tolerance": regret <= tolerance,
        "it ends by itself": tuner.finished,
    }


def past_the_data(job, seed):
    result = tuned(job, seed, 1 / FACTOR)
    loss, seconds = job.outcome(result.best_config)
    forecast = result.predict(result.best_config, FACTOR)
    least, most = forecast.seconds_interval
    return {
        "past the data, the loss's interval holds": forecast.lower <= loss <= forecast.upper,
        "and that of the seconds": least <= seconds <= most,
    }


def run(case, options):
    check = until_tolerance if case.method == "tolerance" else past_the_data
    return check(load(case.problem, options.data), case.seed)


def tables(runs):
    checks = runs.drop(columns=["problem", "method", "seed", "commit"]).astype(float)
    rows = [[name, mean_of(column.dropna(), ".0%")] for name, column in checks.items()]
    return {"stopping": table(["How often", "Share of the runs"], rows)}
