"""From the first trials of saved runs, forecast full-data losses that had not been measured."""

import argparse
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import norm

from benchmarks.clock import Trial
from benchmarks.scoring import load_runs, standard_error
from benchmarks.tables import DEVELOPMENT, TABLES, load_table
from benchmarks.timing import table
from fabolas_botorch import Tuner

MOMENTS = 10, 20, 40  # trials
LEADERS = 3  # the configurations that are scored: those which the forecast itself ranks first
Z = norm.ppf(0.95)


def by_model(strategy):
    def forecast(problem, trials, unmeasured):
        tuner = Tuner(problem.space, min_fraction=problem.min_fraction, strategy=strategy, seed=0)
        configs = pd.DataFrame([trial.config for trial in trials]).add_prefix("param_")
        tuner.add(pd.DataFrame(trials).join(configs))
        predictions = (tuner.predict(trial.config) for trial in unmeasured)
        return [(p.loss, p.lower, p.upper) for p in predictions]

    return forecast


def largest_size(problem, trials, unmeasured):
    """The loss at the largest size seen. Its interval is set afterwards."""
    return [(trial.loss,) * 3 for trial in unmeasured]


FORECASTS = {"ours": by_model("auto"), "paper": by_model("paper"), "largest size": largest_size}


def leaders(forecast, problem, trials):
    """For each: the log of the median, of the interval's ends and of the truth, and its place."""
    largest = {str(t.config): t for t in sorted(trials, key=lambda t: t.fraction)}.values()
    unmeasured = [trial for trial in largest if trial.fraction < 1]
    truth = np.array([trial.full_loss for trial in unmeasured])
    logs = np.log(np.column_stack([forecast(problem, trials, unmeasured), truth]).clip(1e-6))
    places = np.log2(1 + np.searchsorted(np.sort(problem.full_losses), truth - 1e-12))
    return np.column_stack([logs, places])[logs[:, 0].argsort(kind="stable")[:LEADERS]]


def scores(cases):
    """Each for every case. The density is that of two half-normals through the three quantiles."""
    median, lower, upper, truth, place = np.moveaxis(cases, -1, 0)
    sd = np.where(truth < median, median - lower, upper - median).clip(1e-3) / Z
    return {
        "Coverage": ((lower <= truth) & (truth <= upper)).mean(1),
        "Width in log loss": (upper - lower).mean(1),
        "Error in log loss": np.abs(truth - median).mean(1),
        "Median log density": np.median(norm.logpdf(truth, median, sd), axis=1),
        "Place of the best": place[:, 0],
    }


def with_hindsight(cases, coverage):
    """One interval around all medians, from the errors themselves."""
    errors, tail = cases[..., 3] - cases[..., 0], (1 - coverage) / 2
    cases[..., 1:3] = cases[..., :1] + np.quantile(errors, [tail, 1 - tail])
    return cases


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--runs", type=Path, default=Path("results/race"))
    parser.add_argument("--problems", nargs="+", choices=TABLES, default=DEVELOPMENT)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    cases = {name: [] for name in FORECASTS}
    for name in args.problems:
        problem, runs = load_table(name, args.data), load_runs(args.runs / name / "auto")
        for run, count in itertools.product(runs[: args.seeds], MOMENTS):
            trials = [Trial(*trial) for trial in run["trials"][:count]]
            for label, forecast in FORECASTS.items() if len(trials) == count else ():
                cases[label].append(leaders(forecast, problem, trials))
    found = {label: np.array(each) for label, each in cases.items()}
    with_hindsight(found["largest size"], scores(found["ours"])["Coverage"].mean())
    rows = []
    for label, each in found.items():
        scored = scores(each)
        cells = [
            f"{np.median(v):.2f}" if "Median" in k else f"{v.mean():.2f} ± {standard_error(v):.2f}"
            for k, v in scored.items()
        ]
        rows.append((label, *cells))
    print(table(rows, ("Forecast", *scored)))


if __name__ == "__main__":
    main()
