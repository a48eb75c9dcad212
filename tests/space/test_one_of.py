"""Families of models."""

import io

import pandas as pd
import pytest
import torch
from ConfigSpace import ConfigurationSpace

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
