"""Subsets that mislead, and losses and costs of odd sizes."""

import math

import pandas as pd
import pytest

from fabolas_botorch import Tuner
from tests.tuning.toys import REPEATABLE, SQUARE, advance, bowl, distance, run

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_a_lucky_tiny_subset_does_not_make_the_incumbent():
    rows = [
        (x / 10, fraction, 0.2 + (x / 10 - 0.3) ** 2 + 0.03 * math.sin(9 * x) * (fraction < 0.1))
        for x in range(11)
        for fraction in (1 / 64, 1 / 8, 1 / 2)
    ]
    frame = pd.DataFrame([*rows, (0.85, 1 / 64, 0.15)], columns=["param_x", "fraction", "loss"])
    tuner = Tuner({"x": (0.0, 1.0)}, **REPEATABLE)
    tuner.add(frame.assign(cost=frame.fraction))
    assert tuner.best_config == {"x": 0.3}


def test_an_optimum_that_moves_with_the_size_is_followed():
    def drifting(config, fraction):
        return 0.1 + distance(config, x=0.8 + 0.1 * math.log2(fraction)) ** 2, 10 * fraction

    assert distance(run(drifting, budget=150).best_config, x=0.8) < 0.1


def test_when_all_small_subsets_tie_larger_ones_decide():
    def blind(config, fraction):
        return (0.9 if fraction < 0.1 else bowl(config, fraction)[0]), 10 * fraction

    assert distance(run(blind, budget=150).best_config) < 0.1


def test_the_best_on_subsets_is_replaced_when_it_diverges_on_the_full_data():
    def diverging(config, fraction):
        loss, cost = bowl(config, fraction)
        return (0.9 if fraction == 1 and distance(config) < 0.15 else loss), cost

    result = run(diverging, budget=150)
    assert (result.trials.loss == 0.9).any()
    assert diverging(result.best_config, 1)[0] < 0.25


def test_without_a_budget_it_leaves_sizes_that_are_nearly_free():
    tuner = Tuner(SQUARE, min_fraction=1 / 512, **REPEATABLE)
    advance(tuner, 80, lambda config, fraction: (bowl(config, fraction)[0], 1e4 * fraction**3))
    assert tuner.trials.fraction.max() >= 1 / 4


@pytest.mark.parametrize("seed", range(3))
def test_a_fixed_cost_is_not_mistaken_for_a_cost_per_row(seed):
    """As a cost per row, a full run would take 512 seconds, and would never be made."""
    result = run(lambda c, s: (bowl(c, 1)[0], 1 + s), min_fraction=1 / 512, budget=16, seed=seed)
    assert result.measured_loss is not None


def test_with_few_trials_and_no_budget_the_last_ones_climb_to_the_full_data():
    assert (run(max_trials=10).trials.fraction[-4:] >= [1 / 8, 1 / 4, 1 / 2, 1]).all()


def test_when_subsets_save_nothing_it_moves_to_the_full_data():
    result = run(lambda config, fraction: (bowl(config, fraction)[0], 1.0), budget=45)
    assert result.trials.fraction[20:].median() == 1


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (-5, 1), (1e6, 1), (0, 1e6), (0, 1e-9)])
def test_losses_of_any_sign_and_size(shift, scale):
    def moved(config, fraction):
        return shift + scale * max(distance(config) ** 2 - 0.001, 0), fraction

    assert distance(run(moved, max_trials=35).best_config) < 0.08


def test_one_exploded_loss_does_not_wreck_the_model():
    losses = iter([1e30])
    result = run(lambda *trial: (next(losses, bowl(*trial)[0]), trial[1]), max_trials=35)
    assert distance(result.best_config) < 0.08


def test_equal_losses_at_no_cost_keep_the_search_going():
    result = run(lambda config, fraction: (0.0, 0.0), max_trials=25, overhead=0)
    assert result.trials.param_x.nunique() > 10
    assert math.isfinite(result.predict(result.best_config).upper)
