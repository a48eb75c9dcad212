"""`optimize_batched_acqf` on wrapped acquisitions, and on BoTorch's own batches of models."""

import pytest
import torch
from botorch.acquisition import FixedFeatureAcquisitionFunction, PosteriorMean
from botorch.acquisition.objective import ScalarizedPosteriorTransform
from botorch.acquisition.proximal import ProximalAcquisitionFunction
from botorch.models import ModelListGP, SingleTaskGP
from gpytorch.kernels import RBFKernel
from torch.testing import assert_close

from benchmarks.speed import synthetic
from fabolas_botorch import EntropySearchPerCost, FabolasModel, optimize_batched_acqf
from fabolas_botorch.models._members import training_inputs

BOUNDS, EFFORT = synthetic.bounds(2), {"raw_samples": 32, "steps": 20, "seed": 0}
X = torch.stack([synthetic.points(40, 2, seed=seed) for seed in range(3)])
PEAKS = X.new_tensor([[0.3, 0.7], [0.5, 0.5], [0.7, 0.3]])[:, None]
Y = -(X[..., :2] - PEAKS).square().sum(-1, keepdim=True)
SECOND = ScalarizedPosteriorTransform(X.new_tensor([0, 1]))


def test_each_run_gets_its_peak_under_fixed_features():
    on_full_data = FixedFeatureAcquisitionFunction(PosteriorMean(FabolasModel(X, Y)), 3, [2], [1.0])
    found, values = optimize_batched_acqf(on_full_data, BOUNDS[:, :2], **EFFORT)
    assert_close(found, PEAKS, atol=0.1, rtol=0)
    assert_close(values, on_full_data(found))
    twice = FixedFeatureAcquisitionFunction(on_full_data, 2, [0], [0.5])
    found, _ = optimize_batched_acqf(twice, BOUNDS[:, 1:2], **EFFORT)
    assert_close(found, PEAKS[..., 1:], atol=0.1, rtol=0)
    with pytest.raises(ValueError, match="2 features that are not fixed"):
        optimize_batched_acqf(on_full_data, BOUNDS)


def test_the_representers_and_the_log_scale_of_the_size_count_under_a_fixed_feature():
    seen = []
    acqf = EntropySearchPerCost(FabolasModel(X, Y), None, BOUNDS, num_samples=16, seed=0)
    acqf.register_forward_pre_hook(lambda _, points: seen.append(points[0]))
    fixed = FixedFeatureAcquisitionFunction(acqf, 3, [0], [0.5])
    optimize_batched_acqf(fixed, BOUNDS[:, 1:], raw_samples=32, steps=0, seed=0)
    tried = torch.cat(seen)[:, :, 0]
    assert tried[..., 2].median() < 1 / 4  # On a linear scale it would be 1/2.
    assert_close(tried[-50:, :, 1].T, acqf.representers[..., 1])


def test_another_wrapper_without_a_model_of_its_own():
    model = SingleTaskGP(X[0], 1 + Y[0])
    near = ProximalAcquisitionFunction(PosteriorMean(model), X.new_full((3,), 0.01))
    assert_close(optimize_batched_acqf(near, BOUNDS, **EFFORT)[0], X[0, -1:], atol=0.05, rtol=0)


@pytest.mark.parametrize(
    "make",
    [
        lambda: SingleTaskGP(X, torch.cat([-Y, Y], -1)),
        lambda: SingleTaskGP(X, torch.cat([-Y, Y], -1), covar_module=RBFKernel()),
        lambda: ModelListGP(SingleTaskGP(X, -Y), SingleTaskGP(X, Y)),
    ],
    ids=["two outputs", "a shared kernel", "a list"],
)
def test_each_run_of_a_batch_with_two_outputs_gets_its_peak(make):
    found, _ = optimize_batched_acqf(PosteriorMean(make(), SECOND), BOUNDS, **EFFORT)
    assert_close(found[..., :2], PEAKS, atol=0.1, rtol=0)


@pytest.mark.parametrize("kind", [SingleTaskGP, FabolasModel])
def test_entropy_search_takes_a_batch_with_two_outputs(kind):
    model = kind(X, torch.cat([-Y, Y], -1))
    assert training_inputs(model).equal(X)
    options = {"posterior_transform": SECOND, "num_samples": 64, "num_representers": 8, "seed": 0}
    acqf = EntropySearchPerCost(model, lambda X: X[..., -1], BOUNDS, **options)
    options |= {"posterior_transform": None, "representers": acqf.representers}
    alone = EntropySearchPerCost(kind(X, Y), lambda X: X[..., -1], BOUNDS, **options)
    at = synthetic.points(5, 2, seed=7)[:, None, None].expand(5, 3, 1, 3)
    assert_close(acqf(at), alone(at), atol=1e-6, rtol=1e-3)
    assert (optimize_batched_acqf(acqf, BOUNDS, raw_samples=8, steps=1, seed=0)[1] > 0).all()
