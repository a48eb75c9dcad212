"""Problems that are functions, with one fidelity or several."""

import math

import pytest
import torch
from botorch.test_functions.multi_fidelity import AugmentedBranin, AugmentedRosenbrock

from fabolas_botorch.benchmark import Problem
from fabolas_botorch.benchmark._compare import METHODS
from tests.benchmark.test_compare import quietly

# The columns are a fidelity, a parameter, another fidelity, and another parameter.
BOUNDS = [[0, -1, 0.25, 10], [1, 1, 1, 20]]
MIXED = {"bounds": BOUNDS, "optimal_value": 0.12, "fraction_dim": [2, 0]}


def loss(X):
    return 0.12 + X[..., 1] ** 2 + (X[..., 3] - 10) / 10 + (1 - X[..., 0]) + 2 * (1 - X[..., 2])


def cost(X):
    return X[..., 0] + X[..., 3] / 100


def test_rosenbrock_has_two_fidelities_with_every_method():
    assert list(Problem.from_function(AugmentedRosenbrock()).space) == ["x0"]
    trials = quietly(Problem.from_function(AugmentedRosenbrock(4)), list(METHODS), 2, 9).trials
    X = torch.tensor(trials[["param_x0", "param_x1", "fraction_2", "fraction_3"]].to_numpy())
    assert trials.loss.tolist() == pytest.approx(AugmentedRosenbrock(4)(X).tolist())
    assert trials.cost.tolist() == trials.fraction.tolist() == X[:, 2:].prod(-1).tolist()
    lowest = trials.groupby("method")[["fraction_2", "fraction_3"]].min()
    assert (lowest.loc[["random", "ei"]] == 1).all(axis=None)
    assert (lowest.loc[["fabolas", "gibbon"]] < 1).all(axis=None)


def test_a_plain_function_gets_its_own_order_and_a_step_gets_the_fidelities_last():
    def step(X, losses, costs, bounds):
        assert bounds.tolist() == [[0, 0, 0.25, 1 / 64], [1, 1, 1, 1]]
        assert X[:, 0, 2:].tolist() == [[0.25, 1 / 64]] * 2
        return X.new_tensor([0.75, 0, 0.5, 0.125]).expand(2, 1, -1)

    trials = quietly(Problem.from_function(loss, cost=cost, **MIXED), [step], 2, 5).trials
    X = torch.tensor(trials[["fraction_0", "param_x1", "fraction_2", "param_x3"]].to_numpy())
    assert X[-1].tolist() == [0.125, 0.5, 0.5, 10]
    assert trials.loss.tolist() == pytest.approx(loss(X).tolist())
    assert trials.cost.tolist() == pytest.approx(cost(X).tolist())
    assert trials.regret.iloc[-1] == pytest.approx(0.25)


def test_the_search_beats_random_search_with_two_fidelities(tmp_path):
    problem = Problem.from_function(loss, budget=3, **MIXED)
    results = quietly(problem, ["fabolas", "random"], 6, 16, storage=tmp_path)
    assert results.summary().regret["fabolas"] < results.summary().regret["random"] / 2
    assert quietly(problem, ["fabolas", "random"], 6, 16, storage=tmp_path).trials.equals(
        results.trials
    )


def test_four_fidelities_have_four_values_each():
    options = {"bounds": [[0] * 5, [1] * 5], "optimal_value": 4, "fraction_dim": [1, 2, 3, 4]}
    trials = quietly(
        Problem.from_function(lambda X: X.sum(-1), **options), ["fabolas"], 2, 6
    ).trials
    assert set(trials.filter(like="fraction_").stack()) <= {1 / 64, 1 / 16, 1 / 4, 1}


def test_a_noisy_plain_function_repeats_for_a_seed():
    problem = Problem.from_function(lambda X: loss(X) + torch.randn(len(X)), **MIXED)
    assert quietly(problem, ["random"], 2, 3).trials.equals(
        quietly(problem, ["random"], 2, 3).trials
    )


@pytest.mark.parametrize(
    ("budget", "max_trials", "expected"),
    [(5, 4, 3), (5, 5, 0), (5, 9, 0), (501, None, 3), (None, 4, 0)],
)
def test_the_summary_counts_the_runs_that_were_cut_short(budget, max_trials, expected):
    problem = Problem.from_function(AugmentedBranin(), budget=budget)
    assert quietly(problem, ["random"], 3, max_trials).summary().cut_short["random"] == expected


@pytest.mark.parametrize(
    ("function", "change", "error", "message"),
    [
        (loss, {"bounds": None}, TypeError, "bounds must be given"),
        (loss, {"bounds": [(0, 1)] * 4}, ValueError, "2 x D"),
        (loss, {"bounds": BOUNDS[::-1]}, ValueError, "reversed"),
        (loss, {"bounds": [[0, 1, 0, 0], [1, 1, 1, 1]]}, ValueError, r"equal in columns \[1\]"),
        (loss, {"optimal_value": None}, TypeError, "optimal_value must be given"),
        (loss, {"optimal_value": math.nan}, ValueError, "optimal_value must be finite"),
        (loss, {"fraction_dim": None}, ValueError, "in column 3, but its bounds are 10 and 20"),
        (loss, {"fraction_dim": [0, 4]}, ValueError, "fraction_dim must be"),
        (loss, {"bounds": [[0] * 6, [1] * 6], "fraction_dim": range(5)}, ValueError, "at most 4"),
        (lambda X: X, {}, ValueError, "function must give a tensor of 2 losses"),
        (AugmentedBranin(), {}, ValueError, "bounds must lie within"),
        ("branin", {}, TypeError, "function must be a function"),
    ],
)
def test_a_bad_function_is_named(function, change, error, message):
    with pytest.raises(error, match=message):
        quietly(Problem.from_function(function, **MIXED | change), ["random"], 2, 2)
