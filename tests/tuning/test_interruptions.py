"""A failure has an owner: the configuration, the size, the worker or the user."""

import contextlib
import gc
import math
import multiprocessing
import os
import sys
import threading
import time
import weakref
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

from fabolas_botorch import Tuner, current_trial, load
from tests.tuning.interruptions import count_outcomes
from tests.tuning.toys import REPEATABLE, SQUARE, advance, bowl, distance, run

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["fabolas_botorch.tuning._minimize", "pytest"])


@pytest.mark.filterwarnings("ignore:Stopped early")
@pytest.mark.parametrize("ending", [SystemExit, KeyboardInterrupt])
def test_a_trial_that_ends_the_run_three_times_fails_and_the_run_goes_on(ending, tmp_path):
    def objective(config, fraction):
        if current_trial().id == 2:
            raise ending
        return bowl(config, fraction)

    for _ in range(3):
        with contextlib.suppress(SystemExit):
            run(objective, max_trials=5, storage=tmp_path / "run.db")
        assert list(load(tmp_path / "run.db").trials.status) == ["done", "done", "pending"]
    trials = run(objective, max_trials=5, storage=tmp_path / "run.db").trials
    assert list(trials.status) == ["done", "done", "failed", "done", "done"]


def test_closing_in_good_order_never_counts_against_a_trial(tmp_path):
    for _ in range(5):
        with Tuner(SQUARE, storage=tmp_path / "run.db") as tuner:
            assert tuner.ask().id == 0


def crash_among_threads(path):
    def objective(config, fraction):
        if current_trial().id == 1:
            time.sleep(0.1)
            os._exit(1)
        time.sleep(0.3)  # so that it is running at each crash, unless that trial runs alone
        return bowl(config, fraction)

    with ThreadPoolExecutor(3) as executor:
        run(objective, max_trials=3, storage=path, executor=executor, workers=3)


def test_of_the_trials_at_repeated_crashes_only_the_cause_is_blamed(tmp_path):
    for _ in range(6):
        child = processes.Process(target=crash_among_threads, args=(tmp_path / "run.db",))
        child.start()
        child.join()
        if child.exitcode == 0:
            break
    assert list(load(tmp_path / "run.db").trials.status) == ["done", "failed", "done"]


def kills_its_worker(config, fraction):
    return os._exit(1) if current_trial().id == 4 else bowl(config, fraction)


def test_a_broken_process_pool_blames_no_configuration_and_keeps_the_results():
    with ProcessPoolExecutor(2, processes) as executor, pytest.warns(UserWarning, match="Stopped"):
        trials = run(kills_its_worker, max_trials=9, executor=executor, workers=2).trials
    assert set(trials.status) == {"done", "pending"}
    assert trials.status[4] == "pending"


class Flaky(Executor):
    """Replaces its dead workers, as Dask does. `deaths` counts them for each trial."""

    def __init__(self, deaths, closes_at=None):
        self.deaths, self.closes_at = deaths, closes_at

    def submit(self, function, objective, trial, *others):
        future = Future()
        if trial.id == self.closes_at:
            future.cancel()
        elif self.deaths.get(trial.id):
            self.deaths[trial.id] -= 1
            future.set_exception(OSError("the worker died"))
        else:
            future.set_result(function(objective, trial, *others))
        return future


def test_a_configuration_is_blamed_only_when_it_kills_a_worker_again():
    trials = run(max_trials=4, executor=Flaky({1: 1, 2: 2}), workers=1).trials
    assert list(trials.status) == ["done", "done", "failed", "done"]


def test_an_executor_that_is_closed_gives_back_the_results_so_far():
    with pytest.warns(UserWarning, match="closed"):
        trials = run(max_trials=9, executor=Flaky({}, closes_at=2), workers=1).trials
    assert list(trials.status) == ["done", "done", "pending"]


def test_an_objective_that_cannot_be_sent_is_no_failure_of_a_configuration():
    with (
        ProcessPoolExecutor(1, processes) as pool,
        pytest.raises(Exception, match=r"ickle|local") as e,
    ):
        run(lambda config, fraction: 0.0, max_trials=9, executor=pool, workers=1)
    assert list(e.value.result.trials.status) == ["pending"]


def test_with_an_executor_the_budget_does_not_wait_for_a_first_result():
    release = threading.Event()
    with ThreadPoolExecutor(1) as executor:
        with pytest.warns(UserWarning, match="before any trial had a result"):
            result = run(lambda *_: release.wait(60), budget=0.2, executor=executor, workers=1)
        release.set()
    assert list(result.trials.status) == ["pending"]


def test_once_finished_says_no_the_next_ask_gives_a_trial():
    tuner = Tuner(SQUARE, budget=5, **REPEATABLE)
    advance(tuner, 1)
    earlier = tuner.ask()
    assert not tuner.finished
    tuner.tell(earlier, 0.5, cost=10)
    assert tuner.ask().id == 2
    assert tuner.finished


def test_a_one_off_start_up_ends_no_run_and_leaves_the_costs_alone():
    def objective(config, fraction):
        loss, seconds = bowl(config, fraction)
        return loss, seconds + 60 * (current_trial().id == 0)

    result = run(objective, budget=100)
    assert 90 < result.elapsed < 103
    assert result.predict({"x": 0.5, "y": 0.5}, 1 / 64).seconds == pytest.approx(10 / 64, rel=0.3)


def test_where_the_best_region_fails_on_many_rows_the_choice_can_be_trained():
    def objective(config, fraction):
        if config["x"] < 0.45 and fraction > 0.3:
            return math.nan, 1.0
        return bowl(config, fraction)

    result = run(objective, budget=120)
    assert math.isfinite(objective(result.best_config, 1)[0])
    assert distance(result.best_config) < 0.35


@dataclass(frozen=True)
class Frozen(Exception):
    pass


def test_what_a_failed_trial_built_is_freed_before_the_next():
    models, alive = [], []

    def objective(config, fraction):
        alive.append(any(model() is not None for model in models))
        model = np.zeros(10)
        models.append(weakref.ref(model))
        if len(models) < 4:
            try:
                (lambda: model.no_such_method())()
            except AttributeError as error:
                raise (error, MemoryError(error), Frozen())[len(models) - 1] from error
        return 0.5

    gc.disable()
    try:
        run(objective, max_trials=4)
    finally:
        gc.enable()
    assert alive == [False] * 4


def test_an_objective_that_forgets_to_return_is_told_so_at_its_first_trial():
    calls = []
    with pytest.raises(TypeError, match="loss must be one number, not None"):
        run(lambda *trial: calls.append(trial), max_trials=20)
    assert len(calls) == 1


def test_an_error_that_ends_a_run_carries_the_result():
    with pytest.raises(SystemExit) as caught:
        run(lambda c, s: sys.exit() if current_trial().id == 2 else bowl(c, s), max_trials=5)
    assert caught.value.result.best_config is not None


def test_a_masked_loss_is_a_failure_and_any_reason_is_kept(tmp_path):
    with Tuner(SQUARE, storage=tmp_path / "run.db") as tuner:
        tuner.tell(tuner.ask(), np.ma.masked, reason="no file \udcff")
        tuner.tell(tuner.ask(), 0.5, reason="stopped early")
    trials = load(tmp_path / "run.db").trials
    assert list(trials.status) == ["failed", "done"]
    assert list(trials.reason) == ["no file \\udcff", "stopped early"]


@pytest.mark.parametrize("executor", ["none", "processes"])
def test_ctrl_c_and_a_kill_at_random_moments_lose_nothing(executor):
    assert count_outcomes(executor, 2) == {("SIGINT", "whole"): 1, ("SIGKILL", "whole"): 1}
