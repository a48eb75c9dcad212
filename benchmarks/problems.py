"""Tuning problems whose trials are looked up or predicted, so that a race takes no training."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from ConfigSpace import Categorical, ConfigurationSpace, Float, InCondition, Integer

from benchmarks.tables import EPOCH_TABLES, TABLES, load_table

# YAHPO's surrogates, with their budgets in seconds. They are smooth and free of noise.
SURROGATES = {
    "xgboost-41166": 30_000,
    "xgboost-41168": 15_000,
    "xgboost-40668": 10_000,
    "xgboost-41150": 7_000,
    "xgboost-23512": 4_000,
    "xgboost-4541": 25_000,
    "xgboost-41164": 12_000,
    "rpart-41166": 600,
    "boosters-1590": 12_000,
}
PROBLEMS = [*TABLES, *EPOCH_TABLES, *SURROGATES]
SAMPLE = 1000  # configurations, which stand for a surrogate's table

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

    @cached_property
    def full_losses(self):
        self.space.seed(0)
        configs = self.space.sample_configuration(SAMPLE)
        return np.array([self.evaluate(dict(config), 1.0)[0] for config in configs])


def load_problem(name: str, data: Path):
    """`data` holds `svm_mnist/` and `measured/`, and for a surrogate `yahpo/`."""
    if name not in SURROGATES:
        return load_table(name, data)
    return surrogate(data / "yahpo", *name.split("-"), SURROGATES[name])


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
