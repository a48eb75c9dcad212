"""Fit the tuner's model to each development table, to see where its priors should be centred."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.tables import DEVELOPMENT, load_table
from fabolas_botorch import FabolasModel, Tuner, fit_mcmc

COUNTS = 60, 28, 14, 7  # configurations at each of four sizes, the smallest size first


def halving_run(table, random):
    """Return the points and losses of a run that mostly promotes the better configurations."""
    encode, X, losses = Tuner(table.space).encode, [], []
    chosen = random.permutation(len(table.configs))
    sizes = np.linspace(0, len(table.fractions) - 1, len(COUNTS)).round().astype(int)
    for size, count in zip(sizes, COUNTS, strict=True):
        chosen = chosen[:count]
        X += [encode(table.configs[i], table.fractions[size]) for i in chosen]
        losses += table.losses[chosen, size].tolist()
        ranks = table.losses[chosen, size].argsort().argsort()
        chosen = chosen[np.argsort(ranks + random.normal(0, count / 4, count))]
    return torch.cat(X), torch.tensor(losses, dtype=torch.float64)[:, None]


def posterior_means(table, random):
    model = FabolasModel.for_losses(*halving_run(table, random))
    report = fit_mcmc(model, num_chains=4, num_samples=4, num_draws=15, seed=0)
    means = {name: samples.mean((0, 1)).tolist() for name, samples in report.samples.items()}
    del means["log_lengthscale"]  # Their number differs from table to table.
    return {f"{name}[{i}]": v for name, values in means.items() for i, v in enumerate(values)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data, random = parser.parse_args().data, np.random.default_rng(0)
    frame = pd.DataFrame({n: posterior_means(load_table(n, data), random) for n in DEVELOPMENT})
    print(frame.assign(mean=frame.mean(axis=1)).round(2).to_string())
