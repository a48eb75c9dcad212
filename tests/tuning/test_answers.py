import math

import numpy as np
import pandas as pd
import pytest
from ConfigSpace import Integer
from matplotlib.figure import Figure

from fabolas_botorch import Tuner, plots
from tests.tuning.toys import REPEATABLE, SQUARE, advance, bowl, run


def told(loss, names="xy", cost=lambda s: s, count=90):
    """A result from random trials, of which most are small."""
    random = np.random.default_rng(0)
    x, s = random.random((len(names), count)), random.choice([1 / 64, 1 / 64, 1 / 8, 1], count)
    frame = pd.DataFrame(x.T, columns=[f"param_{name}" for name in names])
    tuner = Tuner(dict.fromkeys(names, (0.0, 1.0)), **REPEATABLE)
    tuner.add(frame.assign(fraction=s, loss=loss(*x, s), cost=cost(s)))
    return tuner.result


def test_importances_are_those_of_the_full_data():
    shares = told(lambda a, b, c, d, s: 1 + 2 * a + b + 2 * c * (1 - s) ** 4, "abcd").importances()
    assert shares.sum() == pytest.approx(1)
    assert list(shares.index[:2]) == ["a", "b"]
    assert shares[list("abcd")].tolist() == pytest.approx([0.8, 0.2, 0, 0], abs=0.06)


def test_the_regret_bounds_the_true_one_and_tolerance_ends_the_run_at_it():
    result = run(tolerance=0.01)
    best = bowl({"x": 0.3, "y": 0.7}, 1)[0]
    assert bowl(result.best_config, 1)[0] - best <= result.regret < 0.01
    early = Tuner(SQUARE, **REPEATABLE)
    advance(early, 3)
    assert early.result.regret == math.inf


def round_bowl(x, y, s):
    return 0.1 + (x - 0.3) ** 2 + (y - 0.7) ** 2 + 0.02 / s**0.5


def test_a_healthy_run_gets_no_advice():
    assert "advice" not in repr(told(round_bowl))


def test_advice_on_a_bound_names_only_the_parameter_that_matters():
    text = repr(run(lambda c, s: (1 - c["x"] + 0.02 / s**0.5, s), max_trials=20))
    assert "x is at its upper bound" in text
    assert "y is at" not in text


@pytest.mark.parametrize("lower", [1, 2])
def test_a_count_on_a_log_scale_is_not_advised_to_go_below_one(lower):
    space = {"leaf": Integer("leaf", (lower, 100), log=True)}
    result = run(lambda c, s: (1 + math.log(c["leaf"]), s), space, min_fraction=1, max_trials=10)
    assert result.best_config == {"leaf": lower}
    assert ("leaf is at its lower bound" in repr(result)) == (lower > 1)


def test_advice_on_subsets_that_save_little_or_rank_badly():
    assert "Subsets save little" in repr(told(round_bowl, cost=lambda s: 5 + s))
    reversed_on_subsets = told(lambda x, y, s: 1 + (x - 0.5) * (1 + np.log2(s) / 3))
    assert "rank configurations badly" in repr(reversed_on_subsets)


def test_a_forecast_past_the_data_brackets_the_truth_ever_more_widely():
    result = run(budget=60)
    config = result.best_config
    forecasts = {s: result.predict(config, s) for s in (1, 4, 16)}
    for s, forecast in forecasts.items():
        assert forecast.lower < bowl(config, s)[0] < forecast.upper
    assert forecasts[4].seconds == pytest.approx(40, rel=0.25)
    assert np.diff([f.upper - f.lower for f in forecasts.values()]).min() > 0
    (line,) = plots.plot_loss_curve(result, config, Figure().subplots(), up_to=4).lines
    assert list(line.get_xydata()[-1]) == pytest.approx([4, forecasts[4].loss])
    with pytest.raises(ValueError, match="for_losses"):
        run(strategy="paper-short", max_trials=2).predict(config, 4)


def test_while_nothing_can_be_trained_there_is_no_bound_on_the_regret():
    result = run(lambda c, s: bowl(c, s) if s < 0.1 else (math.nan, s), max_trials=30)
    assert (result.trials.fraction > 0.1).sum() == (result.trials.status == "failed").sum() > 0
    assert result.measured_loss is None
    assert result.regret == math.inf


@pytest.mark.parametrize("shift", [0, -50])
def test_many_exploded_losses_do_not_hide_the_differences_between_the_others(shift):
    result = told(lambda x, y, s: np.where(x > 0.65, 1e6, shift + round_bowl(x, y, s)))
    truth = shift + round_bowl(**result.best_config, s=1)
    assert truth <= result.trials.query("fraction == 1").loss.min()
    assert result.predict(result.best_config).loss == pytest.approx(truth, abs=0.05)


def test_a_score_between_0_and_1_is_predicted_between_them():
    tuner = Tuner(SQUARE, direction="maximize", **REPEATABLE)
    advance(tuner, 6, lambda config, s: (0.9 * config["x"] ** 4, s))
    assert tuner.predict({"x": 0.0, "y": 0.0}, 1 / 64).lower >= 0


def test_a_parameter_that_matters_on_subsets_alone_is_unimportant_in_a_real_run():
    def objective(config, fraction):
        excess = 0.02 / fraction**0.5 - 0.05 * config["y"] * math.log2(fraction)
        return 0.1 + (config["x"] - 0.3) ** 2 + excess, fraction

    assert run(objective, max_trials=30).importances()["y"] < 0.03


@pytest.mark.parametrize("loss", [lambda x, y, s: 0 * x + 0.5, lambda x, y, s: 0.5 / s])
def test_where_no_parameter_matters_all_have_equal_shares(loss):
    assert told(loss, count=20).importances().tolist() == [0.5, 0.5]


def test_the_size_of_a_penalty_does_not_change_the_importances():
    def shares(penalty):
        def loss(x, y, s):
            return np.where(np.arange(len(x)) == 7, penalty, x + y / 3 + 0.02 / s**0.5)

        return told(loss, count=40).importances()

    assert shares(1e300).tolist() == pytest.approx(shares(100).tolist())
    assert shares(1e300).sum() == pytest.approx(1)


@pytest.mark.parametrize("power", [0.5, 1, 2])
def test_a_forecast_of_the_cost_is_close_or_says_how_little_is_known(power):
    truth, config = 10 * 4**power, {"x": 0.5, "y": 0.5}
    known = told(round_bowl, cost=lambda s: 10 * s**power, count=20).predict(config, 4)
    assert truth / 2 < known.seconds < 2 * truth
    small = run(lambda c, s: (bowl(c, s)[0], 10 * s**power), max_trials=3, budget=0.3)
    least, most = small.predict(config, 4).seconds_interval
    assert least < truth < most
    assert most / least > 10 * known.seconds_interval[1] / known.seconds_interval[0]


@pytest.mark.parametrize("power", [0, 0.3, 0.6])
def test_the_interval_holds_when_only_the_smallest_subsets_have_run(power):
    """The losses there are near 0.25, and on the full data they may be that or as low as 0.02."""

    def loss(x, y, s):
        return (0.25 + 0.04 * ((x - 0.3) ** 2 + (y - 0.7) ** 2)) / (64 * s) ** power

    tuner = Tuner(SQUARE, **REPEATABLE)
    x, y = np.random.default_rng(0).random((2, 12))
    columns = {"param_x": x, "param_y": y, "fraction": 1 / 64, "loss": loss(x, y, 1 / 64)}
    tuner.add(pd.DataFrame(columns).assign(cost=1.0))
    answer = tuner.result.answer
    for lower, upper in answer.interval, tuner.predict(answer.config).interval:
        assert 0 <= lower < loss(**answer.config, s=1) < upper < 0.5
    assert "only a forecast" in repr(tuner.result)
