import warnings

import ConfigSpace as CS
import pytest
import scipy.stats
import torch
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from scipy import stats

from fabolas_botorch import Tuner, load
from fabolas_botorch._random import Random
from fabolas_botorch.space._reading import unit_config
from fabolas_botorch.space._space import Space
from tests.tuning.toys import REPEATABLE, advance, awkward, awkward_space, run

CPU = torch.device("cpu")


def nested_space():
    space = CS.ConfigurationSpace(
        {"a": list("xyz"), "b": list("pq"), "c": (1, 9), "d": (0.0, 1.0), "e": (1, 9), "f": (1, 9)}
    )
    space.add(CS.NormalFloatHyperparameter("g", mu=0, sigma=1, lower=-3, upper=3))
    a, b, c, d, e, f, g = (space[name] for name in "abcdefg")
    space.add(
        CS.InCondition(b, a, ["x", "y"]),
        CS.NotEqualsCondition(c, b, "p"),
        CS.OrConjunction(CS.GreaterThanCondition(d, f, 4), CS.EqualsCondition(d, a, "z")),
        CS.AndConjunction(CS.LessThanCondition(g, e, 5), CS.EqualsCondition(g, b, "q")),
        CS.ForbiddenGreaterThanRelation(e, f),
    )
    return space


@pytest.mark.parametrize("source", [awkward_space(), nested_space()])
def test_configspace_accepts_all_that_is_drawn_and_we_all_that_it_draws(source):
    space, random = Space(source, CPU), Random(0, CPU)
    rows = space.sample(200, random)
    for numbers in space.numbers(torch.cat([rows, space.neighbours(rows, 200, random)])).tolist():
        config = space.config(numbers)
        CS.Configuration(source, config).check_valid_configuration()
        assert {type(value) for value in config.values()} <= {bool, int, float, str}
    source.seed(0)
    for config in map(dict, source.sample_configuration(100)):
        (numbers,) = space.numbers(unit_config(config, space)).tolist()
        assert space.config(numbers) == pytest.approx(config)


def test_categories_are_equally_far_apart_and_inactive_parameters_count_for_nothing():
    space = Space({"a": list("wxyz")}, CPU)
    features = space.features(space.unit(space.tensor([[0], [1], [2], [3]])))
    assert len(torch.pdist(features).unique()) == 1
    result = run(awkward, awkward_space(), max_trials=8)
    config = {**result.best_config, "model": "net", "width": "wide"}
    assert result.predict(config | {"depth": 1}) == result.predict(config | {"depth": 64})


def test_an_awkward_space_is_tuned():
    best = run(awkward, awkward_space(), max_trials=60).best_config
    assert awkward(best, 1)[0] < 0.13


def test_a_small_discrete_space_is_exhausted_without_repeats():
    tuner = Tuner({"n": (1, 3), "kind": ["a", "b"]}, min_fraction=1 / 4, **REPEATABLE)
    while not tuner.finished:
        advance(tuner, 1, lambda config, s: (config["n"] + (config["kind"] == "a"), s))
    assert not tuner.trials.duplicated(["param_n", "param_kind", "fraction"]).any()
    assert (tuner.trials.fraction == 1).sum() == 6
    assert tuner.best_config == {"n": 1, "kind": "b"}


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"x": (0, 1.0)}, "mixed type"),
        ({"x": (1.0, 0.0)}, "reversed"),
        ({"x": ("a", "b")}, "choices in a list"),
        ({"x": {1, 2}}, "is a set"),
        ({"x": range(0, 10**12, 2)}, "10,000 values"),
        ({"x": stats.loguniform}, "with its parameters"),
        ({"x": (0, 2**53 + 1)}, "2..53"),
        ({"a": {"x": (1.0, 0.0)}}, r"space\['a'\]\['x'\] has reversed"),
        ({"x": CS.Float("z", (0, 1))}, "another name"),
        ({}, "no parameters"),
        ({f"x{i}": (0.0, 1.0) for i in range(201)}, "at most 200"),
    ],
)
def test_a_bad_space_is_named(space, message):
    with pytest.raises(ValueError, match=message):
        Tuner(space)


def test_a_nested_space_gives_nested_configurations(tmp_path):
    inner = {"width": (8, 64), "rate": CS.Float("rate", (0.1, 1))}
    space = {"net": inner, "solver": CS.ConfigurationSpace({"steps": (1, 9)}), "weights": {0: 2}}
    given = []

    def objective(config, fraction):
        given.append(config["net"])
        return config["net"]["width"], fraction

    result = run(objective, space, max_trials=6, storage=tmp_path / "run.db")
    best = result.best_config
    assert (set(best["net"]), set(best["solver"]), best["weights"]) == (
        set(inner),
        {"steps"},
        {0: 2},
    )
    for name in inner:
        assert result.trials[f"param_net.{name}"].tolist() == [net[name] for net in given]
    assert best["net"]["width"] == min(net["width"] for net in given)
    # The loss is the width, so a prediction shows whether the nested value was read.
    widest = best | {"net": max(given, key=lambda net: net["width"])}
    assert result.predict(best).loss == pytest.approx(best["net"]["width"], rel=0.1)
    assert result.predict(widest).loss > result.predict(best).upper
    assert load(tmp_path / "run.db").best_config["net"] == best["net"]
    assert inner["rate"].name == "rate"


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (stats.loguniform(0.01, 10), CS.Float("x", (0.01, 10), log=True)),
        (stats.uniform(1, 2), CS.Float("x", (1, 3))),
        (stats.randint(2, 9), CS.Integer("x", (2, 8))),
        (
            stats.rv_discrete(values=([0.1, 0.5], [0.5, 0.5])),
            CS.OrdinalHyperparameter("x", [0.1, 0.5]),
        ),
        (range(1, 9), CS.Integer("x", (1, 8))),
        (range(8, 33, 8), CS.OrdinalHyperparameter("x", [8, 16, 24, 32])),
        (FloatDistribution(0.1, 1, log=True), CS.Float("x", (0.1, 1), log=True)),
        (FloatDistribution(0, 0.3, step=0.1), CS.OrdinalHyperparameter("x", [0, 0.1, 0.2, 0.3])),
        (IntDistribution(1, 64, log=True), CS.Integer("x", (1, 64), log=True)),
        (IntDistribution(1, 5, step=2), CS.OrdinalHyperparameter("x", [1, 3, 5])),
        (CategoricalDistribution(["a", None]), CS.Categorical("x", ["a", None])),
    ],
)
def test_spaces_as_people_write_them(entry, expected):
    assert Space({"x": entry}, CPU).parameters == Space({"x": expected}, CPU).parameters


def test_a_large_integer_is_exact_when_it_is_run_again():
    tuner, config = Tuner({"n": (0, 2**53 - 1)}, max_trials=3), {"n": 2**53 - 12345}
    tuner.enqueue(config)
    advance(tuner, 3, lambda c, s: (1.0 if c != config else 0.1, s))
    assert tuner.trials.param_n[0] == tuner.trials.param_n[2] == config["n"]


@pytest.mark.parametrize(
    "entry",
    [
        (1e-16, 1e-15),
        scipy.stats.loguniform(1e-16, 1e-15),
        FloatDistribution(1e-16, 1e-15, log=True),
    ],
)
def test_bounds_below_configspaces_rounding_are_kept(entry, tmp_path):
    result = run(
        lambda c, s: (c["eps"] * 1e15, s), {"eps": entry}, max_trials=4, storage=tmp_path / "a"
    )
    assert result.trials.param_eps.between(1e-16, 1e-15).all()
    assert result.trials.param_eps.nunique() > 2
    assert load(tmp_path / "a").best_config == result.best_config


@pytest.mark.parametrize("inside", [(0.01, 1.0), {"rate": scipy.stats.uniform()}])
def test_a_range_inside_a_choice_gets_a_warning_that_it_is_a_constant(inside):
    with pytest.warns(UserWarning, match=r"space\['model'\].* is a constant"):
        Tuner({"model": [{"name": "a", "lr": inside}, {"name": "b"}]})
    with warnings.catch_warnings(action="error"):
        Tuner({"layers": [(32, 64), (64,)], "weights": [{0: 1, 1: 5}, {"sizes": (64, 32)}]})
