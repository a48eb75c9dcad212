"""Entropy search for the best feasible configuration."""

import numpy as np
import pytest
import torch
from botorch.models import ModelListGP
from botorch.optim import optimize_acqf
from botorch.utils.constraints import get_outcome_constraint_transforms
from scipy.special import entr
from scipy.stats import spearmanr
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

X = synthetic.points(14, 2, seed=1)
BRIEFLY = {"num_chains": 2, "num_samples": 2, "warmup_steps": 15, "num_draws": 0, "seed": 0}


def loss(X):
    return 1.1 - X[..., :1] + 0.3 * (X[..., 1:2] - 0.5) ** 2


def latency(X):
    return 1 + 10 * X[..., :1] * X[..., 2:] ** 0.3


def at_most(limit):
    return [lambda Y: Y[..., 1] - limit]


def recount(model, representers, point, limit, draws=6000, fantasies=9):
    """Update both outputs for each pair of outcomes, draw anew, and count the feasible winners."""
    random, R = np.random.default_rng(0), len(representers)
    points = torch.cat([torch.nn.functional.pad(representers, (0, 1), value=1.0), point[None]])
    nodes, weights = np.polynomial.hermite_e.hermegauss(fantasies)
    outputs, weights = [], np.outer(weights, weights).ravel() / weights.sum() ** 2
    for each in model.models:
        joint = each.posterior(points).distribution
        K, mean = joint.covariance_matrix.numpy(), joint.mean.numpy()
        shift = (
            K[:R, R] / each.posterior(point[None], observation_noise=True).variance.item() ** 0.5
        )
        rest = random.multivariate_normal(mean[:R], K[:R, :R] - np.outer(shift, shift), draws)
        outputs.append([rest + node * shift for node in nodes])
    shares = []
    for losses in outputs[0]:
        for values in outputs[1]:
            best = np.where(values <= limit, losses, np.inf).argmin(1)
            winners = np.where((values <= limit).any(1), best, values.argmin(1))
            shares.append(np.bincount(winners, minlength=R) / draws)
    return entr(weights @ shares).sum() - weights @ entr(shares).sum(1), weights @ shares


@torch.no_grad()
@pytest.mark.parametrize("limit", [6.0, -1.0])
def test_the_gain_matches_brute_force(limit, bounds):
    model = ModelListGP(FabolasModel(X, loss(X)), FabolasModel(X, latency(X)))
    representers, candidates = (
        synthetic.points(10, 2, seed=2)[:, :2],
        synthetic.points(12, 2, seed=3),
    )
    candidates[:4] = torch.nn.functional.pad(representers[:4], (0, 1), value=1.0)
    options = {"representers": representers, "num_samples": 8192, "num_fantasies": 128, "seed": 0}
    acqf = EntropySearchPerCost(
        model, None, bounds, 0, False, constraints=at_most(limit), **options
    )
    theirs, p_min = zip(*(recount(model, representers, x, limit) for x in candidates), strict=True)
    ours = acqf.information_gain(candidates[:, None]).numpy()
    assert np.abs(acqf.p_min.numpy() - p_min[-1]).max() < 0.02
    assert np.abs(ours - theirs).max() < 0.1 * max(theirs)
    assert spearmanr(ours, theirs).statistic > 0.9


def test_a_trial_that_only_tells_about_the_limit_is_worth_running(bounds):
    known = synthetic.points(60, 2, seed=4)
    certain = FabolasModel(known, loss(known), torch.full_like(loss(known), 1e-6))
    model = ModelListGP(certain, FabolasModel(X[:4], latency(X[:4])))
    representers, point = X.new_tensor([[0.3, 0.5], [0.7, 0.5]]), X.new_tensor([[[0.7, 0.5, 1]]])
    limit = model.models[1].posterior(point).mean.item()
    options = {"maximize": False, "representers": representers}
    constrained = EntropySearchPerCost(model, None, bounds, constraints=at_most(limit), **options)
    assert (
        constrained(point)
        > 0.2
        > 0.01
        > EntropySearchPerCost(certain, None, bounds, **options)(point)
    )


@pytest.mark.parametrize("kind", [FabolasModel.for_outcomes, FabolasCostModel])
def test_a_loop_recommends_and_searches_just_inside_the_limit(kind, bounds):
    X = synthetic.points(40, 2, seed=5)
    model = ModelListGP(FabolasModel.for_losses(X, loss(X)), kind(X, latency(X)))
    assert "models.1.log_lengthscale" in fit_mcmc(model, **BRIEFLY).r_hat
    fit_mcmc(model, warm_start=model, **BRIEFLY)
    assert 3.5 < latency(recommend(model, constraints=at_most(6))[0]) < 6
    assert latency(recommend(model)[0]) > 9
    assert latency(recommend(model, constraints=at_most(0.01))[0]) < 3
    acqf = EntropySearchPerCost(model, None, bounds, constraints=at_most(6), num_samples=128)
    x = acqf.representers[:, 0]
    assert acqf.p_min[(x > 0.35) & (x < 0.55)].sum() > 0.5 > 0.01 > acqf.p_min[x > 0.55].sum()
    _, values = optimize_acqf(acqf, bounds, 2, 1, 16, options={"maxiter": 3}, sequential=True)
    assert (values > 0).all()


def test_each_run_of_a_batch_gets_its_own_values_on_the_device(gpu):
    def acquisition(X, **options):
        model = ModelListGP(
            FabolasModel.for_losses(X, loss(X)), FabolasModel.for_outcomes(X, latency(X))
        )
        bounds = synthetic.bounds(2).to(X)
        return EntropySearchPerCost(model, None, bounds, constraints=at_most(6), seed=0, **options)

    runs, points = (
        torch.stack([X, synthetic.points(14, 2, seed=6)]),
        synthetic.points(8, 2)[:, None],
    )
    together = acquisition(runs.to(gpu), num_samples=256, num_representers=8)
    values = together(points[:, None].to(gpu)).cpu()
    for run, representers, own in zip(runs, together.representers.cpu(), values.T, strict=True):
        alone = acquisition(run, representers=representers, num_samples=256)(points)
        assert_close(own, alone, rtol=0.02, atol=1e-3)
    candidates, _ = optimize_batched_acqf(
        together, synthetic.bounds(2).to(gpu), raw_samples=8, steps=1
    )
    assert (candidates.shape, candidates.device) == ((2, 1, 3), gpu)
    assert recommend(together.model, constraints=at_most(6))[0].shape == (2, 3)


@pytest.mark.parametrize(
    ("truth", "rtol"),
    [
        (lambda X: 8 * X[:, 2:] ** 0.7, 0.25),
        (lambda X: 0.9 + X[:, :1] / 50, 0.01),
        (lambda X: X[:, :1] - 2, 0.1),
    ],
    ids=["growing", "flat", "signed"],
)
def test_an_outcome_is_forecast_from_subsets(truth, rtol):
    X = synthetic.points(30, 2, seed=7)
    X[:, 2], full = X[:, 2].clamp_max(1 / 8), X.new_tensor([[0.3, 0.5, 1], [0.7, 0.5, 1]])
    fit_mcmc(model := FabolasModel.for_outcomes(X, truth(X)), **BRIEFLY | {"warmup_steps": 40})
    assert_close(model.posterior(full).mean.mean(0), truth(full), rtol=rtol, atol=0)


def test_bad_constraints_are_refused(bounds):
    model = ModelListGP(FabolasModel(X, loss(X)), FabolasModel(X, latency(X)))
    with pytest.raises(TypeError, match="list of functions"):
        EntropySearchPerCost(model, None, bounds, constraints=lambda Y: Y[..., 1])
    with pytest.raises(ValueError, match="one value for each row"):
        EntropySearchPerCost(model, None, bounds, constraints=[lambda Y: Y])
    with pytest.raises(ValueError, match="ModelListGP of 2 models"):
        fit_mcmc(model, warm_start=model.models[0])


def test_a_two_sided_limit_is_worth_checking_from_its_middle(bounds):
    known = synthetic.points(60, 2, seed=4)
    certain = FabolasModel(known, loss(known), torch.full_like(loss(known), 1e-6))
    model = ModelListGP(certain, FabolasModel(X[:4], latency(X[:4])))
    representers, point = X.new_tensor([[0.1, 0.5], [0.9, 0.5]]), X.new_tensor([[[0.9, 0.5, 1]]])
    at = model.models[1].posterior(point)
    middle, width = at.mean.item(), 0.67 * at.variance.item() ** 0.5
    inside = [lambda Y: ((Y[..., 1] - middle).abs() - width) * (Y[..., 0] < 0.6)]
    options = {"maximize": False, "representers": representers, "constraints": inside}
    assert EntropySearchPerCost(model, None, bounds, **options)(point) > 0.2


@pytest.mark.parametrize("of_data", [torch.float32, torch.float64])
@pytest.mark.parametrize("of_limit", [torch.float32, torch.float64])
@pytest.mark.filterwarnings("ignore:The model inputs are of type")
def test_botorchs_linear_constraints_work_in_either_precision(bounds, of_data, of_limit):
    points, bounds = X.to(of_data), bounds.to(of_data)
    model = ModelListGP(
        FabolasModel.for_losses(points, loss(points)),
        FabolasModel.for_outcomes(points, latency(points)),
    )
    A, b = torch.tensor([[0, 1]], dtype=of_limit), torch.tensor([[6]], dtype=of_limit)

    def answers(constraints):
        options = {"constraints": constraints, "num_samples": 64, "num_representers": 8, "seed": 0}
        at = points[:, None].clone().requires_grad_()
        values = EntropySearchPerCost(model, None, bounds, **options)(at)
        slopes = torch.autograd.grad(values.sum(), at)
        return values, *slopes, *recommend(model, constraints=constraints)

    assert_close(answers(get_outcome_constraint_transforms((A, b))), answers(at_most(6)))


def test_if_nothing_is_feasible_the_nearest_is_recommended():
    X = torch.tensor([[x / 4, 1 / 64] for x in range(5)] + [[0, 1]], dtype=torch.float64)
    cost_model = FabolasCostModel(X, 60 * X[:, 1:] * (0.2 + 4 * X[:, :1]))
    both = ModelListGP(FabolasModel.for_losses(X, 1 - X[:, :1] / 2), cost_model)
    assert recommend(both, constraints=[lambda Y: Y[..., 1] - 5])[0].tolist() == [0, 1]
    with pytest.raises(TypeError, match="not True or False"):
        recommend(both, constraints=[lambda Y: Y[..., 1] < 5])
