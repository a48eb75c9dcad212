"""Each run of a batch gets what it would get alone."""

import copy
import math
import pickle

import pytest
import torch
from botorch.acquisition import LogExpectedImprovement, qLogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize
from botorch.optim import optimize_acqf
from botorch.sampling import SobolQMCNormalSampler
from gpytorch.kernels import RBFKernel
from gpytorch.mlls import ExactMarginalLogLikelihood
from torch.testing import assert_close

from benchmarks.speed import synthetic
from fabolas_botorch import (
    EntropySearchPerCost,
    FabolasCostModel,
    FabolasModel,
    fit_mcmc,
    optimize_batched_acqf,
    recommend,
)
from fabolas_botorch.mcmc._fit import density_of
from fabolas_botorch.models._loss import standardised
from fabolas_botorch.models._members import assign, count_members, slots_of
from fabolas_botorch.models._warp import LossWarp

B, BOUNDS = 3, synthetic.bounds(2)
BRIEFLY = {"num_samples": 4, "num_chains": 4, "warmup_steps": 4, "num_draws": 0, "seed": 0}
X, LOSS, COST = map(
    torch.stack, zip(*(synthetic.observations(12, 2, s) for s in range(B)), strict=True)
)
LOSS[1] = 1000 * LOSS[1] - 5000  # The runs differ in scale and sign.
X[2, 0], X[2, 1], LOSS[2, 1] = X.new_tensor([0.3, 0.3, 0.1]), X.new_tensor([0.3, 0.3, 1.0]), 9.0
NEW = (
    torch.stack([synthetic.points(10, 2, seed=9 + s) for s in range(B)])
    .view(B, 5, 2, 3)
    .movedim(1, 0)
)
KINDS = {
    "plain": lambda X, loss, cost: FabolasModel(X, loss, residual=True),
    "for losses": lambda X, loss, cost: FabolasModel.for_losses(X, loss),
    "paper": lambda X, loss, cost: FabolasModel(
        X, loss, None, standardised(LossWarp(), X.shape[:-2])
    ),
    "known noise": lambda X, loss, cost: FabolasModel(X, loss, (loss / 100) ** 2),
    "normalised": lambda X, loss, cost: FabolasModel(
        X, loss, input_transform=Normalize(3, batch_shape=X.shape[:-2])
    ),
    "own kernel": lambda X, loss, cost: FabolasModel.for_losses(
        X, loss, covar_module=RBFKernel(batch_shape=X.shape[:-2])
    ),
    "cost": lambda X, loss, cost: FabolasCostModel(X, cost),
    "stock": lambda X, loss, cost: SingleTaskGP(X, loss),
}


def alone(kind, batch, run):
    """Return the model of one run, with the parameters that the batch has for it."""
    model, members = KINDS[kind](X[run], LOSS[run], COST[run]), count_members(batch)
    if members:
        fit_mcmc(model, **BRIEFLY | {"warmup_steps": 0})
    theirs = (
        s.values().view(max(members, 1), B, -1)[:, run].squeeze(0) for s in slots_of(batch).values()
    )
    assign(model, dict(zip(slots_of(model).values(), theirs, strict=True)))
    return model.eval()


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def sampled(kind):
    fit_mcmc(model := KINDS[kind](X, LOSS, COST), **BRIEFLY)
    return model, [alone(kind, model, run) for run in range(B)]


def test_the_posterior_of_each_run_is_that_of_its_model_alone(sampled):
    batch, singles = sampled
    together = pickle.loads(pickle.dumps(batch)).posterior(NEW, observation_noise=True)
    for run, model in enumerate(singles):
        own = model.posterior(NEW[:, run], observation_noise=True)
        assert_close(together.mean[:, run], own.mean)
        assert_close(together.variance[:, run], own.variance)
    assert SobolQMCNormalSampler(torch.Size([7]))(together).shape == (7, *together.mean.shape)


def test_the_density_of_each_run_is_its_own(sampled):
    batch, singles = sampled
    density = density_of(batch, slots_of(batch))
    theta = density.prior_region[0] + 0.2 * torch.randn(2, *density.prior_region[0].shape).double()
    energy, gradient = density.potential(theta)
    for run, model in enumerate(singles):
        own = density_of(model, slots_of(model)).potential(theta[:, run])
        assert_close((energy[:, run], gradient[:, run]), own)


def test_conditioning_and_saving_keep_the_runs_apart(kind, sampled):
    (batch, singles), Y = sampled, (COST if kind == "cost" else LOSS)[:, :2]
    options = [
        {"noise": torch.full_like(y, 0.01)} if kind == "known noise" else {} for y in (Y, Y[0])
    ]
    loaded = KINDS[kind](X, LOSS, COST)
    fit_mcmc(loaded, **BRIEFLY | {"num_samples": 2, "seed": 1})
    loaded.load_state_dict(batch.state_dict())
    after = loaded.condition_on_observations(NEW[0], Y, **options[0]).posterior(NEW)
    own = singles[1].condition_on_observations(NEW[0, 1], Y[1], **options[1])
    assert_close(after.mean[:, 1], own.posterior(NEW[:, 1]).mean)


def test_the_acquisition_and_the_recommendation_are_each_runs_own(kind, sampled):
    (batch, singles), points = sampled, NEW[..., :1, :]
    if kind == "cost":
        return assert_close(batch.expected_cost(NEW)[:, 2], singles[2].expected_cost(NEW[:, 2]))
    options = {"overhead": "auto", "num_samples": 64, "seed": 0}
    costs = FabolasCostModel(X, COST)
    acqf = EntropySearchPerCost(
        batch, costs, BOUNDS, num_representers=9, X_pending=NEW[0], **options
    )
    assert acqf.representers.shape == (B, 9, 2)
    for run, model in enumerate(singles):
        given = {"representers": acqf.representers[run], "X_pending": NEW[0, run]}
        own = EntropySearchPerCost(
            model, FabolasCostModel(X[run], COST[run]), BOUNDS, **given, **options
        )
        assert_close(acqf(points)[:, run], own(points[:, run]), rtol=1e-3, atol=1e-7)
        assert_close([part[run] for part in recommend(batch)], list(recommend(model)))


@pytest.mark.parametrize("kind", ["for losses", "cost"])
def test_a_point_estimate_is_each_runs_own(kind):
    models = KINDS[kind](X, LOSS, COST), KINDS[kind](X[0], LOSS[0], COST[0])
    for model in models:
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    assert_close(
        models[0].posterior(NEW).mean[:, 0], models[1].posterior(NEW[:, 0]).mean, rtol=0.02, atol=0
    )


def test_each_run_samples_its_own_posterior_and_continues_its_own_chains():
    batch, one = FabolasModel(X, LOSS), FabolasModel(X[1], LOSS[1])
    together, own = (fit_mcmc(m, warmup_steps=30, num_draws=15, seed=0) for m in (batch, one))
    for name, samples in own.samples.items():
        assert together.r_hat[name].shape == (B, samples.shape[-1])
        gap = together.samples[name][:, :, 1].mean((0, 1)) - samples.mean((0, 1))
        assert (gap.abs() < 0.6 * samples.std((0, 1))).all()
    warm = fit_mcmc(
        FabolasModel(X, LOSS), warm_start=batch, warmup_steps=0, num_draws=1, leapfrog_steps=1
    )
    moved = warm.samples["mean_weights"][:, 0] - together.samples["mean_weights"][:, -1]
    assert moved.abs().mean() < together.samples["mean_weights"].std((0, 1)).mean()


def test_a_run_that_cannot_be_factorised_does_not_spoil_the_others():
    fit_mcmc(healthy := FabolasModel(X, LOSS), **BRIEFLY)
    broken = copy.deepcopy(healthy)
    broken.covar_module.kernels[1].log_diagonal.data[:, 0] = math.nan
    options = {"representers": NEW[0, 0, :, :2], "num_samples": 64, "seed": 0}
    good, bad = (
        EntropySearchPerCost(m, None, BOUNDS, **options)(NEW[..., :1, :]) for m in (healthy, broken)
    )
    assert bad[:, 0].isnan().all()
    assert_close(bad[:, 1:], good[:, 1:])
    assert_close(recommend(broken)[0][1:], recommend(healthy)[0][1:])
    candidates, values = optimize_batched_acqf(
        EntropySearchPerCost(broken, None, BOUNDS, num_samples=32), BOUNDS, raw_samples=8, steps=2
    )
    assert candidates.isfinite().all()
    assert values.isnan().tolist() == [True, False, False]
    healthy.train_targets[0, 0] = math.nan
    report = fit_mcmc(healthy, **BRIEFLY | {"num_draws": 4})
    assert (report.samples["mean_weights"][:, :, 1:].std((0, 1)) > 0).all()


def test_the_optimiser_finds_each_runs_maximum_as_scipy_does():
    batch = SingleTaskGP(X, LOSS).eval()
    candidates, values = optimize_batched_acqf(LogExpectedImprovement(batch, LOSS.amax(-2)), BOUNDS)
    assert candidates.shape == (B, 1, 3)
    for run in range(B):
        own = LogExpectedImprovement(SingleTaskGP(X[run], LOSS[run]).eval(), LOSS[run].max())
        assert_close(own(candidates[run]).squeeze(), values[run], rtol=1e-3, atol=1e-3)
        assert values[run] > optimize_acqf(own, BOUNDS, 1, 4, 128)[1] - 0.01
    fit_mcmc(batch, **BRIEFLY)
    acqf = qLogExpectedImprovement(batch, LOSS.amax((-2, -1)).unsqueeze(-1))
    assert optimize_batched_acqf(acqf, BOUNDS, q=2, raw_samples=8, steps=1)[0].shape == (B, 2, 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: FabolasModel.for_losses(X, LOSS[:2]), ValueError, "train_loss must be"),
        (
            lambda m: fit_mcmc(FabolasModel(X[:2], LOSS[:2]), warm_start=m),
            ValueError,
            "batch shape",
        ),
        (lambda m: fit_mcmc(FabolasModel(X, LOSS, covar_module=RBFKernel())), ValueError, "share"),
        (lambda m: fit_mcmc(m, num_chains=10**9), MemoryError, "GiB"),
        (lambda m: EntropySearchPerCost(m, None, BOUNDS, num_samples=10**10), MemoryError, "GiB"),
        (
            lambda m: EntropySearchPerCost(m, FabolasCostModel(X[:2], COST[:2]), BOUNDS),
            ValueError,
            "cost_model is a batch",
        ),
        (lambda m: EntropySearchPerCost(m, None, BOUNDS)(NEW[:, :2, :1]), ValueError, "batch of"),
    ],
)
def test_mismatches_and_requests_that_are_too_large_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(FabolasModel(X, LOSS))
