import math
import pickle

import numpy as np
import pytest
import torch
from botorch.acquisition import qLogExpectedImprovement
from botorch.acquisition.objective import GenericMCObjective
from botorch.models.transforms import Normalize
from botorch.sampling import SobolQMCNormalSampler
from scipy.optimize import linprog
from torch.testing import assert_close

from benchmarks.speed import synthetic
from fabolas_botorch import FabolasModel, fit_mcmc
from fabolas_botorch._columns import Columns
from fabolas_botorch.models._frontier import FrontierWarp
from fabolas_botorch.models._latent import GenericPosterior
from fabolas_botorch.models._translate import closed_form_posterior
from tests.members import shaken

X, LOSS, _ = synthetic.observations(30, 2)
FULL = torch.cat([X[:4, :2], torch.ones(4, 1)], dim=-1)
BRIEFLY = {"num_samples": 4, "num_chains": 4, "warmup_steps": 20, "num_draws": 0, "seed": 0}


def learned(X, losses):
    warp = FrontierWarp([Columns.of(-1, X.shape[-1])])
    return warp, warp(losses, X=X)[0]


def test_the_frontier_is_the_highest_falling_convex_curve_below_all_trials():
    warp, _ = learned(X, LOSS)
    size, loss = X[:, -1].log().numpy(), (LOSS[:, 0] / LOSS.min()).log().numpy()
    for point in X[X[:, -1] <= X[LOSS.argmin(), -1]]:
        lines = np.column_stack([np.ones_like(size), size])
        at = -np.array([1, math.log(point[-1])])
        highest = -linprog(at, lines, loss, bounds=[(None, None), (None, 0)]).fun
        assert warp.frontier(point).item() == pytest.approx(highest, abs=0.01)


@pytest.mark.parametrize("shift", [-5.0, -0.9, 0.0, 1e6])
@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_the_warp_can_be_undone_and_keeps_the_order_at_a_size(shift, scale):
    losses = shift + scale * LOSS
    losses[0] += 1e9 * scale
    warp, warped = learned(X, losses)
    assert_close(warp.untransform(warped, X=X)[0], losses, rtol=1e-9, atol=1e-9 * scale)
    in_order = warp(losses.sort(0).values, X=FULL[:1].expand(len(X), -1))[0]
    assert (in_order.diff(dim=0) >= 0).all()


def test_a_curve_that_is_catching_up_is_not_expected_to_pass_the_frontier():
    """Carried on as a power law, the second curve would end at a fortieth of the first."""
    sizes = X.new_tensor([1 / 64, 1 / 16, 1 / 4, 1])
    rows = [(0.3, s, 0.05 * s**-0.3) for s in sizes] + [(0.7, 1 / 64, 0.9), (0.7, 1 / 16, 0.12)]
    data = X.new_tensor(rows)
    model = FabolasModel.for_losses(data[:, :2], data[:, 2:])
    fit_mcmc(model, **BRIEFLY)
    assert model.posterior(X.new_tensor([[0.7, 1]])).rsample(torch.Size([500])).median() > 0.025


def test_the_doubt_about_the_full_data_shrinks_as_larger_sizes_are_seen():
    def width(largest):
        data = X.new_tensor([(x, s) for x in (0.2, 0.5, 0.8) for s in (1 / 256, largest)])
        losses = 0.05 * (1 + data[:, :1]) * data[:, 1:] ** -0.3
        model = FabolasModel.for_losses(data, losses)
        draws = model.posterior(X.new_tensor([[0.2, 1]])).rsample(torch.Size([2000]))
        lower, upper = draws.quantile(X.new_tensor([0.05, 0.95]))
        assert lower < 0.06 < upper
        return upper / lower

    assert width(1 / 64) > 1.5 * width(1 / 2) > 1.5


@pytest.mark.parametrize("seed", range(5))
def test_rough_error_rates_are_never_predicted_outside_0_to_1(seed):
    X = synthetic.points(25, 2, seed)
    model = shaken(FabolasModel.for_losses(X, torch.rand(25, 1).double().round(decimals=1) ** 4), 3)
    posterior = model.posterior(torch.cat([FULL, 0 * FULL]), observation_noise=True)
    for values in (posterior.rsample(torch.Size([200])), posterior.mean, posterior.variance):
        assert ((values >= 0) & (values <= 1)).all()


def test_the_moments_are_those_of_both_kinds_of_samples():
    posterior = FabolasModel.for_losses(X * X.new_tensor([1, 1, 0.2]), LOSS).posterior(
        FULL[:, None]
    )
    count = torch.Size([2**14])
    for samples in (posterior.rsample(count), SobolQMCNormalSampler(count, seed=0)(posterior)):
        assert_close(samples.mean(0), posterior.mean, rtol=0.05, atol=0)
        assert_close(samples.std(0), posterior.variance.sqrt(), rtol=0.1, atol=0)


def test_the_engine_equals_the_posterior():
    model = shaken(FabolasModel.for_losses(X, LOSS, input_transform=Normalize(3)), 3)
    fast, slow = closed_form_posterior(model), GenericPosterior(model.posterior)
    at = fast.marginals(FULL)
    assert_close(at, slow.marginals(FULL))
    assert_close(fast.outcome(at.mean, FULL), slow.outcome(at.mean, FULL))


def test_it_is_saved_conditioned_and_optimised_like_any_botorch_model():
    model = shaken(FabolasModel.for_losses(X, LOSS), 3)
    before, loaded = model.posterior(FULL).mean, FabolasModel.for_losses(X, LOSS)
    loaded.load_state_dict(model.state_dict())
    for copy in (loaded, pickle.loads(pickle.dumps(model))):
        assert_close(copy.posterior(FULL).mean, before)
    told = model.condition_on_observations(FULL[:1], 2 * before.amax(0)[:1])
    assert (told.posterior(FULL).mean[:, 0] > before[:, 0]).all()
    lower_is_better = GenericMCObjective(lambda loss, X: -loss[..., 0])
    at = FULL[:, None].clone().requires_grad_()
    qLogExpectedImprovement(model, -0.1, objective=lower_is_better)(at).sum().backward()
    assert at.grad.isfinite().all()


def test_a_divergence_on_the_full_data_condemns_its_neighbours_and_no_others():
    worked = X[LOSS[:, 0].argmin()]
    diverged = torch.cat([worked[:2], worked.new_ones(1)])
    model = FabolasModel.for_losses(
        torch.cat([X, diverged[None]]), torch.cat([LOSS, LOSS.new_full((1, 1), 5.0)])
    )
    fit_mcmc(model, **BRIEFLY)
    points = diverged + X.new_tensor([[0.01, 0, 0], [0.2, 0, 0], [0, 0.2, 0]])
    near, *far = model.posterior(points[:, None]).mean.mean(1).flatten()
    assert near > 2
    assert max(far) < LOSS.median()
    fast, slow = closed_form_posterior(model), GenericPosterior(model.posterior)
    assert_close(fast.at(points)[:2], slow.at(points)[:2])


def test_samples_are_smooth_in_their_base_samples():
    posterior = FabolasModel.for_losses(X * X.new_tensor([1, 1, 0.2]), LOSS).posterior(FULL)
    line = torch.linspace(0, 0.01, 50).double()[:, None].expand(-1, *posterior.base_sample_shape)
    steps = posterior.rsample_from_base_samples(torch.Size([50]), line).diff(dim=0)
    assert_close(steps, steps[:1].expand_as(steps), rtol=0.1, atol=1e-6)


@pytest.mark.parametrize("runs", [(), (2,)])
def test_a_model_that_is_conditioned_on_a_larger_trial_predicts_what_it_was_told(runs):
    small = X.new_tensor([[x / 4, 1 / 64] for x in range(5)]).expand(*runs, -1, -1)
    model = FabolasModel.for_losses(small, 0.26 + (small[..., :1] - 0.3) ** 2)
    fit_mcmc(model, **BRIEFLY)
    full = X.new_tensor([[0.4, 1.0]]).expand(*runs, -1, -1)
    before = model.posterior(full).variance
    told = model.condition_on_observations(full, torch.full_like(full[..., :1], 0.13))
    assert ((told.posterior(full).mean - 0.13).abs() < 0.02).all()
    assert model.posterior(full).variance.equal(before)
