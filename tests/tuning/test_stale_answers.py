"""An answer is today's, and is the same from every door."""

import io
import math
import pickle
import random

import numpy as np
import optuna
import pandas as pd
import pytest

from benchmarks.speed import synthetic
from fabolas_botorch import Scale, Tuner, load
from tests.test_optuna import objective as suggesting
from tests.test_optuna import study_of
from tests.tuning.toys import REPEATABLE, SQUARE, advance, bowl, distance, run, training


@pytest.fixture(scope="module")
def last_week():
    return run(max_trials=22).trials


def moved(config, fraction):
    return 0.2 + distance(config, 0.8, 0.3) ** 2 + 0.02 / math.sqrt(fraction), 10 * fraction


def shifted(config, fraction):
    return bowl(config, fraction)[0] + 0.14, 10 * fraction


@pytest.mark.parametrize(
    ("today", "sign", "least"), [(moved, 1, 0), (shifted, -1, 0), (shifted, 1, 1)]
)
def test_todays_results_overrule_added_ones_that_they_contradict(
    last_week, today, sign, least, tmp_path
):
    options = {"direction": "minimize" if sign > 0 else "maximize", "storage": tmp_path / "run.db"}
    frame = last_week[last_week.fraction >= least]
    with Tuner(SQUARE, max_trials=16, **options, **REPEATABLE) as tuner:
        tuner.add(frame.assign(loss=sign * frame.loss))
        assert "in an added trial" in repr(tuner.result)
        with pytest.warns(UserWarning, match="disagree with the .* trials that were added"):
            advance(tuner, 16, lambda *trial: (sign * today(*trial)[0], today(*trial)[1]))
    again = Tuner(SQUARE, direction=options["direction"])
    again.add(pd.read_csv(io.StringIO(tuner.trials.to_csv())))
    for result in tuner.result, load(options["storage"]), again.result:
        assert (result.trials.status == "outdated").sum() == len(frame)
        truth = sign * today(result.best_config, 1)[0]
        assert result.measured_loss == pytest.approx(truth)
        assert result.predict(result.best_config).loss == pytest.approx(truth, abs=0.01)


def test_drift_is_noticed_with_epochs_and_in_a_study():
    tuner = Tuner(SQUARE, max_epochs=8, **REPEATABLE)
    tuner.add(run(training, max_epochs=8, max_trials=10).trials)
    tuner.enqueue(tuner.best_config, 1.0)
    with pytest.warns(UserWarning, match="disagree"):
        tuner.tell(tuner.ask(), [0.9] * 8, cost=8)
    assert tuner.result.measured_loss == 0.9

    earlier, study = study_of(max_trials=12), study_of(max_trials=20)
    earlier.optimize(suggesting)
    for t in earlier.trials:
        facts = {"params": t.params, "distributions": t.distributions, "user_attrs": t.user_attrs}
        study.add_trial(optuna.create_trial(value=t.value - 1, **facts))
    with pytest.warns(UserWarning, match="disagree"):
        study.optimize(suggesting)
    best = study_of().sampler.best_params(study)
    assert any(best.items() <= trial.params.items() for trial in study.trials[12:])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("noise", [0, 0.02])
def test_added_trials_of_the_same_task_are_kept(last_week, noise):
    rng, tuner = np.random.default_rng(0), Tuner(SQUARE, max_trials=12, **REPEATABLE)
    tuner.add(last_week.assign(loss=last_week.loss + rng.normal(0, noise, len(last_week))))
    advance(tuner, 12, lambda config, s: (bowl(config, s)[0] + rng.normal(0, noise), 10 * s))
    assert set(tuner.trials.status) == {"done"}


@pytest.mark.filterwarnings("error")
def test_results_that_beat_all_added_trials_do_not_outdate_them():
    frame = synthetic.frame(50, 2)
    scales = {"rows": Scale((synthetic.MIN_FRACTION, 1.0), 16), "width": Scale([1, 2, 4], 64)}
    tuner = Tuner(synthetic.space(2), scales=scales, seed=0, overhead=0.05)
    tuner.add(frame.assign(scale_rows=frame.fraction, scale_width=2 ** (frame.index % 3)))
    for _ in range(16):
        trial = tuner.ask()
        tuner.tell(trial, *synthetic.objective(trial.config, trial.scales["rows"]))
    assert set(tuner.trials.status) == {"done"}
    assert (tuner.trials.loss < frame.loss.min()).sum() >= 4


@pytest.mark.parametrize("limit", [{"max_trials": 3}, {"budget": 1}])
def test_a_stored_run_that_was_finished_says_so(limit, tmp_path):
    first = run(storage=tmp_path / "run.db", **limit)
    with pytest.warns(UserWarning, match="already finished.*raise its budget or max_trials"):
        assert len(run(shifted, storage=tmp_path / "run.db", **limit).trials) == len(first.trials)
    with (
        Tuner(SQUARE, storage=tmp_path / "run.db", **limit, **REPEATABLE) as tuner,
        pytest.warns(UserWarning, match="already finished"),
    ):
        assert tuner.finished


@pytest.mark.parametrize("seed", range(4))
def test_every_door_gives_one_answer(seed, tmp_path):
    rng, epochs, sign = random.Random(seed), 6 if seed % 2 else None, -1 if seed // 2 else 1

    def plain(config, fraction):
        loss = bowl(config, fraction)[0] + rng.gauss(0, 0.01)
        return math.nan if rng.random() < 0.1 else sign * loss, fraction

    def by_epoch(config, fraction):
        return ((sign * loss, seconds) for loss, seconds in training(config, fraction))

    options = {"max_epochs": epochs, "direction": "minimize" if sign > 0 else "maximize"}
    limits = {"max_trials": rng.randint(8, 16), "storage": tmp_path / "run.db", "seed": seed}
    live = run(by_epoch if epochs else plain, **options, **limits)
    copied, fresh = pickle.loads(pickle.dumps(live)), Tuner(SQUARE, **options)
    fresh.add(pd.read_csv(io.StringIO(live.trials.to_csv())))
    for other in load(tmp_path / "run.db"), copied, fresh.result:
        assert other.best_config == pytest.approx(live.best_config)
        assert other.best_epochs == live.best_epochs
        for config in live.best_config, {"x": 0.9, "y": 0.1}:
            expected = pytest.approx(live.predict(config).interval, rel=1e-3)
            assert other.predict(config).interval == expected
        assert dict(other.importances()) == pytest.approx(dict(live.importances()), abs=0.01)
    assert repr(load(tmp_path / "run.db")).splitlines()[1:] == repr(live).splitlines()[1:]
