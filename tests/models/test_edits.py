"""Whatever a user does to a model, the sampler and the acquisition see the process that results."""

import copy
import pickle
from random import Random

import pytest
import torch
from botorch.models import SingleTaskGP
from botorch.models.transforms import Warp
from gpytorch.kernels import RBFKernel
from gpytorch.mlls import ExactMarginalLogLikelihood
from gpytorch.priors import LogNormalPrior
from torch.testing import assert_close

from benchmarks import synthetic
from benchmarks.recount import recount
from fabolas_botorch import EntropySearchPerCost, FabolasModel, fit_mcmc
from fabolas_botorch.kernels import SubsetKernel
from fabolas_botorch.mcmc._fit import density_of
from fabolas_botorch.models._members import slots_of
from fabolas_botorch.models._translate import translate
from tests.edits import Power, edited_model, kernel_in_x
from tests.members import shaken

X, LOSS, _ = synthetic.observations(14, 2)
BRIEFLY = {"num_samples": 2, "num_chains": 2, "warmup_steps": 3, "num_draws": 0, "seed": 0}
SEEDS = range(24)


def energy_by_gpytorch(model, paths, density, theta):
    """−log of the marginal likelihood and the priors, as a density of θ."""
    model = copy.deepcopy(model).train()
    theta = theta.clone().requires_grad_()
    energy = 0.0
    blocks = zip(paths, density.raw_values(theta), theta.split(density.sizes), strict=True)
    for path, raw, block in blocks:
        parameter = model.get_parameter(path)
        parameter.data = raw.detach().view_as(parameter)
        subjects = (closure(module) for _, module, _, closure, _ in model.named_priors())
        slopes = (
            torch.autograd.grad(subject.sum(), parameter, allow_unused=True)[0]
            for subject in subjects
            if subject.requires_grad
        )
        slope = next((slope for slope in slopes if slope is not None), None)
        if slope is None:  # the documented weak prior
            energy -= torch.distributions.Normal(0.0, 3.0).log_prob(block).sum()
        else:  # the change of variables
            (by_theta,) = torch.autograd.grad(raw @ slope.flatten(), theta, retain_graph=True)
            energy -= by_theta[by_theta != 0].abs().log().sum()
    mll = ExactMarginalLogLikelihood(model.likelihood, model)
    per_point = mll(model(X), model.train_targets, model.transform_inputs(X))
    return (energy - len(X) * per_point).detach()


@pytest.mark.parametrize("seed", SEEDS)
def test_the_potential_is_gpytorchs_marginal_likelihood_plus_the_priors(seed):
    model = edited_model(X, LOSS, Random(seed))
    sampled = {path: s for path, s in slots_of(model).items() if s.parameter.requires_grad}
    density = density_of(model, sampled)
    centre, spread = density.prior_region
    theta = centre + 0.5 * spread * torch.randn(4, len(centre))
    expected = torch.stack([energy_by_gpytorch(model, sampled, density, row) for row in theta])
    energy, gradient = density.potential(theta)
    assert_close(energy.diff(), expected.diff(), rtol=1e-5, atol=1e-5)
    step = 1e-5 * torch.randn_like(theta)
    rise = density.potential(theta + step)[0] - density.potential(theta - step)[0]
    assert_close(2 * (gradient * step).sum(-1), rise, rtol=1e-3, atol=1e-8)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_gain_is_that_of_brute_force_through_the_posterior(seed, bounds):
    random = Random(seed)
    model = edited_model(X, LOSS, random)
    fixed = {name: p.clone() for name, p in model.named_parameters() if not p.requires_grad}
    if seed % 3:
        fit_mcmc(model, **BRIEFLY)
    assert all(model.get_parameter(name).equal(value) for name, value in fixed.items())
    model.posterior(X)
    kernel_in_x(model).raw_lengthscale.data -= random.random()  # behind any cache's back
    acqf = EntropySearchPerCost(model, None, bounds, 0, False, num_representers=8, num_samples=4096)
    near = torch.cat([acqf.representers[:4], torch.full((4, 1), 0.5)], dim=-1)
    candidates = torch.cat([synthetic.points(4, 2, seed), near])
    expected = recount(model, acqf.representers, candidates, 8192, 24, maximize=False)
    error = acqf.information_gain(candidates[:, None]) - expected
    assert error.abs().max() < 0.05 * expected.max()


def test_a_prior_that_pins_a_lengthscale_pins_its_samples():
    model = FabolasModel(X, LOSS)
    pin = LogNormalPrior(torch.tensor(0.05).log(), 0.01)
    kernel_in_x(model).register_prior("lengthscale_prior", pin, "lengthscale")
    fit_mcmc(model, warmup_steps=20, num_draws=4, seed=0)
    assert (kernel_in_x(model).lengthscale / 0.05 - 1).abs().max() < 0.05


def test_a_stock_gp_with_our_kernel_becomes_an_ensemble_of_its_samples():
    def make():
        kernel = RBFKernel(active_dims=[0, 1]) * SubsetKernel(active_dims=[2])
        return SingleTaskGP(X, LOSS, covar_module=kernel)

    model, last = make(), make()
    fit_mcmc(model, **BRIEFLY)
    for name, parameter in last.named_parameters():
        parameter.data = model.get_parameter(name)[-1].view_as(parameter)
    at = synthetic.points(5, 2, seed=1)
    members = pickle.loads(pickle.dumps(model)).posterior(at).mean
    assert_close(members[-1], last.posterior(at).mean)
    assert not members[0].allclose(members[1])


def test_a_learnable_basis_and_a_warp_are_sampled():
    model = FabolasModel(X, LOSS, input_transform=Warp(3, indices=[0, 1]), basis=Power())
    report = fit_mcmc(model, num_samples=4, num_chains=4, warmup_steps=4, num_draws=4, seed=0)
    for part in ("log_exponent", "concentration0"):
        (samples,) = (values for name, values in report.samples.items() if part in name)
        assert (samples.std(1) > 0).any()


def test_a_stock_gp_keeps_its_class():
    fit_mcmc(model := SingleTaskGP(X, LOSS), **BRIEFLY)
    assert type(model) is SingleTaskGP


def test_a_subclass_keeps_the_closed_form_until_it_overrides_a_method():
    class Named(FabolasModel):
        def describe(self):
            return "mine"

    class Shifted(FabolasModel):
        def forward(self, x):
            return super().forward(x) + 1

    assert translate(Named(X, LOSS)) is not None
    assert translate(Shifted(X, LOSS)) is None


@pytest.mark.parametrize("members", [(), (3,)])
@pytest.mark.parametrize("edited", ["noise", "targets"])
def test_the_posterior_follows_an_edit_in_place_of_the_data(members, edited):
    def build():
        torch.manual_seed(0)
        return shaken(FabolasModel(X, LOSS, torch.full_like(LOSS, 1e-4)), *members)

    used, fresh = build(), build()
    before = used.posterior(X).mean
    for model in (used, fresh):
        (model.likelihood.noise_covar.noise if edited == "noise" else model.train_targets).mul_(50)
    assert_close(used.posterior(X).mean, fresh.posterior(X).mean)
    assert not used.posterior(X).mean.allclose(before)
