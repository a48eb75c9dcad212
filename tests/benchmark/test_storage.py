"""Resuming a comparison gives what a fresh one would."""

import io
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from fabolas_botorch.benchmark import Problem, _compare, compare
from tests.benchmark.test_problems import table

# It holds "fabolas", "random" and a function "near" on `table()`, with 2 seeds and 6 trials.
RELEASED = Path(__file__).parent / "fixtures/stored_by_d56909d"
PROBLEM = Problem.from_table(table())


def trials(methods, storage=None, problem=PROBLEM):
    return compare(problem, methods, 2, 6, storage=storage, progress=False).trials


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture
def batches_run(monkeypatch):
    calls, run_batch = [], _compare.run_batch
    monkeypatch.setattr(_compare, "run_batch", lambda *a: calls.append(a) or run_batch(*a))
    return calls


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "stored")


def stay(X, loss, cost, bounds, at):
    return torch.full_like(X[:, :1], at)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("random", partial(stay, at=0.5)),
        ("random", "ei"),
        (partial(stay, at=0.5), partial(stay, at=1.0)),
        (lambda *a: stay(*a, 0.5), lambda *a: stay(*a, 1.0)),
    ],
)
def test_a_method_that_changed_runs_again_and_both_stay_stored(
    before, after, tmp_path, batches_run
):
    old, new = trials({"mine": before}, tmp_path), trials({"mine": after}, tmp_path)
    assert new.equals(trials({"mine": after}))
    assert not new.equals(old)
    assert trials({"mine": before}, tmp_path).equals(old)
    assert trials({"mine": after}, tmp_path).equals(new)
    assert len(batches_run) == 3


def test_a_method_that_keeps_a_log_resumes(tmp_path):
    log = []

    def step(*arguments):
        log.append("called")
        return stay(*arguments, 0.5)

    first, calls = trials([step], tmp_path), len(log)
    assert trials([step], tmp_path).equals(first)
    assert len(log) == calls > 0


def test_a_change_to_one_row_of_a_large_table_is_seen(tmp_path):
    losses = np.random.default_rng(0).uniform(1, 2, 5000)
    frame = pd.DataFrame({"x": range(5000), "fraction": 1, "loss": losses, "seconds": 1})
    row = int(trials(["random"], tmp_path, Problem.from_table(frame)).param_x[0])
    frame.loc[row, "loss"] = 1.5
    assert trials(["random"], tmp_path, Problem.from_table(frame)).loss[0] == 1.5


def test_a_change_to_a_corner_of_a_function_is_seen(tmp_path):
    def last_loss(corner):
        def loss(X):
            return X[..., 0].where(X[..., 0] < 1, corner)

        problem = Problem.from_function(loss, bounds=[[0, 0], [1, 1]], optimal_value=0)
        return trials({"mine": partial(stay, at=1.0)}, tmp_path, problem).loss.iloc[-1]

    assert [last_loss(2.0), last_loss(3.0)] == [2, 3]


def saved(value):
    torch.save(value, data := io.BytesIO())
    return data.getvalue()


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: b"not a batch",
        lambda data: saved({"loss": torch.ones(3)}),
        lambda data: data.replace(np.float64(20).tobytes(), np.float64(21).tobytes()),
    ],
)
def test_a_damaged_batch_runs_again(damage, tmp_path, batches_run):
    expected = trials(["random"], tmp_path)
    (file,) = tmp_path.glob("*.pt")
    file.write_bytes(damage(file.read_bytes()))
    for _ in range(2):
        assert trials(["random"], tmp_path).equals(expected)
    assert len(batches_run) == 2


def test_an_empty_mark_is_made_again_unless_released_batches_depend_on_it(tmp_path, released):
    expected = trials(["random"], tmp_path / "new")
    for folder in tmp_path / "new", released:
        (folder / "comparison.txt").write_text("")
    assert trials(["random"], tmp_path / "new").equals(expected)
    with pytest.raises(ValueError, match=r"comparison\.txt is damaged"):
        trials(["random"], released)


def test_a_released_folder_resumes_our_methods_and_runs_a_users_again(released, batches_run):
    ours = trials(["fabolas", "random"], released)
    assert ours.loss[:6].tolist() == pytest.approx([0.56, 0.76, 0.66, 0.66, 0.26, 0.11])
    assert not batches_run
    changed = {"near": partial(stay, at=1.0), "fabolas": "random"}
    assert trials(changed, released).equals(trials(changed))
    assert contents(RELEASED).items() <= contents(released).items()


def test_a_released_batch_runs_again_if_it_is_damaged_or_of_another_table(released):
    frame = table()
    frame.loc[(frame.model == "linear") & (frame.fraction == 1), "seconds"] += 1e-6
    changed = Problem.from_table(frame, PROBLEM.budget)  # The mark has too few digits to tell.
    assert trials(["random"], released, changed).equals(trials(["random"], None, changed))
    assert contents(RELEASED).items() <= contents(released).items()
    for file in RELEASED.glob("*.pt"):
        (released / file.name).write_bytes(b"")
    assert trials(["random"], released).equals(trials(["random"]))
