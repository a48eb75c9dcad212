"""Earlier runs, through every front end."""

import io
import math
import pickle
import warnings

import optuna
import pandas as pd
import pytest
from ConfigSpace import Float

from fabolas_botorch import EarlierRun, StorageError, Tuner, load
from fabolas_botorch.optuna import FabolasSampler
from fabolas_botorch.plots._report import report
from tests.tuning.toys import REPEATABLE, SQUARE, advance, bowl, distance, run, training


def halved(config, fraction):
    return bowl(config, fraction / 2)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("earlier") / "last week.db"


@pytest.fixture(scope="module")
def last_week(file):
    return run(halved, max_trials=18, storage=file)


def test_it_starts_at_the_earlier_best_and_counts_only_todays_trials(last_week):
    tuner = Tuner(SQUARE, earlier=EarlierRun(last_week, fraction=0.5), **REPEATABLE)
    result = tuner.result
    assert (result.best_config, result.measured_loss) == (last_week.best_config, None)
    assert (len(result.trials), result.elapsed) == (0, 0)
    assert "from an earlier run" in repr(result)
    advance(tuner, 4)
    assert tuner.trials.purpose.tolist().count("design") == 3
    assert tuner.trials.param_x[0] == last_week.best_config["x"]
    assert distance(tuner.best_config) < 0.1
    # No single 90% interval need hold, so they are counted over the space.
    grid = [{"x": x / 10, "y": y / 10} for x in range(1, 10, 2) for y in range(1, 10, 2)]
    intervals = [(tuner.predict(config).interval, bowl(config, 1)[0]) for config in grid]
    assert sum(lower < truth < upper for (lower, upper), truth in intervals) >= 0.9 * len(grid)
    assert tuner.result.earlier.weight[0] > 0.5
    assert pickle.loads(pickle.dumps(tuner)).ask() == tuner.ask()


def test_a_result_its_file_and_its_csv_are_the_same_evidence(last_week, file):
    before = file.read_bytes()
    frame = pd.read_csv(io.StringIO(last_week.trials.to_csv()))
    tuners = [Tuner(SQUARE, earlier=each, **REPEATABLE) for each in (last_week, file, [frame])]
    for tuner in tuners:
        advance(tuner, 1)
        assert tuner.best_config == pytest.approx(tuners[0].best_config)
    assert tuners[1].result.earlier.name.tolist() == ["last week.db"]
    assert (file.read_bytes(), [f.name for f in file.parent.iterdir()]) == (before, [file.name])


def test_after_drift_the_answer_is_todays_and_the_run_counts_for_less(last_week):
    def drifted(config, fraction):
        return 100 * (0.1 + distance(config, 0.8, 0.2) ** 2 + 0.02 / fraction**0.5), 10 * fraction

    result = run(drifted, max_trials=22, earlier=last_week)
    assert distance(result.best_config, 0.8, 0.2) < 0.12
    assert result.measured_loss == drifted(result.best_config, 1)[0]
    (row,) = result.earlier.to_dict("records")
    assert (row["weight"] < 0.4, row["changed"]) == (True, ["x", "y"])
    assert row["loss_now"] > 50 * row["loss_then"]


def test_the_store_holds_the_earlier_runs(last_week, tmp_path):
    path, earlier = tmp_path / "today.db", EarlierRun(last_week, 0.5, name="<b>old</b>")
    with Tuner(
        SQUARE, earlier=[earlier, last_week.trials[:9]], storage=path, **REPEATABLE
    ) as tuner:
        assert load(path).best_config == tuner.best_config
        advance(tuner, 2)
    loaded = load(path)
    assert loaded.best_config == tuner.best_config
    pd.testing.assert_frame_equal(loaded.earlier, tuner.result.earlier)
    page = report(loaded, "")
    assert ("&lt;b&gt;old" in page, "<b>old" in page) == (True, False)
    with Tuner(SQUARE, storage=path) as resumed:
        assert resumed.result.earlier.trials.tolist() == [18, 9]
    Tuner(SQUARE, storage=path, earlier=[]).close()
    assert load(path).earlier.empty


def test_a_space_that_changed_is_reported_once():
    trials = pd.DataFrame(
        {
            "param_rate": [1e-4, 1e-3, 1e-2, 1e-1, 1.0, 1e-2],
            "param_kind": ["a", "b", "a", "b", "a", "gone"],
            "param_old": [1, 2, 3, 4, 5, 6],
            "loss": [0.1, 0.2, 0.3, 0.4, 0.5, 0.0],
        }
    )
    space = {"rate": Float("rate", (1e-3, 1), log=True), "kind": ["a", "b", "c"], "new": (1, 9)}
    with pytest.warns(UserWarning, match=r"\['old'\].*\['new'\].*1 of its 6 trials") as caught:
        tuner = Tuner(space, earlier=trials)
    assert len(caught) == 1
    assert tuner.best_config == tuner.ask().config == {"rate": 1e-3, "kind": "a", "new": 5}


def test_where_earlier_trials_failed_is_avoided():
    grid = [(x / 5, y / 3) for x in range(6) for y in range(4)]
    rows = [(x, y, 1.1 - x if x < 0.7 else math.nan) for x, y in grid]
    earlier = pd.DataFrame(rows, columns=["param_x", "param_y", "loss"])

    def objective(config, fraction):
        return 1.1 - config["x"] if config["x"] < 0.7 else math.nan

    assert run(objective, max_trials=6, min_fraction=1, earlier=earlier).trials.param_x.max() < 0.8


@pytest.mark.parametrize("max_epochs", [None, 4, 16])
def test_runs_with_and_without_epochs_serve_each_other(last_week, max_epochs):
    with_epochs = run(training, max_epochs=8, max_trials=8)
    for earlier in [with_epochs, last_week] if max_epochs else [with_epochs]:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            tuner = Tuner(SQUARE, max_epochs=max_epochs, earlier=earlier, **REPEATABLE)
        assert distance(tuner.best_config) <= distance(earlier.best_config) + 0.15
        assert tuner.best_epochs is None or 1 <= tuner.best_epochs <= max_epochs
        tuner.tell(tuner.ask(), 0.3, 1.0)
        assert "weight" in repr(tuner.result)


def test_the_sampler_starts_from_an_earlier_study():
    def objective(trial, fraction=1.0):
        config = {"x": trial.suggest_float("x", 0, 1, step=0.05), "y": 0.7}
        return bowl(config, fraction)[0] + (
            trial.suggest_categorical("kind", ["a", "b", "c"]) != "c"
        )

    old = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    old.optimize(objective, 30)
    study = optuna.create_study(sampler=FabolasSampler(max_trials=4, earlier=old, **REPEATABLE))
    assert study.sampler.best_params(study) == old.best_params
    study.optimize(lambda t: objective(t, t.suggest_float("fraction", 1 / 16, 1, log=True)))
    assert study.sampler.best_params(study) == pytest.approx({"x": 0.3, "kind": "c"}, abs=0.11)


def test_a_run_whose_own_trials_all_fail_still_raises(last_week):
    with pytest.raises(ZeroDivisionError):
        run(lambda config, fraction: 1 / 0, max_trials=3, earlier=last_week)


def test_what_cannot_serve_gets_a_clear_message(last_week, file, tmp_path):
    trials = last_week.trials
    cases = {
        "no finished trial": trials[:0],
        "All of its trials failed": trials.assign(loss=math.nan),
        "shares no parameter": trials.rename(columns={"param_x": "param_a", "param_y": "param_b"}),
        "lacks the column 'loss'": trials.drop(columns="loss"),
        "Row 0 of frame: loss must be a number": trials.assign(loss="low"),
        "direction is maximize": optuna.create_study(direction="maximize"),
    }
    for message, earlier in cases.items():
        with pytest.raises(ValueError, match=rf"earlier\[1\] cannot be used.*{message}"):
            Tuner(SQUARE, earlier=[last_week, earlier], storage=tmp_path / "never.db")
    assert not (tmp_path / "never.db").exists()
    with pytest.raises(ValueError, match="direction is minimize"):
        Tuner(SQUARE, direction="maximize", earlier=file)
    with pytest.raises(ValueError, match="another file"):
        Tuner(SQUARE, earlier=file, storage=file)
    with pytest.raises(StorageError, match="earlier cannot be used"):
        Tuner(SQUARE, earlier=tmp_path / "missing.db")
    with pytest.raises(ValueError, match='needs the strategy "auto"'):
        Tuner(SQUARE, earlier=last_week, strategy="paper")
    with pytest.raises(TypeError, match="must be a Result"):
        Tuner(SQUARE, earlier={"x": 0.3})
    with pytest.raises(ValueError, match="may have 100"):
        Tuner(SQUARE, earlier=[last_week] * 101)


def test_a_choice_that_is_gone_is_left_out_and_a_new_one_is_tried():
    trials = pd.DataFrame({"param_k": ["a", "b"], "param_x": [0.1, 0.9], "loss": [0.5, 0.1]})
    with pytest.warns(UserWarning, match="1 of its 2 trials"):
        assert Tuner({"x": (0.0, 1.0), "k": ["a"]}, earlier=trials).best_config["x"] == 0.1
    tuner = Tuner({"x": (0.0, 1.0), "k": list("abcde")}, earlier=trials)
    assert {tuner.ask().config["k"] for _ in range(4)} == set("bcde")


def test_an_empty_cell_counts_as_the_default_with_a_warning(last_week):
    frame = last_week.trials
    with pytest.warns(UserWarning, match=r"lacks \['y'\].*default"):
        Tuner(SQUARE, earlier=frame.assign(param_y=frame.param_y.mask(frame.index == 3)))


def test_the_optimum_that_an_earlier_run_points_to_gets_a_full_run_after_the_baseline():
    def moving(config, fraction):  # The best x is 0.75 on today's data, and 0.65 on half of it.
        best = 0.75 + 0.1 * math.log2(fraction)
        return 0.1 + (config["x"] - best) ** 2 + 0.01 / math.sqrt(fraction), 10 * fraction

    rows = [
        (x / 10, 1 / 2**k, *moving({"x": x / 10}, 1 / 2 ** (k + 1)))
        for x in range(7)
        for k in range(6)
    ]
    frame = pd.DataFrame(rows, columns=["param_x", "fraction", "loss", "cost"])
    result = run(moving, {"x": (0.0, 1.0)}, earlier=EarlierRun(frame, fraction=0.5), budget=60)
    baseline, challenger = list(result.trials.query("fraction == 1").itertuples())[:2]
    assert (baseline.param_x, baseline.purpose) == (0.6, "baseline")
    assert result.trials.purpose.tolist().count("baseline") == 1
    assert challenger.param_x == pytest.approx(0.75, abs=0.06)
    assert challenger.Index <= 4


def test_intervals_allow_for_an_earlier_run_that_agrees_only_on_few_rows():
    def at_chance_on_few_rows(best):
        def objective(config, fraction):
            on_all_rows = min(0.05 + 3 * distance(config, *best) ** 2, 0.9)
            return 0.9 + (on_all_rows - 0.9) * min(max(1 + math.log2(fraction) / 5, 0), 1), fraction

        return objective

    earlier = run(at_chance_on_few_rows((0.2, 0.2)), max_trials=25)
    today, tuner = at_chance_on_few_rows((0.8, 0.8)), Tuner(SQUARE, earlier=earlier, **REPEATABLE)
    advance(tuner, 1, today)
    forecast = tuner.predict(tuner.best_config)
    assert forecast.loss < 0.3
    assert forecast.lower < today(tuner.best_config, 1.0)[0] * 0.8 < forecast.upper


@pytest.mark.parametrize("seed", range(3))
def test_an_earlier_run_foretells_a_full_runs_cost_on_a_slower_machine(seed):
    def costly_best(config, fraction, slowness=1):  # The best costs 20 times what the centre does.
        return 0.1 + (
            config["x"] - 0.9
        ) ** 2 + 0.01 / fraction, slowness * fraction * 1800 ** config["x"]

    earlier = run(costly_best, {"x": (0.0, 1.0)}, max_trials=20, seed=seed)
    tuner = Tuner({"x": (0.0, 1.0)}, earlier=earlier, seed=seed, overhead=0.05)
    advance(tuner, 2, lambda config, fraction: costly_best(config, fraction, 3))
    ratio = tuner.predict(earlier.best_config).seconds / costly_best(earlier.best_config, 1, 3)[1]
    assert 1 / 2 < ratio < 2


def test_full_runs_alone_do_not_show_how_the_cost_grows_so_the_baseline_grows_in_steps(last_week):
    tuner = Tuner(SQUARE, earlier=last_week.trials.query("fraction == 1"), budget=500, **REPEATABLE)
    advance(tuner, 4)
    assert tuner.trials.query("purpose == 'baseline'").fraction.tolist() == [1 / 4, 1]
