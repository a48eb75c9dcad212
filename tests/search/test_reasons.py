"""Each reason of the ranking, on a table of three rows in which it alone decides."""

import math

import numpy as np
import pytest
import torch

from fabolas_botorch._groups import order_by
from fabolas_botorch.search import _reasons
from fabolas_botorch.search._evidence import Evidence
from fabolas_botorch.search._reasons import FOR_A_MEASURED_ANSWER, FOR_THE_ANSWER, FOR_THE_SEARCH

INF = math.inf
# Three trials on an eighth of the rows, of which the first has the best forecast.
USUAL = {
    "share": [0.125] * 3,
    "loss": [0.5] * 3,
    "is_from_earlier": [False] * 3,
    "largest_share": [0.125] * 3,
    "is_excluded": [False] * 3,
    "worked_on": [0.125] * 3,
    "failed_on": [0.0] * 3,
    "chance_to_work": [1.0] * 3,
    "chance_within_limits": [1.0] * 3,
    "excess": [0.0] * 3,
    "measured": [INF] * 3,
    "forecast": [0.1, 0.2, 0.3],
    "loses_to_baseline": [False] * 3,
    "is_unmeasured_baseline": [False] * 3,
    "any_failure": [False],
}
LAST_IN_FULL = {
    **dict.fromkeys(["share", "largest_share", "worked_on"], (0.125, 0.125, 1.0)),
    "loss": [0.5, 0.5, 0.3],
    "measured": [INF, INF, 0.3],
}
NO_MODEL = {"forecast": [INF] * 3}
CASES = [
    ("lowest_loss", {}, [0, 1, 2]),
    ("tried_today", {"is_from_earlier": [True, False, False]}, [1, 2, 0]),
    ("largest_trial", {"largest_share": [0.5, 0.125, 0.125]}, [1, 2, 0]),
    ("allowed", {"is_excluded": [True, False, False]}, [1, 2, 0]),
    ("has_not_failed", {"failed_on": [0.5, 0.0625, 0]}, [1, 2, 0]),
    ("within_limits", {"chance_within_limits": [0.4, 0.89, 0.9]}, [2, 1, 0]),
    ("within_limits", {"chance_within_limits": [0, 0, 0], "excess": [3, 1, 2]}, [1, 2, 0]),
    ("known_to_run", LAST_IN_FULL | {"loss": [0.2, 0.2, 0.3], "any_failure": [True]}, [2, 0, 1]),
    ("beats_baseline", {"loses_to_baseline": [True, True, False]}, [2, 0, 1]),
    ("measured_first", LAST_IN_FULL | {"loss": [0.5, 0.29, 0.3]}, [1, 2, 0]),
    ("more_data", NO_MODEL | dict.fromkeys(["share", "largest_share"], (0.1, 0.5, 0.2)), [1, 2, 0]),
    ("lower_trial_loss", NO_MODEL | {"loss": [0.3, 0.1, 0.2]}, [1, 2, 0]),
    ("has_run_on_all_rows", LAST_IN_FULL | {"loss": [0.2, 0.2, 0.3]}, [2, 0, 1]),
    ("likely_within_limits", {"chance_within_limits": [0.5, 0.6, 1]}, [1, 2, 0]),
    ("worth_a_trial", LAST_IN_FULL | {"chance_to_work": [0.8, 0.9, 0.1]}, [1, 2, 0]),
    ("lowest_forecast", {"measured": [INF, INF, 0.15]}, [0, 2, 1]),
]


def evidence(changes):
    columns = {name: torch.tensor(np.array(column)) for name, column in (USUAL | changes).items()}
    return Evidence(**{k: v if v.dtype == torch.bool else v.double() for k, v in columns.items()})


def order(rows, reasons):
    return order_by(*_reasons.keys_of(rows, reasons)).tolist()


@pytest.mark.parametrize(("name", "changes", "expected"), CASES)
def test_a_reason_decides_and_is_needed_for_that(name, changes, expected):
    reason, rows = getattr(_reasons, name), evidence(changes)
    lists = FOR_THE_ANSWER, FOR_A_MEASURED_ANSWER, FOR_THE_SEARCH
    reasons = next(each for each in lists if reason in each)
    assert order(rows, reasons) == expected
    without = tuple(each for each in reasons if each is not reason)
    if name == "lowest_loss":  # Rows that tie keep their order, so these come in reverse.
        rows = evidence({"forecast": [0.3, 0.2, 0.1]})
        assert order(rows, reasons) == [2, 1, 0] != order(rows, without)
    elif name == "measured_first":
        assert order(rows, without) == [0, 1, 2]
    else:
        assert order(rows, without) != expected


def test_every_reason_has_a_case():
    names = {reason.__name__ for reason in (*FOR_A_MEASURED_ANSWER, *FOR_THE_SEARCH)}
    assert names == {name for name, *_ in CASES}


@pytest.mark.parametrize(("name", "changes", "expected"), [CASES[0], *CASES[3:10]])
def test_the_reason_that_decided_is_named(name, changes, expected):
    keys = _reasons.keys_of(rows := evidence(changes), FOR_THE_ANSWER)
    place = _reasons.deciding_reason(rows, FOR_THE_ANSWER, keys, torch.tensor(expected[:1]))
    assert FOR_THE_ANSWER[place].__name__ == name


def test_few_measured_epochs_do_not_let_a_weak_forecast_past_a_full_run():
    one_epoch = {"worked_on": [1.0] * 3, "measured": [0.5, 0.25, 0.3], "loss": [0.5, 0.25, 0.3]}
    assert order(evidence(LAST_IN_FULL | one_epoch), FOR_THE_ANSWER) == [1, 2, 0]
    assert order(evidence(LAST_IN_FULL | one_epoch), FOR_THE_SEARCH) == [0, 1, 2]


@pytest.mark.parametrize(("chance", "expected"), [(0.6, [2, 0, 1]), (0.4, [0, 1, 2])])
def test_a_baseline_without_a_full_run_is_kept_while_it_is_likely_within_limits(chance, expected):
    last = {
        "is_unmeasured_baseline": [False, False, True],
        "loses_to_baseline": [True, True, False],
    }
    rows = evidence(last | {"chance_within_limits": [1, 1, chance]})
    assert order(rows, FOR_THE_ANSWER) == expected
