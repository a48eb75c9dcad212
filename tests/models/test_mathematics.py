import numpy as np
import pytest
import torch
from torch.testing import assert_close

from benchmarks import synthetic
from fabolas_botorch import FabolasCostModel, FabolasModel
from tests.reference import DenseGP, cost_basis

X, LOSS, COST = synthetic.observations(15, 2)
AT = synthetic.points(6, 2, seed=1)


def shaken(model, *members):
    model._set_samples(model._theta() + 0.5 * torch.randn(*members, len(model._theta())))
    return model.eval()


def dense(model, theta, **options):
    return DenseGP(model._architecture.split(theta), **options)


@pytest.mark.parametrize("residual", [False, True])
def test_both_forms_of_the_posterior_match_a_dense_gp(residual):
    model = shaken(FabolasModel(X, LOSS, residual=residual), 3)
    posterior, joint = model.posterior(AT), model._process().joint(AT)
    noisy = model.posterior(AT, observation_noise=True)
    for h, theta in enumerate(model._theta()):
        gp = dense(model, theta)
        mean, covariance = map(
            torch.tensor, gp.posterior(X.numpy(), LOSS[:, 0].numpy(), AT.numpy())
        )
        assert_close(posterior.mean[h, :, 0], mean)
        assert_close(posterior.distribution.covariance_matrix[h], covariance)
        assert_close((joint.mean[h], joint.covariance[h]), (mean, covariance))
        noise = LOSS.var() * torch.tensor(gp.noise(AT.numpy()))
        assert_close(
            ((noisy.variance - posterior.variance)[h, :, 0], joint.noise[h]), (noise, noise)
        )


@pytest.mark.parametrize("residual", [False, True])
def test_the_likelihood_matches_scipy(residual):
    model = shaken(FabolasModel(X, LOSS, residual=residual), 3)
    evidence = model._evidence()
    expected = [
        dense(model, t).log_likelihood(X.numpy(), evidence.y.numpy()) for t in model._theta()
    ]
    assert evidence.factorise(model._theta()).log_likelihood.tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"residual": True},
        {"train_Yvar": torch.full_like(LOSS, 1e-4)},
        {"basis": lambda s: (1, s, s**2, s.log())},
    ],
)
def test_the_gradient_in_closed_form_matches_finite_differences(options):
    model = shaken(FabolasModel(X, LOSS, **options))
    evidence, theta = model._evidence(), model._theta()
    steps = 1e-5 * torch.eye(len(theta)).double()
    up, down = (evidence.factorise(theta + sign * steps).log_likelihood for sign in (1, -1))
    gradient = evidence.log_likelihood_and_gradient(theta[None])[1][0]
    assert_close(gradient, (up - down) / 2e-5, atol=1e-4, rtol=1e-4)


def test_the_gap_to_a_reference_and_the_part_that_one_trial_resolves():
    model = shaken(FabolasModel(X, LOSS, residual=True), 1)
    full, seen = AT[:2].clone(), AT[:1]
    full[:, -1] = 1
    gp, points = dense(model, model._theta()[0]), torch.cat([full, seen]).numpy()
    mean, K = gp.posterior(X.numpy(), LOSS[:, 0].numpy(), points)
    w, observed = np.array([1, -1, 0]), K[2, 2] + LOSS.var().item() * gp.noise(points)[2]
    gap, variance = model._process().gap(full[:1], full[1:])
    assert (gap.item(), variance.item()) == pytest.approx((w @ mean, w @ K @ w))
    resolved = model._process().gap(full[:1], full[1:], seen)[1]
    assert resolved.item() == pytest.approx((w @ K[2]) ** 2 / observed)


def test_pending_points_keep_the_mean_and_shrink_the_variance_as_observations_would():
    model = shaken(FabolasModel(X, LOSS), 2)
    before, after = model._process().marginals(AT), model._process().given(AT[:2]).marginals(AT)
    observed = model.condition_on_observations(AT[:2], LOSS[:2]).posterior(AT)
    assert_close((after.mean, after.variance), (before.mean, observed.variance[..., 0]))


def test_the_cost_is_the_mean_of_a_log_normal_in_seconds():
    model = shaken(FabolasCostModel(X, COST), 3)
    seconds = 0
    for theta in model._theta():
        gp = dense(model, theta, basis=cost_basis)
        mean, covariance = gp.posterior(X.numpy(), COST[:, 0].log().numpy(), AT.numpy())
        seconds += torch.tensor(np.exp(mean + covariance.diagonal() / 2)) / 3
    assert_close(model.expected_cost(AT.view(2, 3, 3)), seconds.view(2, 3))
    assert_close(model.posterior(AT[:, None]).mean, seconds.view(6, 1, 1))
    assert (model.posterior(AT).rsample(torch.Size([8])) > 0).all()
