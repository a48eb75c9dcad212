"""Tables of real training runs, as problems whose trials are looked up."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from ConfigSpace import Categorical, ConfigurationSpace, Float, Integer

FULL_RUNS = 10  # the budget, at the median cost of the best tenth of the configurations
MEASURED = ["fraction", "loss", "seconds"]


@dataclass(frozen=True)
class Table:
    """A full grid. `losses` and `seconds` have a dimension for each parameter, then one for size.

    A numeric parameter is its position on the table's axis, so no tuner needs to know its scale.
    """

    space: ConfigurationSpace
    axes: dict[str, np.ndarray]  # the values that `space` gives each parameter's positions
    fractions: np.ndarray
    losses: np.ndarray
    seconds: np.ndarray

    @classmethod
    def of(cls, runs: pd.DataFrame, continuous: bool = False) -> "Table":
        """With `continuous`, parameters keep their values, and a trial takes the nearest run."""
        space, axes = ConfigurationSpace(), {}
        for name in runs.columns.difference(MEASURED, sort=False):
            values = np.array(sorted(set(runs[name])))
            if continuous:
                space.add(Float(name, (values[0], values[-1])))
            elif pd.api.types.is_numeric_dtype(runs[name]):
                values = np.arange(len(values))
                space.add(Integer(name, (0, len(values) - 1)))
            else:
                space.add(Categorical(name, values.tolist()))
            axes[name] = values
        runs, fractions = runs.sort_values([*axes, "fraction"]), np.unique(runs.fraction)
        shape = [*map(len, axes.values()), len(fractions)]
        grids = (runs[column].to_numpy().reshape(shape) for column in ("loss", "seconds"))
        return cls(space, axes, fractions, *grids)

    @property
    def min_fraction(self) -> float:
        return 1 / round(1 / self.fractions[0])  # the files round it

    @property
    def full_losses(self) -> np.ndarray:
        return self.losses[..., -1].ravel()

    @property
    def budget(self) -> float:
        best = self.full_losses.argsort(kind="stable")[: len(self.full_losses) // 10]
        return FULL_RUNS * float(np.median(self.seconds[..., -1].ravel()[best]))

    def evaluate(self, config: dict, fraction: float) -> tuple[float, float]:
        """The loss and the seconds, interpolated in log fraction."""
        cell = tuple(_position(values, config[name]) for name, values in self.axes.items())
        loss, seconds = (
            float(np.interp(np.log(fraction), np.log(self.fractions), grid[cell]))
            for grid in (self.losses, self.seconds)
        )
        return loss, seconds


def _position(values, value):
    return values.tolist().index(value) if isinstance(value, str) else abs(values - value).argmin()


def svm(data: Path) -> Table:
    parts = [np.loadtxt(data / f"svm_mnist/{name}.csv", delimiter=",") for name in SVM_FILES]
    runs = pd.DataFrame(np.column_stack(parts), columns=["ln_C", "ln_gamma", *MEASURED])
    return Table.of(runs, continuous=True)


def trimtuner(data: Path, network: str) -> Table:
    return Table.of(pd.read_csv(data / f"measured/trimtuner_{network}.csv"))


def lenet(data: Path) -> Table:
    runs = pd.read_csv(data / "measured/hyperjump_mnist.csv")
    return Table.of(runs[runs.epochs == runs.epochs.max()].drop(columns="epochs"))


SVM_FILES = "configs", "fvals", "costs"
TABLES = {
    "svm": svm,
    "cnn": lambda data: trimtuner(data, "cnn"),
    "rnn": lambda data: trimtuner(data, "rnn"),
    "lenet": lenet,
}
