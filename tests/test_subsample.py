import numpy as np
import pytest
import torch
from torch.utils.data import Subset

from fabolas_botorch import subsample


def test_a_quarter_of_1024_rows_is_256_and_fits_a_torch_subset():
    rows = subsample(1024, 1 / 4)
    assert len(set(rows)) == 256
    assert Subset(torch.arange(1024), rows)[5] == rows[5]
    assert list(subsample(1024, 1)) == list(range(1024))
    assert list(rows) == list(subsample(1024, 1 / 4)) != list(subsample(1024, 1 / 4, seed=1))


@pytest.mark.parametrize("seed", range(5))
def test_subsets_are_nested_stratified_and_hold_every_class(seed):
    random = np.random.default_rng(seed)
    labels = random.choice(["common", "usual", "rare"], 1000, p=[0.7, 0.29, 0.01])
    smaller = set()
    for fraction in [0.001, *sorted(random.uniform(size=8))]:
        rows = subsample(1000, fraction, stratify=labels, seed=seed)
        assert smaller <= set(rows)
        for label in set(labels):
            count = (labels[rows] == label).sum()
            assert count >= 1
            assert abs(count - fraction * (labels == label).sum()) < 2
        smaller = set(rows)


def test_stratifying_by_a_regression_target_warns():
    with pytest.warns(UserWarning, match="regression"):
        subsample(1000, 1 / 64, stratify=np.linspace(0, 1, 1000))


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="fraction"):
        subsample(10, 2)
    with pytest.raises(ValueError, match="stratify"):
        subsample(10, 0.5, stratify=[0, 1])
