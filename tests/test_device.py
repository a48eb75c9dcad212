"""The device against double precision on the CPU. Without a GPU, what can be shown without one."""

import contextlib
import copy

import pytest
import torch
from botorch.optim import optimize_acqf
from ConfigSpace import ConfigurationSpace, EqualsCondition
from gpytorch.kernels import Kernel

from benchmarks import synthetic
from fabolas_botorch import EntropySearchPerCost, FabolasModel, Tuner, fit_mcmc, minimize
from fabolas_botorch._random import Random
from fabolas_botorch.kernels import ResidualKernel
from fabolas_botorch.mcmc._fit import density_of
from fabolas_botorch.mcmc._hmc import BatchedHMC, Chains
from fabolas_botorch.models._base import SubsetGP
from fabolas_botorch.models._members import slots_of
from fabolas_botorch.models._modules import BowlMean

PRECISIONS = [(torch.float64, 1e-4), (torch.float32, 1e-2)]


def acquisition(ensembles, device, dtype):
    models = (copy.deepcopy(model).to(device, dtype) for model in ensembles)
    X = synthetic.points(14, 2, seed=5).to(device, dtype)
    bounds = synthetic.bounds(2).to(X)
    return EntropySearchPerCost(
        *models, bounds, 0.1, representers=0.6 * X[:12, :2], X_pending=X[12:], seed=0
    )


def values_and_gradients(acqf, X):
    X = X.clone().requires_grad_()
    values = acqf(X)
    return values, torch.autograd.grad(values.sum(), X)[0]


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
def test_acquisition_and_its_gradient_agree_with_the_cpu(ensembles, device, dtype, tolerance):
    if (device.type, dtype) == ("cpu", torch.float64):
        pytest.skip("it would compare the CPU with itself")
    X = synthetic.points(200, 2, seed=6)[:, None]
    expected = values_and_gradients(acquisition(ensembles, "cpu", torch.float64), X)
    acqf, X = acquisition(ensembles, device, dtype), X.to(device, dtype)
    # Without a gradient, CUDA takes the fused path.
    found = (*values_and_gradients(acqf, X), acqf(X))
    for actual, wanted in zip(found, (*expected, expected[0]), strict=True):
        assert (actual.device, actual.dtype) == (device, dtype)
        assert (actual.cpu() - wanted).abs().max() <= tolerance * wanted.abs().max()


def test_optimize_acqf_stays_on_the_device(ensembles, gpu):
    acqf = acquisition(ensembles, gpu, torch.float64)
    bounds = synthetic.bounds(2).to(gpu)
    candidate, value = optimize_acqf(acqf, bounds, 1, 2, 32, options={"maxiter": 10})
    assert candidate.device == gpu
    assert value >= acqf(synthetic.points(32, 2).to(gpu)[:, None]).median()


def test_chains_sample_the_same_posterior_as_on_the_cpu(gpu):
    X, loss, _ = synthetic.observations(15, 2)
    here, there = (
        fit_mcmc(FabolasModel(X.to(d), loss.to(d)), warmup_steps=30, num_draws=20, seed=seed)
        for seed, d in enumerate(["cpu", gpu])
    )
    for name, samples in there.samples.items():
        assert samples.device == gpu
        wanted = here.samples[name].flatten(0, 1)
        assert (
            (samples.flatten(0, 1).mean(0).cpu() - wanted.mean(0)).abs() < 0.6 * wanted.std(0)
        ).all()


def test_a_seed_repeats_nuts_and_leaves_the_global_generator_alone(device):
    X, loss, _ = (part.to(device) for part in synthetic.observations(6, 1))
    torch.manual_seed(0)
    expected = torch.rand(3, device=device)
    torch.manual_seed(0)
    options = {"num_samples": 2, "warmup_steps": 2, "num_draws": 4, "seed": 1}
    first = fit_mcmc(FabolasModel(X, loss), "nuts", **options)
    assert torch.equal(torch.rand(3, device=device), expected)
    second = fit_mcmc(FabolasModel(X, loss), "nuts", **options)
    torch.testing.assert_close(first.samples, second.samples)


def test_a_whole_run_finds_the_optimum_and_repeats(device):
    space = ConfigurationSpace(
        {"x0": (0.0, 1.0), "x1": (0.0, 1.0), "kind": list("abc"), "n": (1, 9)}
    )
    space.add(EqualsCondition(space["n"], space["kind"], "a"))

    def objective(config, fraction):
        if config["x0"] > 0.85:
            return float("nan"), 1.0
        return synthetic.objective({k: config[k] for k in ("x0", "x1")}, fraction)

    options = {"max_trials": 30, "seed": 0, "overhead": 0.1, "device": device, "progress": False}
    first, second = (minimize(objective, space, **options) for _ in range(2))
    assert objective(first.best_config, 1.0)[0] < 0.13
    assert first.trials.equals(second.trials)
    assert first.model.train_targets.device == device


@contextlib.contextmanager
def no_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_inner_loops_never_wait_for_the_host(ensembles, gpu):
    acqf = acquisition(ensembles, gpu, torch.float32)
    X = synthetic.points(300_000, 2).to(gpu, torch.float32)[:, None]
    density, random = density_of(acqf.model, slots_of(acqf.model)), Random(0, gpu)
    chains = Chains.start(*density.prior_region, 8, random)
    kernel = BatchedHMC(density.potential, chains, random, 5)
    with no_waiting():
        values = acqf(X)
        kernel.warm_up(3)
    assert values.isfinite().all()
    assert kernel.theta.isfinite().all()


def test_no_tensor_is_made_without_the_inputs_device(ensembles, monkeypatch):
    """Under a default device that holds no data, any such tensor would raise."""

    def on_the_cpu(build, *arguments, **options):  # as GPyTorch builds, before it moves a model
        with torch.device("cpu"):
            build(*arguments, **options)

    for kind in (SubsetGP, BowlMean, Kernel, ResidualKernel):
        monkeypatch.setattr(
            kind, "__init__", lambda *a, f=kind.__init__, **k: on_the_cpu(f, *a, **k)
        )
    X, loss, _ = synthetic.observations(10, 2)
    model, bounds, frame = FabolasModel(X, loss), synthetic.bounds(2), synthetic.frame(12, 2)
    with torch.device("meta"):
        fit_mcmc(model, warmup_steps=2, num_draws=4, seed=0)
        acqf = EntropySearchPerCost(model, ensembles[1], bounds, X_pending=X[:2], seed=0)
        values, gradients = values_and_gradients(acqf, X[:, None])
        tuner = Tuner(synthetic.space(2), seed=0)
        tuner.tell(tuner.ask(), 0.5, 1.0)
        tuner.add(frame)
        trials = [tuner.ask() for _ in range(4)]
        tuner.tell(trials[0], float("nan"), 1.0)
        tuner.tell(tuner.ask(), 0.2, 1.0)
        prediction = tuner.predict(tuner.best_config)
    assert values.isfinite().all()
    assert gradients.isfinite().all()
    assert prediction.lower < prediction.upper
