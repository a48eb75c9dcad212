"""Which rows a trial trains on."""

import warnings

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fabolas_botorch._checks import check_count, check_fraction


def subsample(
    rows: int, fraction: float, *, stratify: ArrayLike | None = None, seed: int = 0
) -> np.ndarray:
    """Choose the training rows for a trial, as indices for an array or a PyTorch `Subset`.

    With one seed, each subset holds all smaller ones, so a larger trial differs from a smaller one
    by its extra rows alone.

    Args:
        rows: The size of the full training set.
        fraction: The share to keep.
        stratify: A class label for each row. Classes keep their shares, and each keeps at least
            one row, even if the subset has to grow for that.
        seed: Chooses the order in which rows are taken.

    Returns:
        The sorted indices of `round(fraction * rows)` rows.

    Example:
        >>> from fabolas_botorch import subsample
        >>> small, large = subsample(1000, 1 / 8), subsample(1000, 1 / 2)
        >>> len(small), set(small) <= set(large)
        (125, True)
    """
    check_count("rows", rows)
    check_fraction("fraction", fraction)
    check_count("seed", seed, least=0)
    labels = np.zeros(rows) if stratify is None else np.asarray(stratify)
    if labels.shape != (rows,):
        raise ValueError(f"stratify must hold {rows} labels, but has shape {labels.shape}.")
    shuffled = np.random.default_rng(seed).permutation(rows)
    classes = pd.Series(shuffled).groupby(labels[shuffled], sort=False, dropna=False)
    # Rows are taken in the order of their place in their class, as a share of the class's size.
    # The first row of every class comes before all others.
    place = classes.cumcount().to_numpy()
    turn = np.where(place == 0, 0, (place + 0.5) / classes.transform("size").to_numpy())
    count = max(round(fraction * rows), classes.ngroups)
    if classes.ngroups > max(2 * fraction * rows, rows**0.5):
        warnings.warn(
            f"stratify has {classes.ngroups:,} classes in {rows:,} rows, so no subset can be "
            "smaller than that. Leave it out for a regression target.",
            stacklevel=2,
        )
    return np.sort(shuffled[turn.argsort(kind="stable")[:count]])
