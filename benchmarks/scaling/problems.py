"""Problems whose target is never trained. docs/benchmarks.md defines each group."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from ConfigSpace import Float, Integer

from fabolas_botorch import Scale

# These are millions of parameters and billions of tokens, and numbers of parameters and of scales.
TARGETS = {f"{m}M-{b}B": (m, b) for m, b in [(215, 100), (268, 80), (429, 50), (537, 50)]}
BOWLS = {f"bowl-{dims}x{count}": (dims, count) for dims, count in [(2, 1), (2, 2), (5, 1)]}


@dataclass(frozen=True)
class Problem:
    space: dict
    sizes: dict  # The tuner's argument `scales`, by its name.
    budget: float
    evaluate: Callable  # (config, size) -> (loss, seconds)
    score: Callable  # config -> how far it is from the best at the target
    exponents: dict | None = None  # The true ones, by parameter and scale, if they are known.

    @property
    def target(self):
        return {name: scale.target for name, scale in self.sizes["scales"].items()}

    @property
    def corners(self):
        """The sizes at which each scale is at an end of its range, the largest last."""
        scales = self.sizes["scales"]
        ends = itertools.product(*((s.values[0], s.values[-1]) for s in scales.values()))
        return [dict(zip(scales, corner, strict=True)) for corner in ends]


@cache
def language_model(data, millions, billions):
    """Trials have up to 537 million parameters. The score is in percent above the best."""
    runs = pd.read_csv(data / "scales/language_models.csv")
    grids = dict(list(runs.groupby(["params", "tokens"])))
    exact = {round(params / 1e6): int(params) for params in runs.params.unique()}
    space = {
        "lr": Float("lr", (1e-4, 0.03), log=True),
        "batch": Integer("batch", (16, 4096), log=True),
    }

    def evaluate(config, size):
        grid = grids[size["params"], size["tokens"]]
        distance = np.hypot(*(np.log2(grid[name].to_numpy() / config[name]) for name in space))
        loss = grid.loss.iloc[distance.argmin()] * (1 + 0.01 * max(distance.min() - 0.5, 0) ** 2)
        return float(loss), size["params"] * size["tokens"] / 1e15

    target = {"params": exact[millions], "tokens": billions * 1e9}
    scales = {
        "params": Scale([n for n in exact.values() if n < 6e8], target["params"]),
        "tokens": Scale([2e9, 4e9, 8e9], target["tokens"]),
    }
    best = grids[*target.values()].loss.min()
    return Problem(
        space,
        {"scales": scales},
        3 * target["params"] * target["tokens"] / 1e15,
        evaluate,
        lambda config: 100 * (evaluate(config, target)[0] / best - 1),
    )


def made_up(dims, count, seed):
    """A lopsided, tilted bowl that moves by random exponents. Targets are 8 to 64 times as large.

    The loss falls with each scale by a power law to a floor. A score is in percent above the best.
    """
    random = np.random.default_rng([dims, count, seed])
    names, reach = [f"x{i}" for i in range(dims)], 2.0 ** random.integers(3, 7, count)
    scales = {f"s{j}": Scale((1 / (16 * r), 1 / r), 1.0) for j, r in enumerate(reach)}
    exponents = random.uniform(-0.7, 0.7, (dims, count)) / count * (random.random((dims, 1)) < 0.7)
    # The optimum's whole path lies within the ranges, which span a factor of 10,000.
    best = random.uniform(-1.5, 1.5, dims) + exponents @ np.log(16 * reach) / 2
    mixing = np.eye(dims) + random.normal(0, 0.3 / dims**0.5, (dims, dims))
    weights, skews = 0.02 * 4 ** random.uniform(-1, 1, dims), random.uniform(-0.5, 0.5, dims)
    powers, falls = random.uniform(0.1, 0.5, count), random.uniform(0.03, 0.3, count)
    flattening, noise = random.uniform(0, 0.15), 0.003 * 3 ** random.uniform(-1, 1)

    def excess(config, logs):
        offset = mixing @ (np.log([config[name] for name in names]) - best - exponents @ logs)
        bowl = weights @ (offset**2 * (1 + skews * np.tanh(offset)))
        return np.tanh(bowl * np.exp(-flattening * logs.mean()))

    def evaluate(config, size):
        logs = np.log([size[name] for name in scales])
        loss = (1 + falls @ np.exp(-powers * logs)) * (1 + excess(config, logs))
        seconds = 1e6 * np.exp(logs.sum()) * (config["x0"] ** 0.05 + 0.1) / 1.1
        return float(loss * (1 + noise * random.normal())), float(seconds)

    return Problem(
        {name: Float(name, (0.01, 100.0), log=True) for name in names},
        {"scales": scales},
        1e6 * 5 * dims / reach.prod(),
        evaluate,
        lambda config: 100 * excess(config, np.zeros(count)),
        {(n, s): exponents[i, j] for i, n in enumerate(names) for j, s in enumerate(scales)},
    )


def load(name, data, seed):
    return made_up(*BOWLS[name], seed) if name in BOWLS else language_model(data, *TARGETS[name])
