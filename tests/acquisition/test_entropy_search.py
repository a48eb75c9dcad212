import numpy as np
import pytest
import torch
from botorch.models import AffineFidelityCostModel, SingleTaskGP
from botorch.optim import optimize_acqf
from scipy.integrate import quad
from scipy.special import entr, ndtr
from scipy.stats import norm, spearmanr
from torch.testing import assert_close

from benchmarks.speed import synthetic
from benchmarks.speed.recount import recount
from fabolas_botorch import EntropySearchPerCost, FabolasCostModel, FabolasModel, _chunks
from fabolas_botorch.acquisition import _entropy_search
from fabolas_botorch.acquisition._improvement import log_expected_improvement
from fabolas_botorch.models._latent import GenericPosterior
from tests.members import shaken

X, LOSS, COST = synthetic.observations(20, 2)
CANDIDATES = synthetic.points(40, 2, seed=3)[:, None]
AFFINE = AffineFidelityCostModel()


@pytest.mark.parametrize("ensemble", [True, False])
def test_the_gain_matches_brute_force(ensemble, ensembles, bounds):
    model = ensembles[0] if ensemble else SingleTaskGP(X, -LOSS)
    acqf = EntropySearchPerCost(model, AFFINE, bounds, num_representers=24, num_samples=4096)
    on_representers = torch.cat([acqf.representers[:4], torch.ones(4, 1)], -1)[:, None]
    candidates = torch.cat([CANDIDATES[:20], on_representers])
    ours = acqf.information_gain(candidates)
    theirs = recount(model, acqf.representers, candidates[:, 0], 8192, 24)
    assert (ours - theirs).abs().max() < 0.05 * theirs.max()
    assert spearmanr(ours, theirs).statistic >= 0.95
    assert (ours >= 0).all()


def test_the_default_draws_do_not_overstate_the_small_gains_late_in_a_run(bounds):
    X, loss, _ = synthetic.observations(120, 2)
    model = shaken(FabolasModel.for_losses(X, loss), 2)
    acqf = EntropySearchPerCost(model, None, bounds, maximize=False, num_representers=24)
    smallest = torch.cat([synthetic.points(12, 2, seed=4)[:, :2], bounds[0, 2:].expand(12, 1)], -1)
    theirs = recount(model, acqf.representers, smallest, 16_384, 8, maximize=False)
    assert theirs.mean() < 0.01
    assert acqf.information_gain(smallest[:, None]).mean() < 1.1 * theirs.mean()


def test_with_two_representers_it_matches_the_integral(bounds):
    model, pair = FabolasModel(X, -LOSS), torch.tensor([[0.2, 0.3], [0.45, 0.4]]).double()
    points = torch.cat([torch.cat([pair, torch.ones(2, 1)], -1), torch.tensor([[0.2, 0.25, 0.3]])])
    with torch.no_grad():
        posterior = model.posterior(points)
        noisy = model.posterior(points, observation_noise=True).variance[2].item()
    w, K = np.array([1, -1, 0]), posterior.distribution.covariance_matrix.numpy()
    gap, shift = w @ posterior.mean[:, 0].numpy(), w @ K[2] / np.sqrt(noisy)

    def entropy(mean, variance):
        return entr(ndtr(np.array([mean, -mean]) / np.sqrt(variance))).sum()

    after = quad(lambda y: norm.pdf(y) * entropy(gap + shift * y, w @ K @ w - shift**2), -8, 8)[0]
    acqf = EntropySearchPerCost(model, AFFINE, bounds, representers=pair, num_samples=4096)
    gain = acqf.information_gain(points[2:, None]).item()
    assert gain == pytest.approx(entropy(gap, w @ K @ w) - after, rel=0.03)
    assert acqf.p_min[0].item() == pytest.approx(ndtr(gap / np.sqrt(w @ K @ w)), abs=0.01)


def test_the_value_is_gain_over_cost_plus_overhead(ensembles, bounds):
    acqf = EntropySearchPerCost(*ensembles, bounds, overhead=3.0)
    seconds = ensembles[1].expected_cost(CANDIDATES[:, 0])
    assert_close(acqf(CANDIDATES), acqf.information_gain(CANDIDATES) / (seconds + 3))


def test_minimising_a_loss_is_maximising_its_negative(bounds):
    up, down = (
        EntropySearchPerCost(
            FabolasModel(X, sign * LOSS), AFFINE, bounds, 0.0, sign < 0, num_samples=4096, seed=0
        )
        for sign in (-1, 1)
    )
    assert_close(up.representers, down.representers)
    gain = up.information_gain(CANDIDATES)
    assert (down.information_gain(CANDIDATES) - gain).abs().max() < 0.1 * gain.max()


def test_the_gradient_matches_finite_differences(ensembles, bounds):
    acqf = EntropySearchPerCost(*ensembles, bounds, X_pending=X[:2], num_samples=128)
    assert torch.autograd.gradcheck(
        lambda X: acqf(X.requires_grad_()), CANDIDATES[:2].clone().requires_grad_(), rtol=1e-3
    )


def test_the_fast_path_and_any_chunking_equal_the_path_through_posterior(
    ensembles, bounds, monkeypatch
):
    def values():
        acqf = EntropySearchPerCost(
            *ensembles, bounds, representers=X[:9, :2], X_pending=X[9:11], seed=0
        )
        return acqf(CANDIDATES)

    fast = values()
    monkeypatch.setattr(_chunks, "CPU_CHUNK_ELEMENTS", 1)
    assert_close(values(), fast, rtol=1e-3, atol=1e-7)
    monkeypatch.setattr(
        _entropy_search, "latent_posterior", lambda model: GenericPosterior(model.posterior)
    )
    assert_close(values(), fast, rtol=1e-3, atol=1e-7)


def test_thousands_of_candidates_make_no_large_tensor(ensembles, bounds):
    acqf = EntropySearchPerCost(*ensembles, bounds, num_samples=256)
    with torch.profiler.profile(profile_memory=True) as profile:
        values = acqf(synthetic.points(4000, 2)[:, None])
    assert values.shape == (4000,)
    # Unchunked, the weights alone would take 200 MB.
    assert 0 < max(event.self_cpu_memory_usage for event in profile.events()) < 20e6


def test_a_sequential_batch_spreads_out(ensembles, bounds):
    acqf = EntropySearchPerCost(*ensembles, bounds, 5.0, num_samples=128, num_representers=16)
    batch, _ = optimize_acqf(acqf, bounds, 4, 2, 64, options={"maxiter": 15}, sequential=True)
    assert torch.pdist(batch).min() > 0.01
    before = acqf.information_gain(batch[:1])
    acqf.set_X_pending(batch[:1])
    assert acqf.information_gain(batch[:1]) < 0.7 * before


@pytest.mark.parametrize("optimum", [0.1, 0.8])
def test_representers_follow_the_optimum(optimum, bounds):
    X = synthetic.points(60, 2)
    model = FabolasModel(X, -(X[:, :2] - optimum).square().sum(-1, keepdim=True))
    representers = EntropySearchPerCost(model, AFFINE, bounds).representers
    assert (representers.median(0).values - optimum).abs().max() < 0.15


def test_expected_improvement_is_right_and_survives_underflow(bounds):
    mean = torch.tensor([[0.3, -1e3]]).double()
    near, far = log_expected_improvement(mean, torch.full_like(mean, 4.0))
    assert near.exp().item() == pytest.approx(norm(0.3, 2).expect(lambda y: y, lb=0))
    assert -2e5 < far < -1e5
    X = synthetic.points(200, 2)
    X[:, -1], X[0, :2] = 1, 1
    certain = FabolasModel(X, X.sum(-1, keepdim=True), torch.full((200, 1), 1e-6).double())
    acqf = EntropySearchPerCost(certain, AFFINE, bounds)
    assert len(acqf.representers.unique(dim=0)) == 50
    assert acqf(CANDIDATES).isfinite().all()


@pytest.mark.parametrize(
    "cost_model",
    [
        FabolasCostModel(X, COST * (X[:, -1:] > 0.05)),
        FabolasCostModel(X, (200 * X[:, :1] - 100).exp()),
        AffineFidelityCostModel({-1: 1.0}, fixed_cost=-0.5),
    ],
    ids=["zero", "wild", "negative"],
)
def test_odd_costs_leave_it_finite_and_non_negative(cost_model, ensembles, bounds):
    values = EntropySearchPerCost(ensembles[0], cost_model, bounds)(CANDIDATES)
    assert (values.isfinite() & (values >= 0)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": synthetic.bounds(2).flip(0)}, "bounds are reversed"),
        ({"bounds": synthetic.bounds(3)}, "bounds must have 3"),
        ({"bounds": 2 * synthetic.bounds(2)}, "bounds must hold the plain fraction"),
        ({"overhead": -1}, "overhead"),
        ({"representers": X}, "representers"),
        ({"X_pending": X[:, :2]}, "X_pending"),
        ({"model": FabolasModel(X, LOSS.expand(-1, 2))}, "one output"),
    ],
)
def test_bad_input_is_named(options, message, ensembles, bounds):
    with pytest.raises(ValueError, match=message):
        EntropySearchPerCost(
            **{"model": ensembles[0], "cost_model": AFFINE, "bounds": bounds} | options
        )


def test_arguments_of_the_wrong_kind_are_named(ensembles, bounds):
    with pytest.raises(TypeError, match="comes second"):
        EntropySearchPerCost(*reversed(ensembles), bounds)
    with pytest.raises(TypeError, match="bounds must be a torch tensor"):
        EntropySearchPerCost(*ensembles, bounds.tolist())
    with pytest.raises(TypeError, match="train_X must be a torch tensor"):
        FabolasModel(X.numpy(), LOSS)


def test_a_joint_batch_points_to_sequential(ensembles, bounds):
    with pytest.raises(ValueError, match="sequential=True"):
        EntropySearchPerCost(*ensembles, bounds)(X[None])
