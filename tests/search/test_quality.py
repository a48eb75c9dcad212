"""Seeded runs that fail if the search gets much worse."""

import math
from statistics import geometric_mean, median

import numpy as np
import pytest
import torch

from fabolas_botorch import Tuner
from fabolas_botorch.search._plateaus import plateau_widths
from tests.tuning.toys import REPEATABLE, advance, run

NAMES = "abcde"
CUBE = dict.fromkeys(NAMES, (0.0, 1.0))
BEST = np.array([0.15, 0.8, 0.3, 0.9, 0.6])


def squared_distance(config):
    return float(np.square([config[name] for name in NAMES] - BEST).sum())


def regret_on_a_bowl():
    def objective(config, fraction):
        return 0.05 + squared_distance(config) + 0.01 / math.sqrt(fraction), fraction

    results = (run(objective, CUBE, max_trials=36, seed=seed) for seed in range(2))
    return geometric_mean(squared_distance(result.best_config) for result in results)


def test_it_ends_near_the_optimum_of_a_bowl_which_random_candidates_do_not(monkeypatch):
    limit, ours = 0.03, regret_on_a_bowl()
    assert ours < limit
    # Random trials are still ranked by the model. Over five seeds, they end between 0.06 and 0.17,
    # and the search between 0.006 and 0.02. So the factor is on its regret, and not on the limit.
    monkeypatch.setattr("fabolas_botorch.search._propose._rules", lambda *_: ())
    assert regret_on_a_bowl() > max(limit, 3 * ours)


def test_it_seldom_repeats_a_plateau():
    def rounded(config, fraction):
        return 0.05 + squared_distance({name: round(3 * x) / 3 for name, x in config.items()}), 1.0

    assert run(rounded, CUBE, min_fraction=1, max_trials=40).trials.loss.nunique() >= 24


def test_parameters_without_effect_do_not_stop_it_from_refining_the_one_that_matters():
    tuner = Tuner(CUBE, min_fraction=1, **REPEATABLE)
    advance(tuner, 30, lambda config, fraction: (abs(config["a"] - 0.237), 1.0))
    assert abs(tuner.best_config["a"] - 0.237) < 0.01


def test_the_width_of_plateaus_follows_the_step_to_which_a_parameter_is_rounded():
    x, full = torch.rand(200, 2).double(), torch.ones(200, 1).double()
    assert plateau_widths(x, full, x.sum(-1)) is None
    for steps in (5, 12):
        loss = (x * steps).floor() @ x.new_tensor([1, math.pi])
        assert ((plateau_widths(x, full, loss) * steps).log2().abs() < 1.2).all()


def test_one_tie_that_breaks_on_more_rows_discredits_the_others_of_its_size():
    x = torch.rand(60, 2).double()
    loss, small = (4 * x).floor() @ x.new_tensor([1, math.pi]), torch.full((60, 1), 0.1).double()
    pair = (loss == loss.sort().values[5]).nonzero()[:2, 0]
    X, sizes = torch.cat([x, x[pair]]), torch.cat([small, 10 * small[:2]])
    assert plateau_widths(X, sizes, torch.cat([loss, x.new_tensor([0.5, 0.5])])).isfinite().all()
    assert plateau_widths(X, sizes, torch.cat([loss, x.new_tensor([0.5, 0.6])])).isnan().all()


def test_ties_on_few_rows_do_not_hide_a_limit_that_binds_on_many():
    def objective(config, fraction):
        depth = min(config["depth"], 3 * math.log2(64 * fraction) + 3)
        overfit = max(depth - 12, 0) + (config["k"] - 2) ** 2
        return 0.1 + 0.3 * math.exp(-depth / 6) + 0.02 * overfit, 60 * fraction

    space = {"depth": (1, 30), "k": (1, 3)}
    results = (run(objective, space, budget=400, seed=seed) for seed in range(9))
    assert median(objective(result.best_config, 1)[0] for result in results) < 0.16  # Best: 0.141.


@pytest.mark.parametrize("budget", [None, 1e6])
def test_the_last_trials_double_in_size_also_under_a_budget_that_never_binds(budget):
    fractions = run(budget=budget, max_trials=12).trials.fraction
    assert (fractions[-5:] >= [1 / 16, 1 / 8, 1 / 4, 1, 1]).all()
