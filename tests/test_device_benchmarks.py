"""The commands that measure a device, and what they count of a batched step."""

import pytest

from benchmarks.speed import batched_loop, device
from tests import device_calls


def test_a_step_of_the_loop_waits_no_more_for_more_runs(monkeypatch):
    monkeypatch.setattr(batched_loop, "FIRST_TRANSITIONS", 1)
    (few,), (many,) = (device_calls.loop_steps(runs, 1, trials=6, steps=1) for runs in (2, 12))
    assert 0 < many.waits_at.total() <= few.waits_at.total()
    assert 0 < many.calls < 1.1 * few.calls


def test_the_steps_of_compare_are_counted_apart_and_are_alike_for_any_number_of_runs():
    one, many = (device_calls.compare_steps("random", runs, 2, 5, steps=3) for runs in (1, 1024))
    assert one == many == [one[0]] * 3
    assert one[0].waits_at.total() == 4


@pytest.mark.parametrize("error", [2 * device.FLOAT32_TOLERANCE, float("nan")])
def test_float32_is_not_timed_where_it_is_inaccurate(error, monkeypatch):
    monkeypatch.setattr(batched_loop, "float32_error", lambda *_: error)
    ((_, text),) = device.batches("loop in float32", 2, "cpu", "cpu")
    assert text.startswith("not timed")
