"""Tables of real training runs, as problems whose trials are looked up."""

from pathlib import Path

import numpy as np
import pandas as pd
from ConfigSpace import Categorical, ConfigurationSpace, Float, InCondition, Integer
from pandas.api.types import is_numeric_dtype

OWN_TABLES = Path(__file__).with_name("measured")
STRETCH = 100  # our own runs take about a second, so a step's overhead would decide the race
FULL_RUNS = 10  # the budget, at the median cost of the best tenth of the configurations
MEASURED = ["fraction", "loss", "seconds"]


class Table:
    """A trial takes the nearest configuration, interpolated in log fraction.

    A numeric parameter is its position on the table's axis, unless the table is `continuous`.
    """

    def __init__(self, runs: pd.DataFrame, continuous: bool = False):
        names = runs.columns.difference(MEASURED, sort=False)
        runs, self.fractions = runs.sort_values([*names, "fraction"]), np.unique(runs.fraction)
        self.losses, self.seconds = (
            runs[column].to_numpy().reshape(-1, len(self.fractions)) for column in MEASURED[1:]
        )
        configs = runs[names].iloc[:: len(self.fractions)].copy()
        numeric = [name for name in names if is_numeric_dtype(configs[name])]
        if not continuous:
            configs[numeric] = configs[numeric].rank(method="dense") - 1
        self.space = _space_of(configs, Float if continuous else Integer)
        self.configs = [
            {name: value for name, value in row.items() if pd.notna(value)}
            for row in configs.to_dict("records")
        ]
        self._points = np.array([self._point(config) for config in self.configs])
        self.min_fraction = 1 / round(1 / self.fractions[0])  # the files round it
        self.full_losses = self.losses[:, -1]
        best = self.full_losses.argsort(kind="stable")[: len(self.configs) // 10]
        self.budget = FULL_RUNS * float(np.median(self.seconds[best, -1]))

    def evaluate(self, config: dict, fraction: float) -> tuple[float, float]:
        row = np.square(self._points - self._point(config)).sum(1).argmin()
        loss, seconds = (
            float(np.interp(np.log(fraction), np.log(self.fractions), table[row]))
            for table in (self.losses, self.seconds)
        )
        return loss, seconds

    def _point(self, config):
        def coordinate(p, value):
            if hasattr(p, "choices"):
                return p.choices.index(value)
            return (value - p.lower) / (p.upper - p.lower)

        return [coordinate(p, config[n]) if n in config else -1 for n, p in self.space.items()]


class EpochTable(Table):
    """As a `Table`, a trial runs to the last epoch, and its loss is the lowest on the way."""

    def __init__(self, runs: pd.DataFrame):
        self.epochs, self.max_epochs = np.unique(runs.epochs), int(runs.epochs.max())
        self.stages = [Table(runs[runs.epochs == e].drop(columns="epochs")) for e in self.epochs]
        trial = list(runs.columns.difference(["epochs", "loss", "seconds"], sort=False))
        super().__init__(runs.groupby(trial).agg({"loss": "min", "seconds": "max"}).reset_index())

    def train(self, config, fraction, first, last):
        """The loss after each of those epochs, interpolated in log epochs, and their seconds."""
        losses, seconds = np.array([stage.evaluate(config, fraction) for stage in self.stages]).T
        losses = np.interp(np.log(range(first, last + 1)), np.log(self.epochs), losses)
        # Some tables time each number of epochs in a run of its own, so seconds can fall.
        spent = np.interp(
            [first - 1, last], [0, *self.epochs], np.maximum.accumulate([0, *seconds])
        )
        return losses.tolist(), float(spent[1] - spent[0])


def _space_of(configs, numeric_kind):
    """A column with gaps is conditional on the table's first category."""
    space, whole = ConfigurationSpace(), int if numeric_kind is Integer else float
    categories = [name for name in configs if not is_numeric_dtype(configs[name])]
    for name, values in configs.items():
        if name in categories:
            space.add(Categorical(name, sorted(set(values))))
        else:
            space.add(numeric_kind(name, (whole(values.min()), whole(values.max()))))
    for name in configs.columns[configs.isna().any()]:
        active = sorted(set(configs[categories[0]][configs[name].notna()]))
        space.add(InCondition(space[name], space[categories[0]], active))
    return space


def read_runs(name: str, data: Path) -> pd.DataFrame:
    """`data` holds the public tables, in `svm_mnist/` and `measured/`."""
    if name == "svm":
        files = (data / f"svm_mnist/{part}.csv" for part in ("configs", "fvals", "costs"))
        columns = np.column_stack([np.loadtxt(file, delimiter=",") for file in files])
        return pd.DataFrame(columns, columns=["ln_C", "ln_gamma", *MEASURED])
    if name in ("cnn", "rnn"):
        return pd.read_csv(data / f"measured/trimtuner_{name}.csv")
    if name in ("lenet", "lenet-epochs"):
        runs = pd.read_csv(data / "measured/hyperjump_mnist.csv")
        last = runs[runs.epochs == runs.epochs.max()].drop(columns="epochs")
        return runs if name in EPOCH_TABLES else last
    runs = pd.read_csv(OWN_TABLES / f"{name}.csv")
    return runs.assign(seconds=STRETCH * runs.seconds)


def load_table(name: str, data: Path) -> Table:
    runs = read_runs(name, data)
    return EpochTable(runs) if name in EPOCH_TABLES else Table(runs, continuous=name == "svm")


# The held-out tables play no part in choosing the defaults.
DEVELOPMENT = ["svm", "cnn", "lenet", "flights", "letters", "ridge"]
HELD_OUT = ["rnn", "network", "forest"]
TABLES = DEVELOPMENT + HELD_OUT
EPOCH_TABLES = ["lenet-epochs", "rounds"]
