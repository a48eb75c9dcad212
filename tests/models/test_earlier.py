"""Earlier runs in the public models."""

import copy
import pickle

import pytest
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from gpytorch.mlls import ExactMarginalLogLikelihood
from scipy.stats import spearmanr
from torch.testing import assert_close

from benchmarks.speed import synthetic
from fabolas_botorch import EarlierModels, FabolasCostModel, FabolasModel, fit_mcmc
from fabolas_botorch.mcmc._autograd import AutogradDensity
from fabolas_botorch.mcmc._density import ClosedFormDensity
from fabolas_botorch.mcmc._fit import density_of
from fabolas_botorch.models._alignment import aligned
from fabolas_botorch.models._ensemble import gaussian_of
from fabolas_botorch.models._members import slots_of
from fabolas_botorch.models._transfer import earlier_weights
from fabolas_botorch.models._translate import closed_form_posterior

BRIEFLY = {
    "num_samples": 4,
    "num_chains": 4,
    "warmup_steps": 25,
    "num_draws": 0,
    "leapfrog_steps": 4,
}
OLD, NEW, GRID = (synthetic.points(count, 2, seed) for count, seed in ((40, 1), (12, 2), (60, 3)))
GRID[:, -1] = 1


def loss(X, best=(0.8, 0.2)):
    return 0.1 + (X[:, :2] - X.new_tensor(best)).square().sum(-1, True) + 0.02 / X[:, 2:].sqrt()


def fitted(X, y, **options):
    fit_mcmc(model := FabolasModel.for_losses(X, y, **options), seed=0, **BRIEFLY)
    return model


@pytest.fixture(scope="module")
def same():
    return fitted(OLD, loss(OLD))


@pytest.fixture(scope="module")
def opposite():
    return fitted(OLD, loss(OLD, (0.1, 0.9)))


def agreement(model):
    return spearmanr(closed_form_posterior(model).at(GRID).mean.mean(0), loss(GRID)[:, 0]).statistic


def test_the_prior_is_the_weighted_earlier_posterior_plus_todays_own(same):
    """The earlier posterior comes from GPyTorch here, and not from the engine."""
    model = FabolasModel.for_losses(NEW, loss(NEW), earlier=EarlierModels([same], [0.5]))
    own, inherited = model.covar_module.kernels
    standardise, doubled = model.outcome_transform["standardize"], NEW * NEW.new_tensor([1, 1, 2])
    theirs = gaussian_of(same.posterior(doubled))
    assert_close(inherited(NEW).to_dense(), theirs.covariance_matrix.mean(0) / standardise.stdvs**2)
    feature = (theirs.mean.mean(0) - standardise.means[0]) / standardise.stdvs[0]
    assert_close(model.mean_module.features(NEW)[:, -1], feature)
    assert_close(own(NEW).to_dense(), own.log_variance.exp() * own.base_kernel(NEW).to_dense())


def test_the_closed_form_is_what_gpytorch_and_autograd_give(same, opposite):
    model = FabolasModel.for_losses(NEW, loss(NEW), earlier=[opposite, same])
    quick, slow = (
        density_of(model, slots_of(model)),
        AutogradDensity(model, list(slots_of(model)), None),
    )
    assert isinstance(quick, ClosedFormDensity)
    theta = quick.prior_region[0] + 0.3 * torch.randn(3, sum(quick.sizes), dtype=torch.float64)
    assert_close(quick.potential(theta)[1], slow.potential(theta)[1])
    fit_mcmc(model, **BRIEFLY)
    posterior, theirs = closed_form_posterior(model), gaussian_of(model.posterior(GRID[:9]))
    at = posterior.at(GRID[:9])
    assert_close((at.mean, posterior.covariance(at, at)), (theirs.mean, theirs.covariance_matrix))
    assert_close(posterior.mean_at(GRID[:9]), at.mean)


@pytest.mark.parametrize(("factor", "offset"), [(1, 0), (1000, 0), (1, 100), (3, -50)])
def test_one_trial_or_three_are_enough_on_any_scale_of_loss(same, factor, offset):
    X, y = NEW[:3], factor * loss(NEW[:3]) + offset
    assert agreement(fitted(X, y, earlier=[same])) > 0.9
    assert agreement(fitted(X[:1], y[:1], earlier=[same])) > 0.9 > agreement(fitted(X[:1], y[:1]))


def test_the_fit_finds_which_run_to_trust(same, opposite):
    model = fitted(NEW, loss(NEW), earlier=[same, opposite])
    trusted, other = earlier_weights(model).mean(0)
    assert trusted > 0.6
    assert abs(other) < 0.3
    assert agreement(fitted(NEW, loss(NEW), earlier=[opposite])) > 0.7


def test_interpolated_means_follow_the_exact_ones(same, opposite):
    earlier = EarlierModels([same, opposite])
    for i, means in enumerate(earlier.means(GRID).T):
        assert (means - earlier.mean(i, GRID)).abs().mean() < 0.1 * means.std()


def test_losses_are_moved_only_if_todays_differ(same):
    earlier, old = EarlierModels([same]), loss(OLD)[:, 0]
    assert_close(aligned(earlier, 0, OLD[:6], old[:6])[1], old)
    assert_close(aligned(earlier, 0, OLD, 50 * old)[1], 50 * old, rtol=0.15, atol=0)


def test_an_earlier_cost_model_tells_which_configurations_are_slow():
    def seconds(X):
        return 100 ** X[:, :1] * X[:, 2:]

    fit_mcmc(old := FabolasCostModel(OLD, seconds(OLD)), **BRIEFLY)
    model = FabolasCostModel(NEW[:1], 5 * seconds(NEW[:1]), earlier=[old])
    ratios = model.expected_cost(GRID) / (5 * seconds(GRID)[:, 0])
    assert 0.4 < ratios.min() < ratios.max() < 2.5


def test_it_is_an_ordinary_botorch_model(same):
    model = FabolasModel.for_losses(NEW, loss(NEW), earlier=[same])
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    X = GRID[:6].view(3, 2, 3).clone().requires_grad_()
    mean = model.posterior(X).mean
    assert torch.autograd.grad(mean.sum(), X)[0].isfinite().all()
    fresh = FabolasModel.for_losses(NEW, loss(NEW), earlier=[same])
    fresh.load_state_dict(model.state_dict())
    for other in fresh, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert_close(other.posterior(X).mean, mean)
    assert model.condition_on_observations(GRID[:1], loss(GRID[:1])).train_targets.shape == (13,)


def test_what_cannot_serve_is_refused(same):
    cases = {
        "one of this package": [SingleTaskGP(OLD, loss(OLD))],
        "same constructor": [FabolasCostModel(OLD, loss(OLD))],
        "today's columns": [FabolasModel.for_losses(OLD[:, 1:], loss(OLD))],
    }
    for message, earlier in cases.items():
        with pytest.raises(ValueError, match=message):
            FabolasModel.for_losses(NEW, loss(NEW), earlier=earlier)
    with pytest.raises(ValueError, match="batch of runs"):
        FabolasModel.for_losses(NEW[None], loss(NEW)[None], earlier=[same])
    with pytest.raises(TypeError, match="list of fitted models"):
        FabolasModel.for_losses(NEW, loss(NEW), earlier=same)


@pytest.mark.parametrize("exploded", [1e6, 1e30])
def test_one_exploded_loss_does_not_set_the_scale(same, exploded):
    y = loss(NEW[:5])
    y[0] = exploded
    assert aligned(EarlierModels([same]), 0, NEW[:5], y[:, 0])[1].median() < 2
