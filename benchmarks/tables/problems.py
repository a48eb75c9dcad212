"""The tables of real training runs. docs/benchmarks.md says where the public ones come from."""

import functools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fabolas_botorch.benchmark import Problem
from fabolas_botorch.benchmark._job import Job, by_epoch
from fabolas_botorch.benchmark._tables import MEASURED

OURS = Path(__file__).with_name("measured")
STRETCH = 100  # Our own runs take about a second, so a step's time would decide the race.
OVERHEAD = 0.08  # seconds for each step, where a run must repeat for its seed
DEVELOPMENT = ["svm", "cnn", "lenet", "flights", "letters", "ridge"]
HELD_OUT = ["rnn", "network", "forest"]
TABLES = DEVELOPMENT + HELD_OUT
WITH_EPOCHS = ["lenet-epochs", "rounds"]


def read(name, data):
    """Return a table's runs. The folder `data` holds the public ones."""
    if name == "svm":
        files = (data / f"svm_mnist/{part}.csv" for part in ("configs", "fvals", "costs"))
        columns = np.column_stack([np.loadtxt(file, delimiter=",") for file in files])
        runs = pd.DataFrame(columns, columns=["ln_C", "ln_gamma", *MEASURED])
    elif name in ("cnn", "rnn"):
        runs = pd.read_csv(data / f"measured/trimtuner_{name}.csv")
    elif name.startswith("lenet"):
        runs = pd.read_csv(data / "measured/hyperjump_mnist.csv")
        runs = runs if name in WITH_EPOCHS else runs[runs.pop("epochs") == 16]
    else:
        runs = pd.read_csv(OURS / f"{name}.csv").eval(f"seconds = {STRETCH} * seconds")
    smallest = runs.fraction.min()  # The files round it.
    return runs.replace({"fraction": {smallest: 1 / round(1 / smallest)}})


def job_of(runs):
    return Job.of_table(Problem.from_table(runs))


@functools.cache
def load(name, data):
    runs = read(name, data)
    if name not in WITH_EPOCHS:
        return job_of(runs)
    stages = {n: job_of(own.drop(columns="epochs")) for n, own in runs.groupby("epochs")}
    trainings = runs.groupby(list(runs.columns.drop(["epochs", "loss", "seconds"])))
    whole = job_of(trainings.agg({"loss": "min", "seconds": "max"}).reset_index())
    return replace(whole, train=by_epoch(stages), max_epochs=int(max(stages)))
