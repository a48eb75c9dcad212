import sys
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from botorch.acquisition import (
    FixedFeatureAcquisitionFunction,
    PosteriorMean,
    qLogExpectedImprovement,
)
from botorch.acquisition.cost_aware import InverseCostWeightedUtility
from botorch.models import ModelListGP
from botorch.sampling import SobolQMCNormalSampler
from torch.testing import assert_close

from benchmarks.speed import synthetic
from fabolas_botorch import EntropySearchPerCost, FabolasModel, recommend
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


def test_the_direction_follows_a_model_of_losses(bounds):
    X, loss, _ = synthetic.observations(20, 2)
    model = FabolasModel.for_losses(X, loss)
    assert recommend(model)[0].equal(recommend(model, maximize=False)[0])
    assert not recommend(model)[0].equal(recommend(model, maximize=True)[0])
    assert not EntropySearchPerCost(model, None, bounds, num_samples=8).maximize
    assert EntropySearchPerCost(FabolasModel(X, loss), None, bounds, num_samples=8).maximize


def test_of_a_list_of_models_the_first_is_the_objective(ensembles):
    assert recommend(ModelListGP(*ensembles))[0].equal(recommend(ensembles[0])[0])


def test_a_utility_gets_told_what_to_pass(ensembles, bounds):
    with pytest.raises(TypeError, match="its attribute cost_model"):
        EntropySearchPerCost(ensembles[0], InverseCostWeightedUtility(ensembles[1]), bounds)


def test_a_sampled_cost_model_works_in_botorchs_acquisitions(ensembles):
    model, X = ensembles[1], synthetic.points(5, 2, seed=3)
    assert PosteriorMean(model)(X[:, None]).allclose(model.expected_cost(X))
    assert (
        qLogExpectedImprovement(model, best_f=0.0)(X[:, None])
        .exp()
        .allclose(model.expected_cost(X), 0.05)
    )
    fantasy = model.fantasize(X[:2, None], SobolQMCNormalSampler(torch.Size([3])))
    assert fantasy.batch_shape == (3, 2)
    after = fantasy.posterior(X[:2, None])
    assert after.mean.shape == (3, 2, 1, 1)
    assert (after.variance.mean(0) < model.posterior(X[:2, None]).variance).all()
