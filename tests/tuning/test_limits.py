"""Limits on other outcomes, through every front end."""

import itertools
import math

import numpy as np
import optuna
import pandas as pd
import pytest

from fabolas_botorch import Tuner, load, plots
from fabolas_botorch.optuna import FabolasSampler
from fabolas_botorch.plots._report import report
from tests.tuning.toys import LINE, REPEATABLE, line_of, run, train


def objective(config, fraction):
    """A larger x is better but slower, and every x is quick on few rows."""
    x, loss = config["x"], 1.1 - config["x"] + 0.02 / fraction**0.5
    ms = (1 + 10 * x) * fraction**0.5
    return {"loss": loss, "cost": 10 * fraction * (0.2 + x), "ms": ms, "$gap$": 0.5 - x, "tag": "a"}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("limits") / "run.db"


@pytest.fixture(scope="module")
def result(file):
    return run(objective, LINE, limits={"ms": 6}, budget=70, storage=file)


def test_the_best_lies_just_inside_the_limit_on_the_full_data(result, file):
    for each in result, load(file):
        assert 0.42 < each.best_config["x"] <= 0.5
        assert each.meets_limits
        assert each.measured_loss == objective(each.best_config, 1)["loss"]
        assert "ms must be at most 6" in repr(each)
    assert (result.trials.status == "done").all()
    with Tuner(LINE, storage=file) as resumed:
        assert resumed.best_config["x"] <= 0.5


@pytest.mark.parametrize("name", ["ms", "cost", "$gap$"])
def test_any_outcome_is_predicted_and_plotted(result, name):
    prediction, truth = result.predict({"x": 0.4}, outcome=name), objective({"x": 0.4}, 1)[name]
    assert prediction.lower < truth < prediction.upper
    assert prediction.loss == pytest.approx(truth, rel=0.2)
    for plot in plots.plot_outcome_curve, plots.plot_trade_off:
        plot(result, name).figure.canvas.draw()


def test_the_trade_off_is_sorted_and_nothing_in_it_is_beaten(result):
    front = result.trade_off("ms")
    assert list(front) == ["ms", "loss", "measured", "param_x"]
    assert (front.ms.is_monotonic_increasing, front.loss.is_monotonic_decreasing) == (True, True)
    assert front.ms.min() < 6 < front.ms.max()
    measured = front[front.measured]
    assert measured.ms.tolist() == pytest.approx((1 + 10 * measured.param_x).tolist())
    assert result.trade_off("cost").param_x.max() < 0.52  # The limit on ms still holds there.
    assert "another limit on ms" in report(result, "")
    with pytest.raises(ValueError, match=r"\['cost', '\$gap\$', 'ms'\], not 'tag'"):
        result.trade_off("tag")


@pytest.mark.parametrize("limits", [{"cost": 7}, {"$gap$": (0, None)}, {"ms": (2, 6), "cost": 11}])
def test_the_cost_a_signed_outcome_and_several_can_be_limited(limits):
    assert 0.35 < run(objective, LINE, limits=limits, max_trials=15).best_config["x"] <= 0.5


def test_if_nothing_meets_the_limit_the_nearest_is_named():
    result = run(objective, LINE, limits={"ms": 0.5}, max_trials=10)
    assert (result.meets_limits, result.best_config["x"] < 0.1) == (False, True)
    assert "not met" in repr(result)


def test_an_earlier_run_tells_where_the_limit_lies_and_a_baseline_must_meet_it(result):
    assert Tuner(LINE, limits={"ms": 6}, earlier=result).best_config["x"] <= 0.5
    again = run(
        objective, LINE, limits={"ms": 6}, earlier=result, initial=[{"x": 0.9}], max_trials=6
    )
    assert 0.4 < again.best_config["x"] <= 0.5
    assert "breaks the limits" in repr(again)


def test_with_epochs_the_limit_holds_at_the_recommended_epoch():
    def training(config, fraction):
        for epoch in itertools.count(1):
            loss = 0.1 + (config["x"] - 0.3) ** 2 + 1 / epoch
            yield {"loss": loss, "cost": fraction, "ms": float(epoch)}

    result = run(
        training, LINE, min_fraction=1 / 4, max_epochs=16, limits={"ms": 10}, max_trials=14
    )
    assert (4 <= result.best_epochs <= 10, result.meets_limits) == (True, True)


def test_the_sampler_follows_optunas_constraints():
    def suggesting(trial):
        config = {"x": trial.suggest_float("x", 0, 1)}
        outcome = objective(config, trial.suggest_float("fraction", 1 / 16, 1, log=True))
        trial.set_user_attr("cost", outcome["cost"])
        trial.set_constraint("ms", outcome["ms"] - 6)
        return outcome["loss"]

    if not hasattr(optuna.Trial, "set_constraint"):
        pytest.skip("This Optuna has no set_constraint.")
    study = optuna.create_study(sampler=FabolasSampler(max_trials=16, **REPEATABLE))
    study.optimize(suggesting)
    assert 0.35 < study.sampler.best_params(study)["x"] <= 0.5


def test_a_name_that_is_never_returned_is_an_error_at_the_first_trial():
    with pytest.raises(ValueError, match=r"limits names 'latency'.*'ms'") as caught:
        run(objective, LINE, limits={"latency": 6}, max_trials=9)
    assert caught.value.result.trials.status.tolist() == ["done"]
    tuner = Tuner(LINE, limits={"ms": 6})
    with pytest.raises(ValueError, match="limits names 'ms'"):
        tuner.tell(trial := tuner.ask(), 0.2)
    tuner.tell(trial, 0.2, attrs={"ms": 1})


def test_a_bad_value_in_one_trial_loses_nothing():
    bad = iter([{"ms": math.nan}, {"ms": 1.0}, {}, {"ms": "slow"}, {"ms": None}, {"ms": math.inf}])

    def flaky(config, fraction):
        outcome = objective(config, fraction)
        return {"loss": outcome["loss"], "cost": 1.0} | next(bad, {"ms": outcome["ms"]})

    result = run(flaky, LINE, limits={"ms": 6}, max_trials=9)
    assert result.trials.loss.notna().sum() == 9
    assert "limits" in repr(result)


@pytest.mark.parametrize(
    "limits",
    [
        [8],
        {"ms": "8"},
        {"ms": (3, 2)},
        {"ms": (None, None)},
        {"ms": math.nan},
        {"loss": 1},
        {"cost": 0},
    ],
)
def test_bad_limits_are_refused(limits):
    with pytest.raises((TypeError, ValueError), match="limits"):
        Tuner(LINE, limits=limits)


def test_a_first_trial_that_is_too_slow_is_not_taken_for_start_up():
    def objective(config, fraction):
        return (0.1, 100.0) if config["x"] == 0.9 else (0.5 + config["x"], 5.0)

    result = run(
        objective, LINE, min_fraction=1, initial=[{"x": 0.9}], limits={"cost": 20}, max_trials=4
    )
    assert result.best_config["x"] != 0.9


@pytest.mark.parametrize(("limit", "epochs"), [(20, 1), (70, 4)])
def test_a_training_that_ends_by_itself_has_one_cost_wherever_it_is_shown(limit, epochs):
    def training(config, fraction):
        for epoch in range(1, 5):
            yield 1 / epoch + config["x"], 15.0

    options = {"min_fraction": 1, "max_epochs": 32, "limits": {"cost": limit}}
    result, seconds = run(training, LINE, max_trials=7, **options), 15 * epochs
    assert (result.best_epochs, result.meets_limits) == (epochs, True)
    assert line_of(result, "limit") == f"cost must be at most {limit}: {seconds} measured"
    prediction = result.predict(result.best_config, epochs=epochs, outcome="cost")
    assert prediction.loss == result.answer.limits["cost"].value == seconds
    assert prediction.seconds == pytest.approx(seconds, rel=0.1)


def test_a_feasible_trial_is_found_among_more_than_the_models_hold():
    x = np.linspace(0, 1, 400)
    frame = pd.DataFrame({"param_x": x, "fraction": 1.0, "loss": x, "cost": 1.0, "attr_ms": 9.0})
    frame.loc[251, "attr_ms"] = 1.0
    (tuner := Tuner(LINE, limits={"ms": 2})).add(frame)
    assert (tuner.best_config, tuner.result.meets_limits) == ({"x": x[251]}, True)
    earlier = frame[::10].assign(attr_ms=11 - 10 * frame.param_x)
    assert Tuner(LINE, limits={"ms": 4}, earlier=[earlier, earlier]).best_config["x"] >= 0.7


def test_a_mistyped_limit_on_resuming_is_refused_and_leaves_the_stored_one(result, file):
    with pytest.raises(ValueError, match="limits names 'mss'"):
        Tuner(LINE, storage=file, limits={"mss": 1})
    assert "ms must be at most 6" in repr(load(file))


def test_infinity_breaks_a_limit_and_any_name_can_be_traded_off():
    def timing_out(config, fraction):
        return {"loss": 1 - config["x"], "measured": 1.0 if config["x"] < 0.6 else math.inf}

    result = run(timing_out, LINE, min_fraction=1, limits={"measured": 20}, max_trials=8)
    assert (0.4 < result.best_config["x"] < 0.6, result.meets_limits) == (True, True)
    assert list(result.trade_off("measured"))[:3] == ["attr_measured", "loss", "measured"]


@pytest.mark.parametrize(
    ("rate", "epochs"),
    [(lambda epoch: 0.4 / epoch, 8), (lambda epoch: 0.025 * epoch, 2)],
    ids=["falling", "rising"],
)
def test_a_limit_is_judged_at_the_recommended_epoch_whichever_way_it_moves(rate, epochs):
    def training(config, fraction):
        for epoch in itertools.count(1):
            loss = 0.1 + (config["x"] - 0.3) ** 2 + 0.01 * abs(epoch - 3)
            yield {"loss": loss, "cost": 1.0, "rate": rate(epoch)}

    result = run(training, LINE, min_fraction=1, max_epochs=16, limits={"rate": 0.05}, max_trials=6)
    assert (result.best_epochs, line_of(result, "limits")) == (epochs, "met")
    assert line_of(result, "limit") == "rate must be at most 0.05: 0.05 measured"


def test_a_low_loss_at_an_epoch_that_breaks_the_limit_does_not_displace_a_full_run():
    tuner = Tuner(LINE, max_epochs=8, limits={"rate": 0.05}, **REPEATABLE)
    rates = [{"rate": 0.2 / epoch} for epoch in range(1, 9)]  # It is met from the fourth on.
    for x in 0.4, 0.5, 0.6:
        train(tuner, {"x": x}, epochs=8, loss=[0.2 + e / 50 for e in range(8)], by_epoch=rates)
    train(tuner, {"x": 0.45}, epochs=1, loss=[0.19], by_epoch=rates[:1])
    assert (tuner.best_epochs, tuner.result.measured_loss) == (4, pytest.approx(0.26))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_limit_that_no_epoch_meets_is_not_called_met():
    tuner = Tuner(LINE, max_epochs=4, limits={"rate": 0.05}, **REPEATABLE)
    rates = [{"rate": 0.4 / epoch} for epoch in range(1, 5)]
    train(tuner, {"x": 0.5}, epochs=4, loss=[0.3, 0.2, 0.1, 0.2], by_epoch=rates)
    assert (tuner.best_epochs, tuner.result.meets_limits) == (4, False)
    assert line_of(tuner.result, "limit") == "rate must be at most 0.05: 0.1 measured"


def test_after_a_finished_run_is_reopened_with_a_tighter_limit_load_gives_the_new_answer(tmp_path):
    options = {"min_fraction": 1, "max_trials": 3, "storage": tmp_path / "run.db"}
    with Tuner(LINE, limits={"ms": 9}, **options, **REPEATABLE) as tuner:
        for x in 0.1, 0.3, 0.7:
            train(tuner, {"x": x}, loss=1 - x, attrs={"ms": 10 * x})
    assert load(options["storage"]).best_config == {"x": 0.7}
    with pytest.warns(UserWarning, match="already finished"):
        reopened = run(objective, LINE, limits={"ms": 4}, **options)
    for each in reopened, load(options["storage"]):
        assert (each.best_config, each.meets_limits, len(each.trials)) == ({"x": 0.3}, True, 3)
        assert line_of(each, "limit") == "ms must be at most 4: 3 measured"
