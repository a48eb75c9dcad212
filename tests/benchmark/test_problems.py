import itertools
import math

import numpy as np
import pandas as pd
import pytest
import torch
from botorch.test_functions.multi_fidelity import AugmentedBranin

from fabolas_botorch.benchmark import Problem, compare


def table():
    """Its best configuration is a tree of depth 8 with a rate of 0.1, whose full loss is 0.11."""
    models = [("linear", math.nan), *(("tree", depth) for depth in (2, 4, 8, 16))]
    rows = []
    for (model, depth), rate, s in itertools.product(
        models, [0.001, 0.01, 0.1, 1], [1 / 16, 1 / 4, 1]
    ):
        loss = (
            0.1
            + (0.3 if model == "linear" else abs(math.log2(depth / 8)) / 10)
            + abs(math.log10(rate) + 1) / 10
        )
        rows.append((model, depth, rate, s, loss + 0.01 / s, 20 * s))
    return pd.DataFrame(rows, columns=["model", "depth", "rate", "fraction", "loss", "seconds"])


def random_trials(problem):
    return compare(problem, ["random"], seeds=4, progress=False).trials


def test_each_trial_is_a_row_of_the_table_and_regret_is_from_its_best():
    problem = Problem.from_table(table())
    assert (problem.budget, problem.min_fraction, problem.best_loss) == (
        200,
        1 / 16,
        pytest.approx(0.11),
    )
    trials = random_trials(problem).rename(columns=lambda name: name.removeprefix("param_"))
    both = trials.merge(table(), "left", ["model", "depth", "rate", "fraction"])
    assert both.loss_x.tolist() == pytest.approx(both.loss_y.tolist())
    assert trials.regret.tolist() == pytest.approx(
        (trials.groupby("seed").loss.cummin() - 0.11).tolist()
    )
    assert trials.clock.tolist() == (20 * (trials.trial + 1)).tolist()


def test_a_fraction_between_two_is_interpolated_on_a_log_scale():
    def halfway(X, loss, cost, bounds):
        return torch.cat([X[:, :1, :-1], torch.full_like(X[:, :1, :1], 1 / 8)], dim=-1)

    trials = compare(Problem.from_table(table()), [halfway], 1, 5, progress=False).trials
    assert trials.cost[4] == pytest.approx((20 / 16 + 20 / 4) / 2)
    assert trials.loss[0] - trials.loss[4] == pytest.approx((0.16 - 0.04) / 2)


@pytest.mark.parametrize("sep", [",", ";", "\t", ", "])
def test_a_file_as_users_save_it_gives_the_same_problem(sep, tmp_path):
    text = table().sample(frac=1, random_state=0).rename(columns={"loss": " Loss"}).to_csv()
    (file := tmp_path / "runs.csv").write_text(
        text.replace(",", sep) + "\n\n", "utf-8-sig", newline="\r\n"
    )
    pd.testing.assert_frame_equal(
        random_trials(Problem.from_table(file)), random_trials(Problem.from_table(table()))
    )


def test_a_diverged_run_counts_as_the_worst():
    frame = table()
    frame.loc[2, ["loss", "seconds"]], frame.loc[5, "loss"] = math.nan, math.inf
    worst = frame.loss[np.isfinite(frame.loss)].max()
    assert Problem.from_table(frame).full_losses[-2:].tolist() == [worst, worst]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.drop(index=7), r"holes: .*'rate': 0.1.* \[0.25\]"),
        (lambda t: pd.concat([t, t[3:4]], ignore_index=True), "Row 60 of table repeats"),
        (lambda t: t.assign(run=range(len(t))), "name the others as parameters"),
        (lambda t: t.drop(columns="seconds"), r"lacks the columns \['seconds'\]"),
        (lambda t: t.assign(fraction=100 * t.fraction), "Row 0 .* fraction must be"),
        (lambda t: t.assign(loss=t.loss.astype(str).str.replace(".", ",")), "loss must be"),
        (lambda t: t[t.fraction < 1], "on the full data"),
        (lambda t: t[:3], "no parameter that varies"),
    ],
)
def test_a_bad_table_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        Problem.from_table(change(table()))


@pytest.mark.parametrize("negate", [False, True])
def test_a_test_function_is_minimised_however_it_is_signed(negate):
    problem = Problem.from_function(AugmentedBranin(negate=negate), lambda X: X[..., -1], 5)
    trials = random_trials(problem)
    X = torch.tensor(trials[["param_x0", "param_x1", "fraction"]].to_numpy())
    assert trials.loss.tolist() == pytest.approx(AugmentedBranin()(X).tolist())
    assert problem.best_loss == pytest.approx(0.397887)
