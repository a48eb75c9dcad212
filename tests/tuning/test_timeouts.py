"""What the search makes of trials that a time limit stopped."""

import math

import numpy as np
import pytest
import torch
from scipy.stats import truncnorm

from fabolas_botorch import FabolasCostModel, Tuner, load, minimize
from fabolas_botorch.models._cost import log_cost_posterior
from fabolas_botorch.search._timeouts import expected_costs
from fabolas_botorch.tuning._managed import ManagedTuner
from fabolas_botorch.tuning._options import Options

SPACE = {"x": (0.0, 1.0), "y": (0.0, 1.0)}


def seconds(config, fraction):
    return 10 * 40 ** config["x"] * fraction


def tune(limit, trials=30, is_told=False, **options):
    """The loss falls as x rises, and so does the chance to end in time."""
    options |= {"space": SPACE, "max_trials": trials, "seed": 0, "overhead": 0.1}
    tuner = ManagedTuner(Options.of(options | {"trial_timeout": limit if is_told else None}))
    while not tuner.finished:
        trial = tuner.ask()
        config, cost = trial.config, seconds(trial.config, trial.fraction)
        loss = 0.1 + 0.3 * (config["x"] - 0.9) ** 2 + (config["y"] - 0.4) ** 2
        if cost > limit:
            tuner.tell(trial, math.nan, limit, timed_out=True)
        else:
            tuner.tell(trial, loss + 0.02 * trial.fraction**-0.5, cost)
    return tuner


@pytest.mark.parametrize("is_told", [True, False])
def test_few_trials_time_out_and_the_answer_ends_in_time(is_told, tmp_path):
    tuner = tune(limit=100, is_told=is_told, storage=tmp_path / "run.db")
    trials, best = tuner.trials, tuner.best_config
    assert (trials.status == "failed").sum() <= (1 if is_told else 3)
    assert tuner.result.measured_loss is not None
    assert 30 < seconds(best, 1) <= 100
    assert load(tmp_path / "run.db").best_config == best


def test_if_no_full_run_can_end_in_time_the_search_still_goes_by_the_loss():
    tuner = tune(limit=8)
    assert (tuner.trials.status == "failed").sum() <= 4
    assert tuner.best_config["x"] > 0.6


def test_a_stopped_trial_costs_at_least_its_time_and_may_run_smaller():
    tuner, slow = Tuner(SPACE, seed=0, overhead=0.1), {"x": 0.9, "y": 0.5}
    for x in np.linspace(0, 0.6, 5):
        tuner.enqueue({"x": x, "y": 0.5}, 1 / 4)
        tuner.tell(tuner.ask(), 1 - x, 1.0)
    assert tuner.predict(slow, 1 / 4).seconds < 10
    tuner.enqueue(slow, 1 / 4)
    tuner.tell(tuner.ask(), math.nan, 10.0, timed_out=True)
    assert tuner.predict(slow, 1 / 4).seconds >= 10
    run = tuner.result._found
    is_new = run.table.is_new(run.unit([0.9, 0.5]), run.setup.sizes)[0]
    assert is_new.tolist() == [fraction < 1 / 4 for fraction in run.setup.fractions]


def test_a_censored_cost_is_the_mean_of_a_truncated_normal_in_the_log():
    run = tune(limit=1.0, trials=6).result._found
    table, models = run.table, []

    def build(X, cost):
        models.append(FabolasCostModel(X, cost))
        return models[0]

    costs, stopped = expected_costs(run.setup, table, build, 96), table.is_timed_out
    assert stopped.any()
    assert costs[~stopped].equal(table.outcomes["cost"][~stopped])
    with torch.no_grad():
        mean, sd = log_cost_posterior(models[0]).marginals(run.points(stopped)).mixture(noisy=True)
    expected = truncnorm.mean(-mean / sd, math.inf, mean, sd)
    assert costs[stopped].log().tolist() == pytest.approx(expected.tolist())


def test_the_epochs_before_a_timeout_count_but_not_as_a_whole_training():
    tuner, config = Tuner(SPACE, max_epochs=16, seed=0), {"x": 0.5, "y": 0.5}
    tuner.enqueue(config, 1.0)
    tuner.tell(tuner.ask(), [0.9, 0.7, 0.6, 0.55], 40.0, timed_out=True)
    row = tuner.trials.iloc[0]
    assert (row.status, row.losses, row.ended) == ("failed", [0.9, 0.7, 0.6, 0.55], False)
    assert tuner.best_config == config
    assert tuner.predict(config, epochs=16).seconds > 80
    assert tuner.ask().resumes is None


def test_costs_that_are_not_seconds_on_the_wall_are_not_held_to_the_limit():
    def objective(config, fraction):
        return config["x"] + config["y"], 6000 * fraction

    result = minimize(objective, SPACE, trial_timeout=600, max_trials=6, progress=False)
    assert result.trials.query("fraction == 1").status.unique().tolist() == ["done"]
