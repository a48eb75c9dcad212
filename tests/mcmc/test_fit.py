import math

import pyro.poutine
import pytest
import torch
from torch.testing import assert_close

from benchmarks.speed import synthetic
from fabolas_botorch import FabolasModel, fit_mcmc
from fabolas_botorch._random import Random
from fabolas_botorch.mcmc._fit import density_of
from fabolas_botorch.mcmc._hmc import BatchedHMC, Chains
from fabolas_botorch.models._members import slots_of
from tests.members import theta_of

X, LOSS, _ = synthetic.observations(20, 2)


def flat(report):
    return torch.cat(list(report.samples.values()), -1).flatten(0, 1)


def test_the_direct_potential_is_that_of_the_pyro_model():
    model = FabolasModel(X, LOSS, residual=True)
    density, theta = density_of(model, slots_of(model)), theta_of(model)[0]
    theta = (theta + 0.3 * torch.randn(3, len(theta))).requires_grad_()
    traces = (pyro.poutine.trace(pyro.condition(density.pyro_model, {"theta": t})) for t in theta)
    expected = -torch.stack([trace.get_trace().log_prob_sum() for trace in traces])
    energy, gradient = density.potential(theta.detach())
    assert_close(energy, expected)
    assert_close(gradient, torch.autograd.grad(expected.sum(), theta)[0])


def test_batched_chains_agree_with_nuts():
    hmc = fit_mcmc(FabolasModel(X, LOSS), num_draws=100, seed=0)
    nuts = fit_mcmc(FabolasModel(X, LOSS), "nuts", warmup_steps=100, num_draws=200, seed=0)
    ours, theirs = flat(hmc), flat(nuts)
    assert ((ours.mean(0) - theirs.mean(0)).abs() < 0.35 * theirs.std(0)).all()
    assert ((ours.std(0) / theirs.std(0)).log().abs() < 0.3).all()
    assert hmc.max_r_hat < 1.1
    assert hmc.min_effective_sample_size > 100
    assert hmc.divergences < 16


def test_a_proposal_that_cannot_be_factorised_is_rejected_and_counted():
    model, random = FabolasModel(X, LOSS), Random(0, X.device)
    density = density_of(model, slots_of(model))
    chains = Chains.start(*density.prior_region, 4, random)
    chains.adaptation.settled_step = X.new_tensor([1e4, 1e4, 1e-3, 1e-3])
    kernel = BatchedHMC(density.potential, chains, random, leapfrogs=3)
    kernel.setup(0)
    theta = kernel.sample(kernel.initial_params)["theta"]
    assert (theta != chains.theta).any(1).tolist() == [False, False, True, True]
    assert kernel.divergences.tolist() == [1, 1, 0, 0]


def test_a_warm_start_is_near_the_posterior_at_once():
    earlier = FabolasModel(X[:-1], LOSS[:-1])
    long = flat(fit_mcmc(earlier, seed=0))
    short = {"warmup_steps": 0, "num_draws": 4, "seed": 0}
    warm = flat(fit_mcmc(FabolasModel(X, LOSS), warm_start=earlier, **short))
    cold = flat(fit_mcmc(FabolasModel(X, LOSS), **short))
    assert (warm.mean(0) - long.mean(0)).norm() < (cold.mean(0) - long.mean(0)).norm()


@pytest.mark.parametrize("method", ["hmc", "nuts"])
def test_a_seed_repeats_the_fit_and_leaves_global_state_alone(method):
    models, state = [FabolasModel(X, LOSS) for _ in range(2)], torch.get_rng_state()
    for model in models:
        fit_mcmc(model, method, warmup_steps=3, num_draws=4, num_samples=4, seed=1)
    assert theta_of(models[0]).equal(theta_of(models[1]))
    assert torch.get_rng_state().equal(state)
    assert models[0].posterior(X[:5]).mean.shape == (4, 5, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "gibbs"}, "method"),
        ({"num_samples": 0}, "num_samples"),
        ({"warm_start": FabolasModel(X[:, 1:], LOSS)}, "warm_start"),
        ({"model": FabolasModel(X, LOSS.expand(-1, 2))}, "one output"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        fit_mcmc(**{"model": FabolasModel(X, LOSS)} | options)


def test_the_steps_of_a_loop_keep_the_members_in_the_posterior():
    def members(model):
        return model._last_fit.chains.theta

    last, seen = FabolasModel(X[:5], LOSS[:5]), []
    fit_mcmc(last, warmup_steps=20, num_draws=1, seed=0)
    for step, count in enumerate([*range(6, 21), *[20] * 30]):
        report = fit_mcmc(
            model := FabolasModel(X[:count], LOSS[:count]), warm_start=last, seed=step
        )
        seen.append(members(last := model))
    ours, long = torch.cat(seen[15:]), flat(fit_mcmc(FabolasModel(X, LOSS), seed=0))
    assert ((ours.mean(0) - long.mean(0)).abs() < 0.6 * long.std(0)).all()
    assert last.posterior(X[:1]).mean.shape == (6, 1, 1)
    assert math.isnan(report.max_r_hat)


@pytest.mark.parametrize(
    ("options", "chains", "draws", "members"),
    [
        ({}, 6, 0, 6),
        ({"num_chains": 2}, 2, 3, 6),
        ({"num_samples": 2}, 2, 0, 2),
        ({"num_chains": 8}, 8, 0, 6),
        ({"num_draws": 5}, 4, 5, 16),
        ({"warmup_steps": 1}, 4, 4, 16),
    ],
)
def test_a_warm_start_honours_each_count(options, chains, draws, members):
    last, model = FabolasModel(X, LOSS), FabolasModel(X, LOSS)
    fit_mcmc(last, num_chains=4, warmup_steps=3, num_draws=4)
    report = fit_mcmc(model, warm_start=last, **options)
    assert report.samples["log_lengthscale"].shape[:2] == (chains, draws)
    assert len(model.posterior(X[:1]).mean) == members
