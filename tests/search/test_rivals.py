"""Families of models whose order on few rows is not their order on many."""

import pytest

from fabolas_botorch import OneOf, Tuner
from tests.tuning.toys import REPEATABLE, run, train

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
SPACE = {"model": OneOf(linear={"x": (0.0, 1.0)}, tree={"x": (0.0, 1.0)})}


def search(tree, budget, **options):
    """Tune a linear model that gains little from more rows, and a tree with this learning curve."""

    def objective(config, fraction):
        model = config["model"]
        is_tree = model["name"] == "tree"
        curve = tree(fraction) if is_tree else 0.69 + 0.002 / fraction**0.5
        loss = curve + 0.1 * (model["x"] - 0.5) ** 2
        return {"loss": loss, "cost": 10 * fraction, "ms": 9.0 if is_tree else 1.0}

    return run(objective, SPACE, min_fraction=1 / 16, budget=budget, **options)


def late_starter(fraction):
    """It gains nothing up to a quarter of the rows, so small trials show no catching up."""
    return 0.9 if fraction <= 1 / 4 else 0.45 / fraction**0.5


def test_a_family_whose_learning_curve_crosses_the_leaders_gets_the_full_data():
    result = search(lambda fraction: 0.49 / fraction**0.33, budget=100)
    assert result.best_config["model"]["name"] == "tree"
    assert result.measured_loss < 0.52


@pytest.mark.parametrize("seed", range(3))
def test_a_family_that_shows_no_catching_up_is_checked_once_the_leaders_is_being_refined(seed):
    result = search(late_starter, budget=100, seed=seed)
    assert result.best_config["model"]["name"] == "tree"


def test_a_hopeless_family_gets_one_full_run_at_most():
    trials = search(lambda fraction: 2.0, budget=150).trials
    assert (trials.fraction[trials.attr_ms == 9] == 1).sum() <= 1


def test_a_family_that_breaks_a_limit_is_no_rival():
    trials = search(late_starter, budget=100, limits={"ms": 2.0}).trials
    assert not ((trials.attr_ms == 9) & (trials.purpose == "confirm")).any()


def test_a_running_check_of_a_rival_is_waited_for():
    tuner = Tuner(SPACE, min_fraction=1 / 64, **REPEATABLE)
    train(tuner, {"model": {"name": "tree", "x": 0.5}}, 1 / 64, loss=0.9, cost=1 / 64)
    for x in (0.1, 0.3, 0.5, 0.7, 0.9):
        for fraction in (1 / 64, 1):
            config = {"model": {"name": "linear", "x": x}}
            train(tuner, config, fraction, loss=0.7 + (x - 0.5) ** 2, cost=fraction)
    asked = [tuner.ask() for _ in range(8)]
    rivals = [trial for trial in asked if trial.config["model"] == {"name": "tree", "x": 0.5}]
    assert [trial.fraction for trial in rivals] == [1 / 16]
