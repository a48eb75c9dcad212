import sys
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from botorch.acquisition import FixedFeatureAcquisitionFunction
from torch.testing import assert_close

from benchmarks import synthetic
from fabolas_botorch import EntropySearchPerCost
from fabolas_botorch.acquisition import _weights

X = synthetic.points(6, 2, seed=1)


def test_pending_points_count_under_a_fixed_feature(ensembles, bounds):
    full = torch.cat([X[:, :2], torch.ones(6, 1)], dim=-1)[:, None]
    inner, plain = (EntropySearchPerCost(*ensembles, bounds, seed=s) for s in (np.int64(1), 1))
    fixed = FixedFeatureAcquisitionFunction(inner, 3, [2], [1.0])
    before = fixed(X[:, None, :2])
    fixed.set_X_pending(X[:3, :2])
    plain.set_X_pending(full[:3, 0])
    assert_close(fixed(X[:, None, :2]), plain(full))
    assert not plain(full).allclose(before)


def test_where_triton_cannot_compile_the_plain_path_runs_with_one_warning(
    ensembles, bounds, monkeypatch
):
    def weigh(*arguments):
        raise RuntimeError("Failed to find C compiler")

    acqf = EntropySearchPerCost(*ensembles, bounds, seed=0)
    expected = acqf(X[:, None])
    monkeypatch.setitem(sys.modules, f"{_weights.__package__}._fused", SimpleNamespace(weigh=weigh))
    monkeypatch.setattr(_weights.Winners, "has_triton", True)
    monkeypatch.setattr(_weights, "_can_fuse", lambda _: _weights.Winners.has_triton)
    with pytest.warns(UserWarning, match="C compiler"):
        assert_close(acqf(X[:, None]), expected)
    with warnings.catch_warnings(action="error"):
        assert_close(acqf(X[:, None]), expected)
