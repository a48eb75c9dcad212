"""Whatever a user does to a model, the sampler and the acquisition see the process that results."""

import copy
import pickle
from random import Random

import pytest
import torch
from botorch.models import SingleTaskGP
from botorch.models.transforms import Warp
from gpytorch.kernels import RBFKernel, RFFKernel, RQKernel, ScaleKernel
from gpytorch.mlls import ExactMarginalLogLikelihood
from gpytorch.priors import LogNormalPrior
from torch.testing import assert_close

from benchmarks.speed import synthetic
from benchmarks.speed.recount import recount
from fabolas_botorch import EntropySearchPerCost, FabolasModel, fit_mcmc
from fabolas_botorch.kernels import LossBasis, SubsetKernel
from fabolas_botorch.mcmc._autograd import AutogradDensity, PartlyAutogradDensity
from fabolas_botorch.mcmc._density import Density
from fabolas_botorch.mcmc._fit import density_of
from fabolas_botorch.models._ensemble import gaussian_of
from fabolas_botorch.models._members import slots_of
from fabolas_botorch.models._translate import closed_form_posterior, translate
from tests.edits import Fading, Indexing, Power, Unbatched, edited_model, kernel_in_x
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


OWN_KERNELS = {
    "stock": lambda: RBFKernel(ard_num_dims=2),
    "composed": lambda: ScaleKernel(RBFKernel(active_dims=[0])) + RQKernel(active_dims=[1]),
    "written": Fading,
    "unbatched": Unbatched,
    "indexing": Indexing,
    "fixed": lambda: RBFKernel().requires_grad_(False),
}


@pytest.mark.parametrize("kind", OWN_KERNELS)
def test_a_kernel_that_the_engine_does_not_know_needs_autograd_for_its_own_term_only(kind):
    model = FabolasModel.for_losses(X, LOSS, covar_module=OWN_KERNELS[kind]())
    sampled = {path: s for path, s in slots_of(model).items() if s.parameter.requires_grad}
    density = density_of(model, sampled)
    assert not isinstance(density, AutogradDensity)
    # With as many chains as points, a kernel that does not broadcast raises no error.
    theta = density.prior_region[0] + 0.3 * torch.randn(len(X), sum(density.sizes))
    energy, gradient = density.potential(theta)
    expected = torch.stack([energy_by_gpytorch(model, sampled, density, row) for row in theta[:3]])
    assert_close(energy[:3].diff(), expected.diff(), rtol=1e-5, atol=1e-5)
    plain = AutogradDensity(model, list(sampled), None).potential(theta[:3])
    assert_close((energy[:3], gradient[:3]), plain)
    for_nuts = Density.potential(density, theta[:1])
    assert_close(for_nuts, (energy[:1], gradient[:1]))


@pytest.mark.parametrize("members", [(), (3,)])
@pytest.mark.parametrize("kind", OWN_KERNELS)
def test_the_posterior_with_such_a_kernel_is_gpytorchs(kind, members):
    model = shaken(FabolasModel.for_losses(X, LOSS, covar_module=OWN_KERNELS[kind]()), *members)
    points = synthetic.points(3, 2, seed=1).requires_grad_()
    posterior, theirs = closed_form_posterior(model), gaussian_of(model.posterior(points))
    for parameter in model.parameters():  # The posterior is of the model as it was.
        parameter.data = parameter.data + 1
    at = posterior.at(points)
    ours = at.mean, at.variance, posterior.covariance(at, at)
    for own, plain in zip(
        ours, (theirs.mean, theirs.variance, theirs.covariance_matrix), strict=True
    ):
        assert_close(own, plain.view_as(own))
        slopes = (torch.autograd.grad(v.sum(), points, retain_graph=True) for v in (own, plain))
        assert_close(*slopes)


def test_each_run_of_a_batch_has_its_own_values_of_such_a_kernel():
    losses, runs = torch.stack([LOSS, LOSS.flip(0)]), torch.Size([2])
    batch = FabolasModel.for_losses(X.expand(2, -1, -1), losses, covar_module=Fading(runs))
    density = density_of(batch, slots_of(batch))
    assert isinstance(density, PartlyAutogradDensity)
    theta = density.prior_region[0] + 0.3 * torch.randn(3, 2, sum(density.sizes))
    alone = FabolasModel.for_losses(X, losses[1], covar_module=Fading())
    expected = AutogradDensity(alone, list(slots_of(alone)), None).potential(theta[:, 1])
    assert_close([part[:, 1] for part in density.potential(theta)], expected)
    fit_mcmc(batch, **BRIEFLY)
    theirs, at = gaussian_of(batch.posterior(X[:3])), closed_form_posterior(batch).at(X[:3])
    assert_close(at.variance, theirs.variance.transpose(0, 1))


def test_a_kernel_with_a_float32_constant_still_serves_the_acquisition(bounds):
    class Rotated(RBFKernel):
        def forward(self, x1, x2, **params):
            rotation = torch.tensor([[0.6, 0.8], [-0.8, 0.6]], dtype=torch.float32)
            return super().forward(x1 @ rotation, x2 @ rotation, **params)

    model = FabolasModel(X.float(), LOSS.float(), covar_module=Rotated())
    acqf = EntropySearchPerCost(model, None, bounds.float(), num_representers=4, num_samples=32)
    assert acqf(X[:2, None].float()).isfinite().all()


def test_the_engine_reads_a_kernel_in_eval_mode():
    class Dropping(RBFKernel):
        def forward(self, x1, x2, **params):
            return super().forward(x1, x2, **params) * (0.5 if self.training else 1.0)

    model = FabolasModel(X, LOSS, covar_module=Dropping())
    assert_close(closed_form_posterior(model).at(X).mean[0], model.posterior(X).mean[:, 0])


def test_a_kernel_that_draws_its_features_at_the_first_call_is_left_to_gpytorch():
    assert translate(FabolasModel(X, LOSS, covar_module=RFFKernel(8))) is None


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


def change_an_operator(model):
    product, short_range = model.covar_module.kernels
    model.covar_module = product * short_range


@pytest.mark.parametrize(
    "edit",
    [
        lambda model: model.train_inputs[0][0, :1].add_(0.1),
        lambda model: model.train_targets[:1].add_(1),
        lambda model: model.mean_module.usual_distance.add_(1),
        lambda model: kernel_in_x(model).active_dims.zero_(),
        lambda model: setattr(kernel_in_x(model), "nu", 1.5),
        lambda model: setattr(model.likelihood.noise_covar, "basis", LossBasis()),
        lambda model: setattr(model.covar_module.kernels[1].kernels[1], "basis", LossBasis()),
        change_an_operator,
        *(lambda model, i=i: list(model.parameters())[i].data.sub_(0.5) for i in range(7)),
    ],
)
def test_a_factorisation_is_used_again_only_until_any_edit(edit):
    model, at = shaken(FabolasModel.for_losses(X.clone(), LOSS), 2), synthetic.points(3, 2, seed=1)
    assert closed_form_posterior(model).inverse is closed_form_posterior(model).inverse
    edit(model)
    ours, theirs = closed_form_posterior(model).at(at), gaussian_of(model.posterior(at))
    assert_close((ours.mean, ours.variance), (theirs.mean, theirs.variance))


def test_a_factorisation_from_inference_mode_does_not_stop_a_gradient():
    model, at = shaken(FabolasModel(X, LOSS), 2), X[:2].clone().requires_grad_()
    with torch.inference_mode():
        closed_form_posterior(model)
    assert torch.autograd.grad(closed_form_posterior(model).at(at).mean.sum(), at)[0].any()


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
