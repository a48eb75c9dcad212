"""The device against double precision on the CPU. Without a GPU, the device is a pretend one."""

import copy

import pytest
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models.transforms import Normalize
from botorch.optim import optimize_acqf
from ConfigSpace import ConfigurationSpace, EqualsCondition, Float
from gpytorch.mlls import ExactMarginalLogLikelihood
from linear_operator import to_linear_operator

from benchmarks.speed import synthetic
from fabolas_botorch import EntropySearchPerCost, FabolasModel, Tuner, fit_mcmc, minimize, recommend
from fabolas_botorch._groups import marked
from fabolas_botorch._random import Random
from fabolas_botorch.mcmc._fit import density_of
from fabolas_botorch.mcmc._hmc import BatchedHMC, Chains
from fabolas_botorch.models._members import slots_of
from tests.pretend_gpu import pretend_gpu
from tests.tuning.toys import REPEATABLE, advance, distance, run, training

BRIEFLY = {"num_samples": 2, "num_chains": 2, "warmup_steps": 2, "num_draws": 0}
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
def test_acquisition_and_its_gradient_agree_with_the_cpu(ensembles, gpu, dtype, tolerance):
    X = synthetic.points(200, 2, seed=6)[:, None]
    expected = values_and_gradients(acquisition(ensembles, "cpu", torch.float64), X)
    acqf, X = acquisition(ensembles, gpu, dtype), X.to(gpu, dtype)
    # Without a gradient, CUDA takes the fused path.
    found = (*values_and_gradients(acqf, X), acqf(X))
    for actual, wanted in zip(found, (*expected, expected[0]), strict=True):
        assert (actual.device, actual.dtype) == (gpu, dtype)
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


def test_a_seed_repeats_nuts_and_leaves_the_global_generator_alone(gpu):
    X, loss, _ = (part.to(gpu) for part in synthetic.observations(6, 1))
    torch.manual_seed(0)
    expected = torch.rand(3, device=gpu)
    torch.manual_seed(0)
    options = {"num_samples": 2, "warmup_steps": 2, "num_draws": 4, "seed": 1}
    first = fit_mcmc(FabolasModel(X, loss), "nuts", **options)
    assert torch.equal(torch.rand(3, device=gpu), expected)
    second = fit_mcmc(FabolasModel(X, loss), "nuts", **options)
    torch.testing.assert_close(first.samples, second.samples)


def test_a_whole_run_finds_the_optimum_and_repeats(gpu):
    space = ConfigurationSpace(
        {"x0": (0.0, 1.0), "x1": (0.0, 1.0), "kind": list("abc"), "n": (1, 9)}
    )
    space.add(EqualsCondition(space["n"], space["kind"], "a"))

    def objective(config, fraction):
        if config["x0"] > 0.85:
            return float("nan"), 1.0
        return synthetic.objective({k: config[k] for k in ("x0", "x1")}, fraction)

    def stop_at_8(tuner, trial):
        if trial.id == 8:
            tuner.stop()

    options = {"max_trials": 24, "seed": 0, "overhead": 0.1, "device": gpu, "progress": False}
    first = minimize(objective, space, **options)
    second = minimize(objective, space, **options, callbacks=[stop_at_8])
    assert objective(first.best_config, 1.0)[0] < 0.13
    assert first.trials[:9].equals(second.trials)
    assert first.model.train_targets.device == gpu


def test_a_run_with_all_that_a_user_can_know_gives_all_its_answers(gpu):
    space = {"x0": Float("x0", (0.0, 1.0), default=0.4), "x1": (0.0, 1.0)}
    frame, options = synthetic.frame(24, 2), {"initial": [{"x1": 0.2}], "limits": {"cost": 500}}
    earlier = [frame[:12], frame[12:]]
    result = run(synthetic.objective, space, max_trials=7, earlier=earlier, device=gpu, **options)
    assert "earlier run" in repr(result)
    assert len(result.trade_off("cost")) > 0
    assert result.model.train_targets.device == gpu


def test_a_moved_model_can_be_fitted_again_with_its_transform_and_a_users_basis(gpu):
    X, loss, _ = synthetic.observations(10, 2)
    model = FabolasModel(X, loss, input_transform=Normalize(3)).eval().to(gpu)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    fit_mcmc(model, **BRIEFLY)
    assert model.posterior(X.to(gpu)).mean.device == gpu
    powers = torch.arange(3, device=gpu)
    model = FabolasModel(X.to(gpu), loss.to(gpu), basis=lambda s: s[..., None] ** powers)
    fit_mcmc(model, **BRIEFLY)
    assert recommend(model)[0].device == gpu


def test_a_run_with_epochs_gives_all_its_answers(gpu):
    result = run(training, max_trials=18, max_epochs=8, device=gpu)
    assert result.model.train_targets.device == gpu
    assert f"{result.best_epochs} of 8" in repr(result)
    assert 5 <= result.best_epochs <= 7  # The curve is lowest at 6.
    true_regret = distance(result.best_config) ** 2
    assert true_regret < 0.02
    # The losses on the full data span 1, and a regret that is not known yet is infinite.
    assert true_regret <= result.regret < 0.5
    # The bowl is as steep in x as in y.
    assert result.importances().to_dict() == pytest.approx({"x": 0.5, "y": 0.5}, abs=0.3)


def test_the_pretend_gpu_refuses_what_cuda_refuses_and_counts_waits():
    with pretend_gpu() as device:
        there = torch.ones(3, device="cuda")
        with pytest.raises(RuntimeError, match="both"):
            there + torch.ones(3)
        with pytest.raises(TypeError, match="NumPy"):
            there.exp().numpy()
        assert device.waits == 0
        assert (float(there.sum()), len(there[there > 0])) == (3, 3)
        assert device.waits == 2


def test_the_pretend_gpu_counts_the_calls_on_the_device_and_says_where_it_waits():
    with pretend_gpu() as device:
        there = torch.ones(3, device="cuda").exp()
        assert (len(there), there.shape, torch.ones(3).exp().ndim) == (3, (3,), 1)
        assert device.calls == 2
        marked(there > 0)
        assert [line.split(":")[0] for line in device.waits_at] == ["_groups"]
        assert (there[:, None] * to_linear_operator(there.diag())).to_dense().is_cuda


def test_the_inner_loops_never_wait_for_the_device(ensembles):
    with pretend_gpu() as device:
        acqf = acquisition(ensembles, "cuda", torch.float32)
        X = synthetic.points(2000, 2).to("cuda", torch.float32)[:, None]
        density, random = density_of(acqf.model, slots_of(acqf.model)), Random(0, X.device)
        chains = Chains.start(*density.prior_region, 8, random)
        kernel, before = BatchedHMC(density.potential, chains, random, 5), device.waits
        values = acqf(X)
        kernel.warm_up(3)
        assert device.waits == before
        assert values.isfinite().all()
        assert kernel.theta.isfinite().all()


def test_a_step_at_50_trials_waits_for_the_device_fewer_than_40_times():
    with pretend_gpu() as device:
        tuner = Tuner(synthetic.space(2), device="cuda", **REPEATABLE)
        tuner.add(synthetic.frame(50, 2))
        advance(tuner, 1, synthetic.objective)
        before = device.waits
        advance(tuner, 8, synthetic.objective)
        assert 0 < (device.waits - before) / 8 < 40
