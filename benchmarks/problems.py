"""Tuning problems whose trials are looked up or predicted, so that a race takes no training."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ConfigSpace import Categorical, ConfigurationSpace, Float, InCondition, Integer

# Budgets in seconds. The held-out tasks played no part in choosing the defaults.
DEVELOPMENT = {
    "svm": 10_000,
    "xgboost-41166": 30_000,
    "xgboost-41168": 15_000,
    "xgboost-40668": 10_000,
    "xgboost-41150": 7_000,
}
HELD_OUT = {"xgboost-23512": 4_000, "xgboost-4541": 25_000, "xgboost-41164": 12_000}
OTHERS = {"rpart-41166": 600, "boosters-1590": 12_000, "svm-long": 400_000}
BUDGETS = DEVELOPMENT | HELD_OUT | OTHERS

# The surrogates' numeric inputs, in their order, before the fraction and the repetition.
SURROGATE_INPUTS = {
    "xgboost": "nrounds eta gamma lambda alpha subsample max_depth min_child_weight "
    "colsample_bytree colsample_bylevel rate_drop skip_drop",
    "rpart": "cp maxdepth minbucket minsplit",
}


@dataclass(frozen=True)
class Problem:
    space: ConfigurationSpace
    min_fraction: float
    budget: float
    evaluate: Callable[[dict, float], tuple[float, float]]  # (config, fraction) -> (loss, seconds)


def load_problem(name: str, data: Path) -> Problem:
    """Load one of `BUDGETS` from a folder that holds `svm_mnist/` and `yahpo/`."""
    family, _, task = name.partition("-")
    if family == "svm":
        return svm_table(data if data.name == "svm_mnist" else data / "svm_mnist", BUDGETS[name])
    return surrogate(data / "yahpo", family, task, BUDGETS[name])


def svm_space() -> ConfigurationSpace:
    return ConfigurationSpace({"ln_C": (-10.0, 10.0), "ln_gamma": (-10.0, 10.0)})


def svm_table(folder: Path, budget: float) -> Problem:
    """The paper's table: the nearest configuration, interpolated in log fraction."""
    rows = np.loadtxt(folder / "configs.csv", delimiter=",")
    order = np.lexsort(rows.T[::-1])
    grid = rows[order].reshape(400, 10, 3)
    tables = [np.loadtxt(folder / f)[order].reshape(400, 10) for f in ("fvals.csv", "costs.csv")]

    def evaluate(config: dict, fraction: float) -> tuple[float, float]:
        i = np.square(grid[:, 0, :2] - [config["ln_C"], config["ln_gamma"]]).sum(1).argmin()
        loss, cost = (np.interp(np.log(fraction), np.log(grid[i, :, 2]), t[i]) for t in tables)
        return float(loss), float(cost)

    return Problem(svm_space(), 1 / 512, budget, evaluate)


def surrogate(folder: Path, family: str, task: str, budget: float) -> Problem:
    """A YAHPO Gym network. "boosters" is XGBoost's whole space, "xgboost" its `gbtree` part."""
    import onnxruntime

    learner = "rpart" if family == "rpart" else "xgboost"
    folder = folder / f"rbv2_{learner}"
    codes = json.loads((folder / "encoding.json").read_text())
    inputs = SURROGATE_INPUTS[learner].split()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    network = onnxruntime.InferenceSession(folder / "model.onnx", options)

    def evaluate(config: dict, fraction: float) -> tuple[float, float]:
        labels = {"task_id": task, "booster": "gbtree", "num.impute.selected.cpo": "impute.mean"}
        x_cat = [
            codes[key][config.get(key, label)] for key, label in labels.items() if key in codes
        ]
        x_cont = [config.get(key, 0) for key in inputs] + [fraction, 10]
        output = network.run(None, {"x_cat": np.int32([x_cat]), "x_cont": np.float32([x_cont])})[0]
        return float(1 - output[0, 0]), float(output[0, 6])

    description = json.loads((folder / "config_space.json").read_text())
    return Problem(surrogate_space(description, inputs, family), 1 / 27, budget, evaluate)


def surrogate_space(description: dict, inputs: list[str], family: str) -> ConfigurationSpace:
    space = ConfigurationSpace()
    for entry in description["hyperparameters"]:
        name = entry["name"]
        if family == "boosters" and name in ("booster", "num.impute.selected.cpo"):
            space.add(Categorical(name, entry["choices"]))
        elif name in inputs and (family == "boosters" or not name.endswith("_drop")):
            kind = Integer if entry["type"] == "uniform_int" else Float
            space.add(kind(name, (entry["lower"], entry["upper"]), log=entry["log"]))
    if family == "boosters":
        for rule in description["conditions"]:
            values = rule.get("values") or [rule["value"]]
            space.add(InCondition(space[rule["child"]], space[rule["parent"]], values))
    return space
