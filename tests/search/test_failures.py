import math

import pytest

from tests.tuning.toys import CUBE, LINE, beyond_the_simplex, bowl, distance, run


@pytest.mark.parametrize("failure", [math.nan, -math.inf, MemoryError("too wide")])
def test_a_failing_region_is_recorded_avoided_and_never_the_incumbent(failure):
    def objective(config, fraction):
        if config["x"] < 0.5:
            return bowl(config, fraction)
        if isinstance(failure, Exception):
            raise failure
        return failure, 0.5

    result = run(objective, max_trials=50)
    failed = result.trials.query("status == 'failed'")
    assert failed.reason.str.contains(str(failure)).all()
    assert (failed.cost > 0).all()
    assert len(failed.loc[:20]) >= 3 >= len(failed.loc[25:])
    assert distance(result.best_config) < 0.08


def test_if_small_sizes_fail_larger_ones_are_tried():
    result = run(lambda config, s: bowl(config, s) if s > 0.2 else (math.nan, s), max_trials=35)
    assert (result.trials.status[15:] == "failed").sum() <= 3
    assert distance(result.best_config) < 0.1


def test_a_size_that_runs_out_of_memory_is_not_tried_again_and_again():
    result = run(lambda config, s: bowl(config, s) if s < 1 else (math.nan, 1.0), budget=60)
    assert (result.trials.status == "failed").mean() < 0.15
    assert distance(result.best_config) < 0.15


def test_if_the_full_data_fail_too_the_users_error_is_raised():
    fractions = []

    def objective(config, fraction):
        fractions.append(fraction)
        return config["typo"]

    with pytest.raises(KeyError, match="typo"):
        run(objective, budget=1e6)
    assert fractions[-1] == 1
    assert len(fractions) <= 12


def test_the_summary_gives_the_last_reason():
    result = run(lambda c, s: c["typo"] if c["x"] > 0.5 else bowl(c, s), max_trials=8)
    assert "last failure:   KeyError: 'typo'" in repr(result)


def test_ctrl_c_keeps_all_results():
    calls = []

    def objective(config, fraction):
        calls.append(config)
        if len(calls) == 6:
            raise KeyboardInterrupt
        return bowl(config, fraction)

    with pytest.warns(UserWarning, match="Stopped early"):
        result = run(objective, budget=100)
    assert list(result.trials.status) == ["done"] * 5 + ["pending"]
    assert result.best_config in calls[:5]


def test_a_best_region_that_fails_only_on_few_rows_is_still_found():
    def objective(config, fraction):
        return (math.nan, 0.1) if config["x"] < 0.5 and fraction < 0.1 else bowl(config, fraction)

    assert distance(run(objective, budget=80).best_config) < 0.1


def test_where_the_best_region_runs_out_of_memory_on_many_rows_the_answer_runs():
    def objective(config, fraction):
        if config["x"] * fraction > 0.3:
            raise MemoryError
        return 0.1 + (config["x"] - 0.7) ** 2 + 0.02 / math.sqrt(fraction), 10 * fraction

    result = run(objective, LINE, max_trials=20)
    assert result.trials.reason.str.contains("MemoryError").any()
    assert result.best_config["x"] <= 0.3
    assert result.measured_loss == objective(result.best_config, 1)[0]


def test_failures_that_cost_nothing_neither_end_a_run_nor_spoil_the_cost_model():
    def objective(config, fraction):
        if sum(config.values()) > 1:
            raise ValueError("The shares add up to more than 1.")
        return beyond_the_simplex(config, fraction)

    result = run(objective, CUBE, min_fraction=1, budget=120)
    assert (result.trials.status == "failed").sum() >= 10
    assert result.elapsed > 110
    for config in result.best_config, dict.fromkeys(CUBE, 0.9):
        assert result.predict(config).seconds == pytest.approx(10, rel=0.05)
