"""The job, the clock and the scores on which other libraries' tuners are raced."""

import itertools
import math
import time

import numpy as np
import pandas as pd
import pytest

from fabolas_botorch.benchmark import Problem
from fabolas_botorch.benchmark._clock import Clock
from fabolas_botorch.benchmark._job import Job, by_epoch, timed
from fabolas_botorch.benchmark._scores import NEVER, Curves, places

# On few rows the configuration with x = 1 looks best, and on all rows that with x = 100.
LOSSES = {1: (0.2, 0.5), 10: (0.6, 0.4), 100: (0.7, 0.3)}
FRACTIONS = 0.25, 1.0


def table(scale=1.0):
    rows = [
        (x, fraction, scale * loss, 100 * fraction / scale)
        for x, losses in LOSSES.items()
        for fraction, loss in zip(FRACTIONS, losses, strict=True)
    ]
    frame = pd.DataFrame(rows, columns=["x", "fraction", "loss", "seconds"])
    return Job.of_table(Problem.from_table(frame, budget=300))


def test_a_table_takes_ranks_and_interpolates_in_log_fraction():
    assert table().outcome({"x": 2}) == (0.3, 100)
    assert table().outcome({"x": 1}, 0.5) == pytest.approx((0.5, 62.5))


def test_a_peer_gets_a_curve_by_each_rule_and_a_late_trial_does_not_count():
    def peer(clock, seed):
        for x, fraction in (0, 0.25), (1, 1.0), (2, 1.0), (2, 1.0):
            clock.evaluate({"x": x}, fraction)
        pytest.fail("The budget should have ended the run.")

    (clock := Clock(table())).run(peer, 0)
    lowest, largest = map(np.array, clock.curves())
    worst = [0, 0.5, math.log2(3)]
    first, second, third = [25 / 300, *worst[1:]], [125 / 300, 0.4, 1], [225 / 300, 0.3, 0]
    assert lowest == pytest.approx(np.array([worst, first]), abs=0.01)
    assert largest == pytest.approx(np.array([worst, first, second, third]), abs=0.01)
    assert [row[1] for row in clock.curves([0.05, 0.5, 1])[1]] == [0.5, 0.5, 0.4, 0.3]


def test_a_tables_own_score_stands_after_a_full_run():
    class Penalised(Job):
        def full_loss(self, config):
            return 0.5

    clock = Clock(Penalised(**vars(table())))
    assert clock.evaluate({"x": 2})[0] == 0.3
    assert clock.full_loss({"x": 2}) == 0.5


def test_own_time_counts_once_and_a_trials_time_is_stretched(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "process_time", lambda: now[0])

    def objective(config, fraction):
        now[0] += 2 * fraction
        return 1 / fraction

    def tuner(clock, seed):
        now[0] += 1000  # Imports are free.
        assert clock.evaluate({}, 0.5) == (2, 50)
        now[0] += 3
        with clock.stopped():
            now[0] += 1000
        clock.recommend({})

    (clock := Clock(Job(timed(objective, 50), None, 0.5, 100, 9.0))).run(tuner, 0)
    assert (clock.own, clock.now) == (3, 53)
    assert clock.curves() == [[[0, 9.0], [0.53, 1.0]]]


def test_a_paused_training_goes_on_and_is_charged_only_its_new_epochs():
    def train(config, fraction):
        return ((1 / epoch, 1.0) for epoch in itertools.count(1))

    clock = Clock(Job(train, None, 1, 100, 9.0, max_epochs=4))
    assert clock.evaluate({"x": 1}, 0.5) == (1 / 2, 2)
    assert clock.evaluate({"x": np.int64(1)}, 1.0) == (1 / 4, 2)
    assert clock.evaluate({"x": 1}, 0.25) == (1, 0)
    assert clock.train({"x": 1}, epochs=2, resume=False) == ([1, 1 / 2], 2)


def test_tables_of_some_epochs_give_all_epochs():
    losses, seconds = zip(*by_epoch({1: table(), 4: table(0.25)})({"x": 1}, 1.0), strict=True)
    assert losses == pytest.approx([0.4, 0.25, 0.4 - 0.3 * math.log(3, 4), 0.1])
    assert seconds == pytest.approx([100] * 4)


def test_places_count_the_strictly_better_configurations():
    rng = np.random.default_rng(0)
    known = np.sort(rng.integers(-20, 20, 100) / 7)
    expected = [math.log2(1 + (known < loss).sum()) for loss in known]
    assert places(known, known).tolist() == pytest.approx(expected)
    assert places(known, np.nextafter(known, 9) * (known != 0)).tolist() == pytest.approx(expected)


@pytest.mark.parametrize("factor", [1, 4, 100])
def test_a_tuner_that_is_the_same_but_faster_has_that_speed_up_up_to_the_cap(factor):
    slow = np.array([[0, 9], [0.1, 3], [0.3, 2], [0.9, 1]])
    fast = Curves([slow / [factor, 1]])
    assert fast.speed_up_over(Curves([slow]), best=1, typical=5) == pytest.approx(min(factor, 30))


def test_a_loss_counts_as_reached_only_once_it_is_kept():
    curves = Curves([[[0, 9], [0.1, 1], [0.2, 5], [0.6, 2]]])
    assert [curves.time_to(target) for target in (5, 2, 1)] == [0.1, 0.6, NEVER]
