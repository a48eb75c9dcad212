import numpy as np
import pytest
import torch
from botorch.acquisition.analytic import _log_ei_helper
from scipy.stats import norm
from torch.testing import assert_close

from benchmarks.speed import synthetic
from fabolas_botorch import FabolasCostModel, FabolasModel
from fabolas_botorch.acquisition._improvement import improvement_over, log_standard_improvement
from fabolas_botorch.mcmc._density import ClosedFormDensity
from fabolas_botorch.mcmc._fit import density_of
from fabolas_botorch.models._members import slots_of
from fabolas_botorch.models._translate import closed_form_posterior
from tests.members import named, shaken, theta_of
from tests.reference import DenseGP, cost_basis

X, LOSS, COST = synthetic.observations(15, 2)
AT = synthetic.points(6, 2, seed=1)


def dense(model, theta, **options):
    return DenseGP(named(model, theta), **options)


@pytest.mark.parametrize("residual", [False, True])
def test_both_forms_of_the_posterior_match_a_dense_gp(residual):
    model = shaken(FabolasModel(X, LOSS, residual=residual), 3)
    posterior, latent = model.posterior(AT), closed_form_posterior(model)
    joint = latent.at(AT)
    noisy = model.posterior(AT, observation_noise=True)
    for h, theta in enumerate(theta_of(model)):
        gp = dense(model, theta)
        mean, covariance = map(
            torch.tensor, gp.posterior(X.numpy(), LOSS[:, 0].numpy(), AT.numpy())
        )
        assert_close(posterior.mean[h, :, 0], mean)
        assert_close(posterior.distribution.covariance_matrix[h], covariance)
        assert_close((joint.mean[h], latent.covariance(joint, joint)[h]), (mean, covariance))
        noise = LOSS.var() * torch.tensor(gp.noise(AT.numpy()))
        assert_close(
            ((noisy.variance - posterior.variance)[h, :, 0], joint.noise[h]), (noise, noise)
        )


@pytest.mark.parametrize("residual", [False, True])
def test_the_likelihood_matches_scipy(residual):
    model = shaken(FabolasModel(X, LOSS, residual=residual), 3)
    density = density_of(model, slots_of(model))
    expected = [
        dense(model, t).log_likelihood(X.numpy(), model.train_targets.numpy())
        for t in theta_of(model)
    ]
    assert density.log_prior_and_likelihood(theta_of(model))[1].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"residual": True},
        {"train_Yvar": torch.full_like(LOSS, 1e-4)},
        {"basis": lambda s: (1, s, s**2, s.log())},
        None,
    ],
)
def test_the_gradient_in_closed_form_matches_finite_differences(options):
    model = shaken(
        FabolasModel.for_losses(X, LOSS) if options is None else FabolasModel(X, LOSS, **options)
    )
    density, theta = density_of(model, slots_of(model)), theta_of(model)
    assert isinstance(density, ClosedFormDensity)
    steps = 1e-5 * torch.eye(theta.shape[1]).double()
    up, down = (density.potential(theta + sign * steps)[0] for sign in (1, -1))
    gradient = density.potential(theta)[1][0]
    assert_close(gradient, (up - down) / 2e-5, atol=1e-4, rtol=1e-4)


def test_the_improvement_over_an_uncertain_reference():
    model, full = shaken(FabolasModel(X, LOSS, residual=True), 1), AT[:2].clone()
    full[:, -1] = 1
    mean, K = dense(model, theta_of(model)[0]).posterior(
        X.numpy(), LOSS[:, 0].numpy(), full.numpy()
    )
    w = np.array([1, -1])
    expected = norm(w @ mean, np.sqrt(w @ K @ w)).expect(lambda gap: gap, lb=0)
    found = improvement_over(full[1:], closed_form_posterior(model), maximize=True)(full[:1])
    assert found.exp().item() == pytest.approx(expected, rel=1e-4)


def test_pending_points_keep_the_mean_and_shrink_the_variance_as_observations_would():
    model = shaken(FabolasModel(X, LOSS), 2)
    posterior = closed_form_posterior(model)
    before, after = posterior.marginals(AT), posterior.given_pending(AT[:2]).marginals(AT)
    observed = model.condition_on_observations(AT[:2], LOSS[:2]).posterior(AT)
    assert_close((after.mean, after.variance), (before.mean, observed.variance[..., 0]))


def test_the_cost_is_the_mean_of_a_log_normal_in_seconds():
    model = shaken(FabolasCostModel(X, COST), 3)
    seconds = 0
    for theta in theta_of(model):
        gp = dense(model, theta, basis=cost_basis)
        mean, covariance = gp.posterior(X.numpy(), COST[:, 0].log().numpy(), AT.numpy())
        seconds += torch.tensor(np.exp(mean + covariance.diagonal() / 2)) / 3
    assert_close(model.expected_cost(AT.view(2, 3, 3)), seconds.view(2, 3))
    assert_close(model.posterior(AT[:, None]).mean, seconds.view(6, 1, 1))
    assert (model.posterior(AT).rsample(torch.Size([8])) > 0).all()


def test_the_log_of_the_improvement_is_botorchs_even_far_in_the_tail():
    t = torch.logspace(-3, 9, 49, dtype=torch.float64)
    u = torch.cat([-t, t, t.new_zeros(1)])
    assert_close(log_standard_improvement(u), _log_ei_helper(u), rtol=1e-10, atol=1e-12)
