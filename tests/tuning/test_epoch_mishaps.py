"""Lost checkpoints, undefined first epochs, Ctrl-C and copies, in runs with epochs."""

import copy
import itertools
import math
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fabolas_botorch import Tuner, current_trial, load
from fabolas_botorch.records import Store
from tests.tuning.toys import REPEATABLE, SQUARE, curve, distance, run, training

CENTRE = {"x": 0.5, "y": 0.5}


def test_a_training_that_had_to_start_again_is_not_spliced_on():
    tuner = Tuner(SQUARE, max_epochs=16)
    tuner.enqueue(CENTRE, 1.0, epochs=4)
    tuner.tell(tuner.ask(), [9, 8, 7, 6], cost=4)
    tuner.enqueue(CENTRE, 1.0, epochs=16)
    trial = tuner.ask()
    assert trial.resumes.epochs == 4
    tuner.tell(trial, [9, 8, 7, 6, 5, 5], cost=6, restarted=True)
    told = tuner.trials.iloc[1]
    assert (told.losses, told.total_cost, told.ended) == ([9, 8, 7, 6, 5, 5], 6, True)
    with pytest.raises(ValueError, match="restarted needs"):
        (plain := Tuner(SQUARE)).tell(plain.ask(), 0.5, restarted=True)


def undefined_at_first(config, fraction):
    for epoch, (loss, seconds) in enumerate(training(config, fraction), start=1):
        yield loss if epoch > 1 else math.nan, seconds


def test_a_metric_that_is_undefined_in_the_first_epoch_is_waited_out():
    result = run(undefined_at_first, max_epochs=16, max_trials=20)
    assert set(result.trials.status) == {"done"}
    assert distance(result.best_config) < 0.15
    assert all(losses[0] is None for losses in result.trials.losses)


def test_under_ask_and_tell_trials_grow_past_an_undefined_start():
    tuner = Tuner(SQUARE, max_epochs=16, **REPEATABLE)
    for _ in range(12):
        trial = tuner.ask()
        epochs = range(1, trial.epochs + 1)
        losses = [curve(trial.config, trial.fraction, n) if n > 2 else math.inf for n in epochs]
        tuner.tell(trial, losses, cost=trial.fraction * trial.epochs, restarted=True)
    assert list(tuner.trials.status) == ["failed"] * 2 + ["done"] * 10


def test_nan_after_a_finite_loss_or_for_long_is_still_a_failure():
    def objective(config, fraction):
        yield from [math.nan, 0.5, math.nan, 0.1] if current_trial().id else [math.nan] * 99

    tuner = Tuner(SQUARE, max_epochs=4)
    tuner.enqueue(CENTRE, 1.0)
    tuner.tell(tuner.ask(), [math.nan, 0.5, math.nan, 0.1])
    assert tuner.trials.loc[0, ["status", "losses"]].tolist() == ["failed", [None, 0.5]]
    trials = run(objective, max_epochs=64, min_fraction=1, max_trials=2).trials
    assert (trials.status[0], trials.epochs[0]) == ("failed", 2 + 3)


@pytest.mark.filterwarnings("ignore:Stopped early")
def test_ctrl_c_keeps_the_epochs_so_far(tmp_path):
    def objective(config, fraction):
        yield from [0.9, 0.8, 0.7]
        raise KeyboardInterrupt

    options = {"max_epochs": 256, "min_fraction": 1, "max_trials": 3}
    result = run(objective, **options, storage=tmp_path / "run.db")
    assert result.trials.losses.tolist() == [[0.9, 0.8, 0.7]]
    assert not result.trials.ended[0]
    assert result.trials.equals(load(tmp_path / "run.db").trials)


@pytest.mark.filterwarnings("ignore:Stopped early")
def test_ctrl_c_keeps_the_epochs_of_trainings_in_other_threads():
    started, release = threading.Event(), threading.Event()

    def objective(config, fraction):
        if current_trial().id == 1:
            started.wait(60)
            raise KeyboardInterrupt
        yield from [0.9, 0.8]
        started.set()
        release.wait(60)

    with ThreadPoolExecutor(2) as pool:
        options = {"max_epochs": 256, "min_fraction": 1, "executor": pool, "workers": 2}
        trials = run(objective, max_trials=9, **options).trials
        release.set()
    assert trials.losses.tolist() == [[0.9, 0.8], []]


@pytest.mark.filterwarnings("ignore:Stopped early")
@pytest.mark.parametrize("write", range(1, 7))
def test_after_ctrl_c_at_the_end_of_any_write_the_result_equals_the_file(
    write, tmp_path, monkeypatch
):
    def interrupted(*arguments, save=Store.save, count=itertools.count(1)):  # noqa: B008
        save(*arguments)
        if next(count) == write:
            raise KeyboardInterrupt

    monkeypatch.setattr(Store, "save", interrupted)
    result = run(training, max_epochs=4, max_trials=3, storage=tmp_path / "run.db")
    stored = load(tmp_path / "run.db")
    assert result.trials.equals(stored.trials)
    assert result.best_config == stored.best_config


def test_a_copy_that_is_taken_in_a_callback_goes_on_resuming():
    copies = []
    run(
        training,
        max_epochs=8,
        max_trials=2,
        callbacks=[lambda t, _: copies.append(copy.deepcopy(t))],
    )
    first = copies[0].trials.iloc[0]
    copies[0].enqueue(CENTRE, first.fraction, epochs=8)
    assert copies[0].ask().resumes.id == 0
