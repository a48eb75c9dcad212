"""Several simulated workers in each run, against a plain event loop of one run."""

import heapq
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

from fabolas_botorch import search
from fabolas_botorch.__main__ import main
from fabolas_botorch.benchmark import Problem
from tests.benchmark.test_compare import BRANIN, quietly
from tests.benchmark.test_problems import table
from tests.benchmark.test_storage import RELEASED
from tests.pretend_gpu import pretend_gpu

LINE = {"bounds": [[0, 0], [1, 1]], "optimal_value": 0}


def loss_of(X):
    return (X[..., 0] - 0.3) ** 2 + 0.1 * (1 - X[..., 1])


def cost_of(X):
    return (0.2 + 3 * X[..., 0]) * (0.5 + X[..., 1])


def scatter(X, loss, cost, bounds, X_pending):
    """Its choice depends on all that it is told, and on the order of the trials."""
    known = (X[..., :1] + loss + cost) * torch.arange(1, X.shape[1] + 1).to(X)[:, None]
    total = known.sum(1) + (0 if X_pending is None else X_pending.cumsum(1).sum((1, 2))[:, None])
    return bounds[0].lerp(bounds[1], torch.cat([total.frac(), (total / 3).frac()], dim=-1))


def event_loop(design, workers, budget, max_trials, overhead):
    """Return a row for each trial of one run of `scatter`, and whether the run was cut short."""
    bounds = torch.tensor([[0, 1 / 64], [1, 1]], dtype=torch.float64)
    now, started, running, ended, rows, is_short = 0.0, 0, [], [], [], False
    while True:
        while len(running) < workers and now < budget:
            if is_short := started == max_trials:
                break
            if len(ended) < 4:
                x = torch.tensor([design[started], 1 / 64], dtype=torch.float64)
            else:
                X, waiting = torch.stack(ended)[None], sorted(running, key=lambda job: job[1])
                pending = torch.stack([job[2] for job in waiting])[None] if waiting else None
                x = scatter(X, loss_of(X)[..., None], cost_of(X)[..., None], bounds, pending)[0]
            now, started = now + overhead, started + 1
            heapq.heappush(running, (now + float(cost_of(x)), started, x))
        if not running:
            return np.array(rows), is_short
        end, _, x = heapq.heappop(running)
        now, ended = max(now, end), [*ended, x]
        best = min(ended, key=lambda x: (-x[1], loss_of(x)))
        rows.append([*x.tolist(), end, float(best[0] - 0.3) ** 2])


@pytest.mark.parametrize(
    ("workers", "budget", "max_trials", "overhead"),
    [(1, 12, 11, 0.1), (3, 5, 100, 0), (4, 4.5, 13, 0.05), (4, 9, 13, 0.7), (6, 9, 3, 0)],
)
def test_each_run_is_what_an_event_loop_gives(workers, budget, max_trials, overhead):
    problem = Problem.from_function(loss_of, cost_of, budget, **LINE)
    results = quietly(problem, [scatter], 8, max_trials, workers=workers, overhead=overhead)
    # With one worker, the same designs end in the order in which they start.
    ordered = quietly(
        Problem.from_function(loss_of, **LINE), [scatter], 8, 12, initial_trials=12
    ).trials
    cut_short = 0
    for seed, run in results.trials.groupby("seed"):
        design = ordered.param_x0[ordered.seed == seed].tolist()
        rows, is_short = event_loop(design, workers, budget, max_trials, overhead)
        found = run[["param_x0", "fraction", "clock", "regret"]].to_numpy()
        np.testing.assert_allclose(found, rows, atol=1e-6)
        assert run.trial.tolist() == list(range(len(rows)))
        in_time = rows[rows[:, 2] <= budget]
        assert results.scores().regret["scatter", seed] == pytest.approx(in_time[-1, 3], abs=1e-6)
        cut_short += is_short
    assert results.summary().cut_short.tolist() == [cut_short]


def test_a_function_without_the_argument_sees_only_the_trials_that_have_ended():
    counts = []

    def step(X, loss, cost, bounds, **others):
        counts.append((X.shape[1], bool(loss.isfinite().all()), others))
        return X[:, :1]

    quietly(BRANIN, [step], 2, 9, workers=3, initial_trials=2)
    assert counts == [(n, True, {}) for n in range(2, 10)]


def test_a_module_gets_the_pending_points_and_a_default_stands_with_one_worker():
    class Step(torch.nn.Module):
        def forward(self, X, loss, cost, bounds, X_pending=0.25):
            at = X_pending if isinstance(X_pending, float) else X_pending.shape[1] / 4
            return torch.full_like(X[:, :1], at)

    for workers, expected in (1, 0.25), (3, 0.5):
        assert quietly(BRANIN, [Step()], 1, 8, workers=workers).trials.fraction.max() == expected


def test_the_search_is_told_what_is_running_and_how_much_wall_time_is_left(monkeypatch):
    calls, propose = [], search.propose

    def spy(setup, table, models, ranking, strategy, budget, *seeds):
        calls.append((table, budget))
        return propose(setup, table, models, ranking, strategy, budget, *seeds)

    monkeypatch.setattr(search, "propose", spy)
    trials = quietly(BRANIN, ["fabolas"], 1, 9, workers=3).trials
    starts = np.sort(trials.clock - trials.cost)
    assert len(calls) == len(trials) == 9
    for (told, budget), now in zip(calls, starts, strict=True):
        ended = int(told.has("success").sum())
        assert int(told.is_pending.sum()) == min(budget.designed, 2) == budget.designed - ended
        assert told.loss[~told.is_pending].tolist() == trials.loss[:ended].tolist()
        assert told.outcomes["cost"][told.is_pending].isnan().all()
        assert float(budget.seconds_left) == pytest.approx(8 - now)


def test_the_search_keeps_its_workers_busy_with_distinct_trials_and_gains_from_them():
    problem = Problem.from_table(table(), budget=25)
    one, four = (quietly(problem, ["fabolas"], 8, workers=workers) for workers in (1, 4))
    runs = four.trials.groupby("seed")
    assert runs.size().nunique() > 1  # So runs were dropped from the batch at different steps.
    assert (runs.cost.sum() > 2 * 25).all()
    assert (four.trials.clock - four.trials.cost).max() < 25
    assert not four.trials.duplicated(
        ["seed", "fraction", *four.trials.filter(like="param_")]
    ).any()
    assert four.summary().place.item() < one.summary().place.item()


def test_more_workers_than_a_table_has_trials():
    frame = pd.DataFrame({"x": [1, 2, 3], "fraction": 1, "loss": [3, 1, 2], "seconds": [1, 2, 3]})
    results = quietly(Problem.from_table(frame), ["fabolas"], 2, workers=5)
    assert results.trials.param_x.tolist() == [1, 2, 3] * 2
    assert results.summary().regret.item() == 0


def test_workers_wait_no_more_for_more_runs():
    def waits(seeds):
        with pretend_gpu() as device:
            quietly(BRANIN, ["random"], seeds, workers=4, device="cuda")
        return device.waits

    assert waits(2) == waits(40)


def test_another_number_of_workers_is_another_comparison(tmp_path):
    problem = Problem.from_table(table())
    first = quietly(problem, ["random"], 2, 6, workers=3, storage=tmp_path / "new").trials
    again = quietly(problem, ["random"], 2, 6, workers=np.int64(3), storage=tmp_path / "new").trials
    assert again.equals(first)
    released = shutil.copytree(RELEASED, tmp_path / "released")
    for folder, workers in (tmp_path / "new", 1), (tmp_path / "new", 2), (released, 2):
        with pytest.raises(ValueError, match="number of workers"):
            quietly(problem, ["random"], 2, 6, workers=workers, storage=folder)


def test_the_command_line_takes_workers(tmp_path):
    table().to_csv(file := tmp_path / "runs.csv")
    options = ["--methods", "random", "--seeds", "1", "--budget", "30", "--workers", "3"]
    main(["benchmark", str(file), *options, "-o", str(tmp_path / "out")])
    clock = pd.read_csv(tmp_path / "out/trials.csv").clock
    assert clock.tolist() == pytest.approx([20] * 3 + [40] * 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 0}, "workers must be"),
        ({"workers": 2.5}, "workers must be"),
        ({"workers": 129}, "workers must be"),
        ({"workers": 8, "initial_trials": 256}, "initial_trials must be"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        quietly(BRANIN, ["random"], **options)
