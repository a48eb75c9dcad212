"""The answer and the summary of a run with epochs, from made-up trials."""

import math

import pytest

from fabolas_botorch import Tuner, load
from tests.tuning.toys import LINE, REPEATABLE, line_of, train

# The lowest loss of each is 0.146: at the sixth epoch, or at the last.
TURNING = [0.086 + 0.18 / epoch + 0.005 * epoch for epoch in range(1, 17)]
FALLING = [0.146 + 0.5 * (1 / epoch - 1 / 16) for epoch in range(1, 17)]


def with_one_full_run(curve, first_losses):
    """Beside that run, there are trials of one epoch on all rows."""
    tuner = Tuner(LINE, min_fraction=1 / 16, max_epochs=16, **REPEATABLE)
    train(tuner, {"x": 0.5}, epochs=16, loss=curve, cost=16.0)
    for x, loss in first_losses.items():
        train(tuner, {"x": x}, epochs=1, loss=[loss])
    return tuner.result


def test_a_better_first_epoch_does_not_displace_a_measured_full_run():
    result = with_one_full_run(FALLING, {0.1: 0.15, 0.7: 0.4, 0.9: 0.6})
    assert result.predict({"x": 0.1}).loss < 0.146
    assert (result.best_config, result.best_epochs, result.measured_loss) == ({"x": 0.5}, 16, 0.146)


def test_a_first_epoch_that_already_beats_the_full_run_displaces_it():
    assert with_one_full_run(FALLING, {0.1: 0.12}).best_config == {"x": 0.1}


def test_the_summary_agrees_with_the_trials():
    result = with_one_full_run(TURNING, {0.1: 0.22, 0.2: 0.2})
    assert line_of(result, "trials").endswith("1 on the full data, 2 on all rows for fewer epochs")
    assert line_of(result, "best epochs") == "6 of 16"
    assert line_of(result, "measured loss") == "0.146 on the full data"
    lower, upper = result.answer.interval
    assert lower <= min(TURNING) <= upper
    assert (lower, upper) == pytest.approx(result.predict({"x": 0.5}, epochs=6).interval, rel=0.1)
    shown = line_of(result, "predicted loss").split("(90%: ")[1].removesuffix(")").split(" to ")
    assert [float(end) for end in shown] == pytest.approx([lower, upper], rel=1e-3)


def test_values_by_epoch_go_on_across_trials_and_reach_the_store(tmp_path):
    options = {"max_epochs": 4, "limits": {"ms": 3.5}, "storage": tmp_path / "run.db"}
    with Tuner(LINE, **options, **REPEATABLE) as tuner:
        for losses, numbers in ([0.4, 0.3], [1, 2]), ([0.2, 0.1], [3, 4]):
            rows = [{"ms": n, "cost": n / 10, "note": f"epoch {n}"} for n in numbers]
            cost = sum(numbers) / 10
            train(tuner, {"x": 0.5}, epochs=numbers[-1], loss=losses, cost=cost, by_epoch=rows)
    for each in tuner.result, load(options["storage"]):
        assert each.trials.resumes.tolist()[1] == 0
        assert each.trials.attr_ms.tolist() == [2, 4]
        assert each.trials.attr_note.tolist() == ["epoch 2", "epoch 4"]
        assert (each.best_epochs, each.measured_loss, each.answer.limits["ms"].value) == (3, 0.2, 3)
        costs = [each.predict({"x": 0.5}, epochs=n, outcome="cost").loss for n in range(1, 5)]
        assert costs == pytest.approx([0.1, 0.3, 0.6, 1.0])


@pytest.mark.parametrize(
    ("by_epoch", "message"),
    [
        ([{"ms": 1}], "a dict for each of 2 new epochs"),
        ({"ms": [1, 2], "mb": [3, 4]}, "a dict for each of 2 new epochs"),
        ([1, 2], "a dict for each of 2 new epochs"),
        ([{"cost": 1}, {"cost": -1}], "cost of each of by_epoch"),
        ([{"cost": 1}, {"cost": math.nan}], "cost of each of by_epoch"),
    ],
)
def test_bad_values_by_epoch_are_named_and_leave_the_trial_open(by_epoch, message):
    tuner = Tuner(LINE, max_epochs=2)
    with pytest.raises(ValueError, match=message):
        train(tuner, {"x": 0.5}, epochs=2, loss=[0.2, 0.1], by_epoch=by_epoch)
    assert tuner.trials.status.tolist() == ["pending"]


def test_values_by_epoch_need_a_run_with_epochs():
    with pytest.raises(ValueError, match="by_epoch needs a run with max_epochs"):
        train(Tuner(LINE), {"x": 0.5}, loss=0.1, by_epoch=[{"ms": 1}])
