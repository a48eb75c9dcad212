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
    with pytest.raises(ValueError, match="groups must hold 10 labels"):
        subsample(10, 0.5, groups=[0, 1])
    with pytest.raises(ValueError, match="seed cannot be combined with latest"):
        subsample(10, 0.5, latest=True, seed=1)
    with pytest.raises(TypeError, match="latest must be True or False"):
        subsample(10, 0.5, latest=range(10))


def test_a_seed_gives_the_rows_that_it_gave_in_released_versions():
    assert subsample(40, 1 / 8, seed=3).tolist() == [17, 20, 23, 30, 32]
    assert subsample(40, 1 / 8, stratify=np.arange(40) % 7 < 2, seed=3).tolist() == [
        17,
        21,
        23,
        30,
        32,
    ]


def test_the_latest_rows_are_a_window_with_the_last_row_of_a_class_that_it_lacks():
    assert subsample(100, 0.1, latest=True).tolist() == list(range(90, 100))
    labels = np.isin(np.arange(100), [3, 20])
    assert subsample(100, 0.1, latest=True, stratify=labels).tolist() == [20, *range(91, 100)]
    days = np.arange(100) // 4
    assert subsample(100, 0.1, latest=True, groups=days).tolist() == list(range(88, 100))


@pytest.mark.parametrize("stratified", [False, True])
def test_groups_are_whole_nested_and_seeded(stratified):
    random = np.random.default_rng(0)
    queries = random.integers(200, size=2000)
    labels = np.where(np.arange(2000) == 7, 2, queries % 5 == 0)
    options = {"groups": [f"q{q}" for q in queries], "stratify": labels if stratified else None}
    smaller = set()
    for fraction in 1 / 32, 1 / 8, 1 / 2, 1:
        rows = subsample(2000, fraction, **options)
        assert rows.tolist() == np.flatnonzero(np.isin(queries, queries[rows])).tolist()
        assert 0 <= len(rows) - round(2000 * fraction) < np.bincount(queries).max()
        assert smaller < set(rows)
        smaller = set(rows)
        if stratified:
            taken = np.unique(queries[rows])
            assert set(labels[rows]) == {0, 1, 2}
            assert abs((taken % 5 == 0).sum() - len(taken) / 5) < 2
    assert set(subsample(2000, 0.5, **options)) != set(subsample(2000, 0.5, **options, seed=1))


def test_groups_that_are_too_large_for_the_fraction_warn():
    with pytest.warns(UserWarning, match="200 of the 1,000 rows"):
        subsample(1000, 1 / 64, groups=np.arange(1000) % 5)
