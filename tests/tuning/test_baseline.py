"""The user's baseline, and beliefs about where the best lies."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
import torch
from ConfigSpace import Beta, Categorical, Float, Integer, Normal
from scipy import stats

from fabolas_botorch import EarlierRun, Tuner, load
from fabolas_botorch.space import Space
from tests.tuning.toys import LINE, REPEATABLE, SQUARE, advance, bowl, distance, line_of, run, train

BASELINE = {"x": 0.9, "y": 0.1}


def late_bloomer(config, fraction):
    """The baseline is the worst on every subset, and the best on the full data."""
    loss, seconds = bowl(config, fraction)
    return (0.05 if fraction == 1 else 2.0) if config == BASELINE else loss, seconds


@pytest.mark.parametrize("end", [{"max_trials": 9}, {"budget": 45}])
def test_a_baseline_that_is_poor_on_few_rows_is_not_lost(end, tmp_path):
    result = run(late_bloomer, initial=[BASELINE], storage=tmp_path / "run.db", **end)
    for each in result, load(tmp_path / "run.db"):
        assert (each.best_config, each.measured_loss) == (BASELINE, 0.05)
        assert "0.05 on the full data; it is kept" in repr(each)


def test_it_is_not_lost_wherever_the_run_stops():
    tuner = Tuner(SQUARE, initial=[BASELINE], **REPEATABLE)
    for _ in range(8):
        advance(tuner, 1, late_bloomer)
        assert tuner.best_config == BASELINE


def test_the_summary_says_by_how_much_a_partial_baseline_was_beaten():
    result = run(initial=[{"x": 0.9}], max_trials=12, direction="minimize")
    assert result.trials.loc[0, ["param_x", "param_y"]].tolist() == [0.9, 0.5]
    lead = bowl({"x": 0.9, "y": 0.5}, 1)[0] - result.measured_loss
    assert f"beats it by {lead:.4g}" in repr(result)


def test_without_time_for_a_full_run_it_is_beaten_at_the_largest_size():
    result = run(initial=[BASELINE], budget=6)
    assert distance(result.best_config) < 0.3
    assert result.elapsed < 6.5
    assert "of a full run" in repr(result)


def test_a_baseline_that_fails_on_the_full_data_is_dropped():
    def objective(config, fraction):
        return (
            (np.nan if fraction == 1 else 0.01, fraction)
            if config == BASELINE
            else bowl(config, fraction)
        )

    result = run(objective, initial=[BASELINE], max_trials=8)
    assert result.best_config != BASELINE
    assert "it failed on the full data" in repr(result)


@pytest.mark.parametrize(
    ("entry", "likeliest"),
    [
        (Float("x", (1e-5, 1), log=True, distribution=Normal(1e-4, 3)), 1e-4),
        (Float("x", (1e-5, 1), log=True, distribution=Normal(1e-4, 1)), 1e-4),
        (Float("x", (0, 1), distribution=Beta(2, 5)), 0.2),
        (Float("x", (0, 1), default=0.9), 0.9),
        (Integer("x", (1, 100), distribution=Normal(80, 5)), 80),
        (Categorical("x", [5, 6, 7], weights=[1, 1, 8]), 7),
        (Categorical("x", [5, 6, 7], default=7), 7),
        (stats.beta(2, 5), 0.2),
        (stats.binom(20, 0.2), 4),
    ],
)
def test_a_belief_chooses_the_first_trial_and_peaks_there(entry, likeliest):
    assert Tuner({"x": entry}).ask().config["x"] == pytest.approx(
        likeliest, rel=0.3 if hasattr(entry, "pdf") else 1e-9
    )
    space = Space({"x": entry}, torch.device("cpu"))
    everywhere = space.log_belief(torch.linspace(0, 1, 50, dtype=torch.float64)[:, None])
    assert space.log_belief(space.believed) >= everywhere.max() - 0.01
    assert everywhere.min() < -0.5


def test_a_normal_belief_has_its_closed_form_and_a_plain_space_has_none():
    unit = torch.tensor([[0.3], [0.4], [0.5]], dtype=torch.float64)
    space = Space({"x": Float("x", (0, 1), distribution=Normal(0.3, 0.1))}, unit.device)
    assert space.log_belief(unit).tolist() == pytest.approx([0, -0.5, -2], abs=0.03)
    plain = {"a": (0.0, 1.0), "b": ["p", "q"], "c": range(0, 9, 2), "d": stats.loguniform(1, 9)}
    assert len(Space(plain | {"e": Integer("e", (1, 99), log=True)}, unit.device).believed) == 0


def test_a_good_belief_leads_and_a_bad_one_fades():
    def believing(x, y):
        return {k: Float(k, (0, 1), distribution=Normal(v, 0.05)) for k, v in (("x", x), ("y", y))}

    def explored(result):
        trials = result.trials[result.trials.purpose == "explore"]
        return np.median(np.hypot(trials.param_x - 0.3, trials.param_y - 0.7))

    assert explored(run(space=believing(0.32, 0.68), max_trials=10)) < 0.15
    assert distance(run(space=believing(0.9, 0.1), max_trials=24).best_config) < 0.1


@pytest.mark.parametrize(("in_full", "winner"), [(0.59, 0.3), (0.62, 0.9), (math.nan, 0.9)])
def test_a_lead_on_a_subset_beats_it_until_such_a_lead_is_lost_in_a_full_run(in_full, winner):
    tuner = Tuner(LINE, initial=[{"x": 0.9}], **REPEATABLE)
    tuner.tell(tuner.ask(), 0.8, 0.1)
    for x, fraction, loss in (0.9, 1, 0.6), (0.7, 0.5, 0.595), (0.7, 1, in_full), (0.3, 0.5, 0.3):
        tuner.enqueue({"x": x}, fraction)
        tuner.tell(tuner.ask(), loss, 10 * fraction)
    assert tuner.best_config == {"x": winner}


def test_full_runs_that_never_led_do_not_keep_it_ahead_of_a_far_better_subset():
    tuner = Tuner(LINE, initial=[{"x": 0.9}], **REPEATABLE)
    tuner.tell(tuner.ask(), 0.8, 0.1)
    for x, fraction, loss in (0.9, 1, 0.6), (0.7, 0.5, 0.65), (0.7, 1, 0.61), (0.3, 0.5, 0.3):
        tuner.enqueue({"x": x}, fraction)
        tuner.tell(tuner.ask(), loss, 10 * fraction)
    assert tuner.best_config == {"x": 0.3}


def test_more_data_alone_does_not_beat_it():
    tuner = Tuner(SQUARE, initial=[BASELINE], **REPEATABLE)
    tuner.tell(tuner.ask(), 0.2, 1.0)
    tuner.enqueue({"x": 0.3, "y": 0.7}, 1.0)
    tuner.tell(tuner.ask(), 0.18, 60.0)
    assert tuner.best_config == BASELINE


def test_a_baseline_whose_full_run_takes_a_third_of_the_budget_gets_that_run():
    def objective(config, fraction):
        """The baseline overfits on subsets, and all else gives at least 0.92."""
        loss, seconds = bowl(config, fraction)
        return (0.28 if fraction == 1 else 2.0) if config == BASELINE else 0.8 + loss, seconds

    result = run(objective, initial=[BASELINE], budget=10 / 0.34)
    assert (result.best_config, result.measured_loss) == (BASELINE, 0.28)
    assert result.elapsed < 10 / 0.34 + 0.5


def overfitting(config, fraction):
    """The best region on the full data is a poor one on subsets."""
    loss, seconds = bowl(config, fraction)
    return loss + 0.3 * math.exp(-25 * distance(config) ** 2) * (1 - fraction) ** 2, seconds


@pytest.fixture(scope="module")
def on_half_the_rows():
    """An earlier run of a grid, whose best is the true optimum."""
    grid = itertools.product([0.1, 0.3, 0.5, 0.7, 0.9], repeat=2)
    rows = [(x, y, overfitting({"x": x, "y": y}, 1)[0] + 0.01) for x, y in grid]
    frame = pd.DataFrame(rows, columns=["param_x", "param_y", "loss"])
    return EarlierRun(frame.assign(fraction=1.0, cost=5.0), fraction=0.5)


def test_the_best_of_the_earlier_runs_is_the_baseline(on_half_the_rows):
    result = run(overfitting, earlier=on_half_the_rows, budget=30)
    assert result.best_config == {"x": 0.3, "y": 0.7}
    assert result.measured_loss == pytest.approx(0.12)
    assert result.answer.baseline.startswith("0.12 on the full data; it is kept")


def test_the_users_baseline_takes_the_place_of_the_earlier_best(on_half_the_rows):
    result = run(overfitting, earlier=on_half_the_rows, initial=[BASELINE], max_trials=3)
    assert result.answer.baseline.startswith("0.84 on the full data")


def test_a_baseline_that_is_kept_for_a_limit_is_not_called_unbeaten():
    tuner = Tuner(LINE, min_fraction=1, initial=[{"x": 0.2}], limits={"ms": 5}, **REPEATABLE)
    tuner.tell(tuner.ask(), 0.5, 1.0, attrs={"ms": 2})
    train(tuner, {"x": 0.9}, loss=0.1, attrs={"ms": 9})
    assert tuner.best_config == {"x": 0.2}
    assert "limits" in line_of(tuner.result, "chosen since")
    assert line_of(tuner.result, "baseline") == (
        "0.5 on the full data; it is kept, since what looks better is not safely within the limits"
    )


@pytest.mark.parametrize(
    ("noise", "verdict", "errors"),  # The verdict is a test at 95%, so noise can mislead it.
    [(0.0, "beats it by {:.4g}", 0), (0.03, "leads by {:.4g}, which is within the noise", 1)],
)
def test_a_lead_is_weighed_against_the_noise_of_the_other_trials(noise, verdict, errors):
    def verdicts(seed):
        random = np.random.default_rng(seed)

        def objective(config, fraction):
            return 0.2 + (config["x"] - 0.3) ** 2 + noise * random.normal(), 1.0

        result = run(
            objective, LINE, min_fraction=1, initial=[{"x": 0.4}], max_trials=12, seed=seed
        )
        if (lead := result.trials.loss[0] - result.measured_loss) > 0:
            yield result.answer.baseline.endswith(f"; the best config {verdict.format(lead)}")

    are_right = [each for seed in range(6) for each in verdicts(seed)]
    assert sum(are_right) >= max(len(are_right) - errors, 4)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("folds", "verdict"),
    [
        ([0.091, 0.29, 0.489], "beats it by 0.01"),
        ([0.14, 0.29, 0.44], "leads by 0.01, which is within the noise of the folds"),
    ],
)
def test_a_lead_is_judged_fold_by_fold_where_there_are_folds(folds, verdict, sign):
    """The folds differ by much more than the lead, so only pairing them can show a clear one."""
    direction = "minimize" if sign > 0 else "maximize"
    tuner = Tuner(LINE, min_fraction=1, initial=[{"x": 0.4}], direction=direction, **REPEATABLE)
    theirs, ours = sign * np.array([[0.1, 0.3, 0.5], folds])
    tuner.tell(tuner.ask(), theirs.mean(), 1.0, attrs={"fold_losses": theirs})
    train(tuner, {"x": 0.3}, loss=ours.mean(), attrs={"fold_losses": ours})
    assert line_of(tuner.result, "baseline").endswith(f"; the best config {verdict}")
