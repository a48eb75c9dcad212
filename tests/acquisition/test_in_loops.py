"""What real BoTorch loops ask of an acquisition function."""

import subprocess
import sys

import pytest
import torch
from botorch.acquisition.objective import ScalarizedPosteriorTransform
from botorch.models import MixedSingleTaskGP, ModelListGP
from botorch.models.transforms.input import NumericToCategoricalEncoding, Round
from botorch.optim import optimize_acqf, optimize_acqf_discrete, optimize_acqf_mixed
from torch.testing import assert_close

from benchmarks.speed import synthetic
from benchmarks.speed.recount import recount
from fabolas_botorch import (
    EntropySearchPerCost,
    FabolasCostModel,
    FabolasModel,
    fit_mcmc,
    optimize_batched_acqf,
    recommend,
)
from tests.members import shaken

X, LOSS, COST = synthetic.observations(20, 2)
AT = synthetic.points(10, 2, seed=3)[:, None]
SMALL = {"num_samples": 128, "num_representers": 12, "seed": 0}

# The first column is one of 0, 1 and 2.
WHOLE = torch.cat([(3 * X[:, :1]).floor(), X[:, 1:]], dim=-1)
WHOLE_BOUNDS = synthetic.bounds(2) * torch.tensor([2, 1, 1])
ONE_HOT = torch.cat([torch.eye(3)[WHOLE[:, 0].long()], X[:, 1:]], dim=-1)


def encoded():
    encoder = {0: lambda labels: torch.nn.functional.one_hot(labels, 3)}
    return FabolasModel(WHOLE, LOSS, None, None, NumericToCategoricalEncoding(3, {0: 3}, encoder))


@pytest.mark.parametrize(
    "make",
    [
        lambda: FabolasModel(WHOLE, LOSS, input_transform=Round([0])),
        encoded,
        lambda: MixedSingleTaskGP(WHOLE, LOSS, cat_dims=[0]),
    ],
    ids=["rounded", "encoded", "mixed"],
)
def test_representers_are_whole_where_the_model_is(make):
    representers = EntropySearchPerCost(make(), None, WHOLE_BOUNDS).representers
    assert set(representers[:, 0].tolist()) <= {0, 1, 2}
    assert len(representers.unique(dim=0)) == 50


def test_representers_are_one_hot_where_the_model_is():
    model = FabolasModel(ONE_HOT, LOSS, input_transform=Round(categorical_features={0: 3}))
    hot = EntropySearchPerCost(model, None, synthetic.bounds(4)).representers[:, :3]
    assert (hot.sort().values == torch.tensor([0, 0, 1])).all()


def test_representers_come_from_the_candidate_set_and_meet_the_constraints(ensembles, bounds):
    listed = synthetic.points(200, 2, seed=9)[:, :2]
    sum_above_1 = [(torch.tensor([0, 1]), torch.ones(2).double(), 1.0)]
    for options in ({}, {"candidate_set": listed}):
        acqf = EntropySearchPerCost(
            *ensembles, bounds, inequality_constraints=sum_above_1, **options
        )
        assert len(acqf.representers) == 50
        assert (acqf.representers.sum(-1) >= 1 - 1e-6).all()
    assert (torch.cdist(acqf.representers, listed, p=1).amin(1) == 0).all()
    with pytest.raises(ValueError, match="inequality_constraints"):
        EntropySearchPerCost(*ensembles, bounds, inequality_constraints=[(*sum_above_1[0][:2], 3)])


def test_a_posterior_transform_picks_what_is_optimised(bounds):
    wanted, other = FabolasModel(X, LOSS), FabolasModel(X, COST)
    options = {"representers": X[:8, :2], "seed": 0}
    expected = EntropySearchPerCost(wanted, None, bounds, maximize=False, **options)(AT)
    for model, weights in [
        (wanted, [-2.0]),
        (ModelListGP(wanted, other), [-1.0, 0.0]),
        (FabolasModel(X, torch.cat([COST, LOSS], -1)), [0.0, -1.0]),
    ]:
        transform = ScalarizedPosteriorTransform(X.new_tensor(weights))
        acqf = EntropySearchPerCost(model, None, bounds, posterior_transform=transform, **options)
        assert_close(acqf(AT), expected, rtol=1e-3, atol=1e-5)


def test_the_cost_may_be_a_function_or_constant(ensembles, bounds):
    priced = EntropySearchPerCost(ensembles[0], lambda X: 5 * X[..., -1], bounds, 2.0, **SMALL)
    flat = EntropySearchPerCost(ensembles[0], None, bounds, **SMALL)
    assert_close(priced(AT), flat(AT) / (2 + 5 * AT[:, 0, -1]))


def test_a_cost_model_with_another_fraction_dim_is_refused(ensembles, bounds):
    with pytest.raises(ValueError, match="fraction_dim"):
        EntropySearchPerCost(ensembles[0], FabolasCostModel(X, COST, fraction_dim=0), bounds)


def test_the_automatic_overhead_grows_with_the_seconds_spent(ensembles, bounds):
    once, tenfold = (
        EntropySearchPerCost(ensembles[0], FabolasCostModel(X, k * COST), bounds, "auto", **SMALL)
        for k in (1, 10)
    )
    assert 0 < once.overhead < COST.sum()
    assert tenfold.overhead == pytest.approx(10 * once.overhead)


def test_mixed_and_discrete_optimisers_give_batches_of_distinct_points():
    acqf = EntropySearchPerCost(encoded(), lambda X: X[..., -1], WHOLE_BOUNDS, 1.0, **SMALL)
    categories, options = [{0: 0.0}, {0: 1.0}, {0: 2.0}], {"maxiter": 5}
    mixed, value = optimize_acqf_mixed(acqf, WHOLE_BOUNDS, 4, 2, categories, 16, options)
    discrete, _ = optimize_acqf_discrete(acqf, 4, WHOLE)
    assert value.isfinite().all()
    for batch in (mixed, discrete):
        assert batch.shape == (4, 3)
        assert torch.pdist(batch).min() > 1e-3
    assert acqf.X_pending is None


def test_several_fidelities():
    epochs = torch.rand(40, 1, dtype=torch.float64).clamp_min(0.05)
    X, loss, cost = synthetic.observations(40, 2)
    X, loss, cost = torch.cat([X, epochs], -1), loss + 0.1 * (1 - epochs) ** 2, cost * epochs
    model = FabolasModel.for_losses(X, loss, fraction_dim=[2, 3])
    cost_model = FabolasCostModel(X, cost, fraction_dim=[2, 3])
    for each in (model, cost_model):
        fit_mcmc(each, num_samples=2, num_chains=4, warmup_steps=20, num_draws=4, seed=0)
    full = X.new_tensor([[0.5, 0.5, 1, 1]])
    assert cost_model.expected_cost(full).item() == pytest.approx(150, rel=0.2)
    bounds = X.new_tensor([[0, 0, 0.01, 0.05], [1, 1, 1, 1]])
    acqf = EntropySearchPerCost(
        model, cost_model, bounds, "auto", False, num_representers=10, num_samples=4096
    )
    candidates = torch.cat([acqf.representers, torch.rand(10, 2).clamp_min(0.1)], -1)
    expected = recount(model, acqf.representers, candidates, 8192, 24, maximize=False)
    error = acqf.information_gain(candidates[:, None]) - expected
    assert error.abs().max() < 0.05 * expected.max()
    assert optimize_acqf(acqf, bounds, 1, 1, 8, options={"maxiter": 2})[0].shape == (1, 4)
    assert recommend(model, maximize=False)[0][2:].tolist() == [1, 1]


@pytest.mark.parametrize("maximize", [True, False])
def test_the_incumbent_is_the_best_on_the_full_data_not_the_best_seen(maximize):
    """The curves cross: larger x is better on subsets, and worse on the full data."""
    X = torch.cartesian_prod(torch.linspace(0, 1, 5), torch.tensor([0.1, 0.2, 0.4])).double()
    x, s = X.split(1, dim=-1)
    sign = 1 if maximize else -1
    model = FabolasModel(X, sign * x * (0.6 - s), basis=lambda s: (1, s))
    fit_mcmc(model, num_samples=4, num_chains=4, warmup_steps=30, num_draws=4, seed=0)
    best, value = recommend(model, maximize)
    assert best.tolist() == [0, 1]
    assert_close(value, model.posterior(best[None]).mean.mean())


def test_a_good_measurement_on_the_full_data_is_not_displaced_by_a_mere_hope():
    X = LOSS.new_tensor([[0.1, 1], [0.1, 0.02], [0.9, 0.02], [0.5, 0.02]])
    model = shaken(FabolasModel.for_losses(X, X.new_tensor([[0.1], [0.3], [0.29], [0.6]])), 8)
    assert recommend(model, maximize=False)[0].tolist() == [0.1, 1]


def test_importing_changes_nothing_in_torch_or_botorch():
    program = """
import sys, botorch, botorch.acquisition.input_constructors, gpytorch, pyro, torch

def state():
    found = {"rng": torch.get_rng_state().tolist(), "threads": torch.get_num_threads()}
    found |= {k: len(v) for k, v in vars(torch.nn.modules.module).items() if k.endswith("_hooks")}
    for name in names:
        for key, value in vars(sys.modules[name]).items():
            members = vars(value).items() if isinstance(value, type) else ()
            if callable(value):
                found[name, key] = id(value), {k: id(v) for k, v in members if callable(v)}
    return found

names = [n for n in sys.modules if n.startswith(("torch.nn", "botorch", "gpytorch"))]
before = state()
import fabolas_botorch
after = state()
assert not [key for key in before if before[key] != after[key]]
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_by_default_a_loop_moves_on_from_the_smallest_size(bounds):
    def chosen_size(**options):
        points = synthetic.points(16, 2, seed=2)
        points[:, -1] = points.new_tensor([1 / 64, 1 / 32]).repeat(8)
        loss, cost = synthetic.loss_and_cost(points)
        models = FabolasModel.for_losses(points, loss), FabolasCostModel(points, cost)
        acqf = EntropySearchPerCost(*models, bounds, num_samples=256, seed=0, **options)
        return optimize_batched_acqf(acqf, bounds, raw_samples=32, steps=10, seed=0)[0][0, -1]

    assert chosen_size(overhead=0) == pytest.approx(bounds[0, -1])
    assert chosen_size() > 4 * bounds[0, -1]


def test_without_a_cost_model_the_value_is_the_gain_unless_an_overhead_is_given(ensembles, bounds):
    plain, given = (
        EntropySearchPerCost(ensembles[0], None, bounds, *overhead, **SMALL)
        for overhead in ([], [3.0])
    )
    assert_close(plain(AT), plain.information_gain(AT))
    assert_close(given(AT), given.information_gain(AT) / 4)


def test_an_infinite_cost_does_not_count_as_time_spent(ensembles, bounds):
    def seconds(X):
        return X[..., -1].where(X[..., 0] < 0.5, torch.inf)

    assert 0 < EntropySearchPerCost(ensembles[0], seconds, bounds, **SMALL).overhead < 20
