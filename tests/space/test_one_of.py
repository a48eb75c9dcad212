"""Families of models."""

import io

import pandas as pd
import pytest
import torch
from ConfigSpace import ConfigurationSpace, EqualsCondition, ForbiddenEqualsClause

from fabolas_botorch import OneOf, Tuner, load, plots
from fabolas_botorch._random import Random
from fabolas_botorch.space import Space, read_config
from tests.tuning.toys import run

KERNEL = OneOf(rbf={"gamma": (0.0, 1.0)}, poly=ConfigurationSpace({"degree": (2, 5)}), linear={})
MODEL = OneOf(
    boosting={"depth": (1, 8)}, forest={"depth": (10, 30)}, svm={"kernel": KERNEL}, none={}
)
SPACE = {"model": MODEL, "scale": [True, False]}


def test_each_configuration_has_its_own_familys_parameters_and_reads_back():
    space, seen = Space(SPACE, torch.device("cpu")), set()
    for numbers in space.numbers(space.sample(200, Random(0, space.device))).tolist():
        config = space.config(numbers)
        model, kernel = config["model"], config["model"].get("kernel", {})
        seen.add((model["name"], *sorted(model), kernel.get("name"), *sorted(kernel)))
        assert (model.get("depth", 0) >= 10) == (model["name"] == "forest")
        assert read_config(config, space) == pytest.approx(numbers, nan_ok=True)
    assert seen == {
        ("boosting", "depth", "name", None),
        ("forest", "depth", "name", None),
        ("none", "name", None),
        ("svm", "kernel", "name", "rbf", "gamma", "name"),
        ("svm", "kernel", "name", "poly", "degree", "name"),
        ("svm", "kernel", "name", "linear", "name"),
    }


def test_a_run_finds_the_family_and_shows_it_readably(tmp_path):
    def objective(config, fraction):
        model = config["model"]
        return 0.1 + (
            abs(model["depth"] - 22) / 100 if model["name"] == "forest" else 0.5
        ), fraction

    start = [{"model": {"name": "boosting"}}]
    result = run(objective, SPACE, max_trials=16, storage=tmp_path / "run.db", initial=start)
    assert result.best_config["model"]["name"] == "forest"
    assert load(tmp_path / "run.db").predict(result.best_config) == result.predict(
        result.best_config
    )
    assert {"param_model", "param_model.forest.depth"} < set(result.trials)
    assert result.importances().index[0] == "model"
    assert plots.plot_landscape(result, "model.forest.depth").get_xlabel() == "model.forest.depth"
    frame = pd.read_csv(io.StringIO(result.trials.to_csv()))
    assert Tuner(SPACE, earlier=frame).best_config == result.best_config


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="needs a family"):
        OneOf()
    with pytest.raises(TypeError, match="'forest' must be a dict"):
        OneOf(forest=(1, 8))
    with pytest.raises(ValueError, match="cannot have a parameter 'name'"):
        OneOf(forest={"name": ["a"]})
    with pytest.raises(ValueError, match=r"\['model'\]\['forest'\]\['depth'\] has reversed"):
        Tuner({"model": OneOf(forest={"depth": (8, 1)})})
    with pytest.raises(ValueError, match=r"model.forest.depth must be an integer from 10"):
        Tuner(SPACE, initial=[{"model": {"name": "forest", "depth": 3}}])


def nested(depth, shared=False):
    """Each level is a choice. If both its families hold the next, the parameters double."""
    space = {"x": (0.0, 1.0)}
    for _ in range(depth):
        space = {"m": OneOf(a=space, b=space if shared else {})}
    return space


def wide(count):
    return {"m": OneOf(**{f"f{i}": {"x": (0.0, 1.0)} for i in range(count)})}


def test_a_deep_choice_is_tuned_and_loaded(tmp_path):
    config = {"x": 0.25}
    for _ in range(40):
        config = {"m": {"name": "a", **config}}
    options = {"max_trials": 3, "initial": [config], "storage": tmp_path / "run.db"}
    result = run(lambda c, s: (0.1 if c == config else 1.0, s), nested(40), **options)
    assert result.best_config == load(tmp_path / "run.db").best_config == config


def test_a_wide_choice_has_one_active_family():
    space = Space(wide(199), torch.device("cpu"))
    numbers = space.numbers(space.sample(50, Random(0, space.device))).tolist()
    for values in map(space.values, numbers):
        assert list(values) == ["m", f"m.{values['m']}.x"]


@pytest.mark.parametrize("space", [wide(200), wide(1000), nested(2000), nested(40, shared=True)])
def test_a_choice_with_too_many_parameters_is_refused(space):
    with pytest.raises(ValueError, match="at most 200 parameters"):
        Tuner(space)


def test_a_familys_own_rules_hold_and_the_order_is_configspaces():
    inner = ConfigurationSpace({"z": ["p", "q"], "b": (1, 3), "c": (1, 2)})
    inner.add(EqualsCondition(inner["b"], inner["z"], "q"), ForbiddenEqualsClause(inner["c"], 1))
    space = Space({"m": OneOf(one=inner, two=SPACE), "w": (0.0, 1.0)}, torch.device("cpu"))
    numbers = space.numbers(space.sample(200, Random(0, space.device))).tolist()
    ones = [c["m"] for c in map(space.config, numbers) if c["m"]["name"] == "one"]
    assert {(m["z"], "b" in m, m["c"]) for m in ones} == {("p", False, 2), ("q", True, 2)}
    theirs = ConfigurationSpace()
    theirs.add(space.source.values(), space.source.conditions)
    assert list(space.source) == list(theirs)
