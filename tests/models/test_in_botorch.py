"""`FabolasModel` goes wherever a `SingleTaskGP` does."""

import pickle

import pytest
import torch
from botorch.acquisition import (
    InverseCostWeightedUtility,
    qLogNoisyExpectedImprovement,
    qMultiFidelityKnowledgeGradient,
    qMultiFidelityLowerBoundMaxValueEntropy,
    qMultiFidelityMaxValueEntropy,
)
from botorch.acquisition.utils import project_to_target_fidelity
from botorch.cross_validation import (
    batch_cross_validation,
    efficient_loo_cv,
    gen_loo_cv_folds,
    loo_cv,
)
from botorch.fit import fit_gpytorch_mll
from botorch.models import ModelListGP
from botorch.models.transforms import Normalize, Standardize
from botorch.optim import optimize_acqf, optimize_acqf_mixed
from botorch.sampling import SobolQMCNormalSampler
from botorch.test_functions.multi_fidelity import AugmentedHartmann
from gpytorch.mlls import ExactMarginalLogLikelihood, SumMarginalLogLikelihood
from torch.testing import assert_close

from benchmarks.speed import synthetic
from fabolas_botorch import FabolasCostModel, FabolasModel, fit_mcmc
from fabolas_botorch.models._translate import closed_form_posterior
from tests.members import copy_values

X, LOSS, COST = synthetic.observations(20, 2)
AT = synthetic.points(5, 2, seed=1)
QUICK = {"num_chains": 4, "warmup_steps": 8, "num_draws": 4, "num_samples": 3}


def fitted(model):
    return fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model)).model


def sampled(model):
    fit_mcmc(model, **QUICK)
    return model


def moments(model, at=AT):
    posterior = model.posterior(at, observation_noise=True)
    return posterior.mean, posterior.variance


def multi_fidelity(kind, model, cost_model):
    options = {
        "cost_aware_utility": InverseCostWeightedUtility(cost_model),
        "project": lambda X: project_to_target_fidelity(X, {-1: 1.0}, X.shape[-1]),
        "num_fantasies": 4,
    }
    if kind is qMultiFidelityKnowledgeGradient:
        return kind(model, current_value=torch.tensor(-0.2), **options)
    return kind(model, synthetic.points(32, 2), **options)


STOCK = [
    qMultiFidelityKnowledgeGradient,
    qMultiFidelityMaxValueEntropy,
    qMultiFidelityLowerBoundMaxValueEntropy,
]
either_fit = pytest.mark.parametrize("fit", [fitted, sampled])


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.filterwarnings("ignore:The model inputs are of type")
def test_small_subsets_predict_the_full_data(dtype):
    X, loss, cost = synthetic.observations(60, 2)
    X, loss, cost = (part[X[:, -1] < 0.25].to(dtype) for part in (X, loss, cost))
    full = torch.cat([AT[:, :2], torch.ones(5, 1)], -1).to(dtype)
    true_loss, true_cost = synthetic.loss_and_cost(full)
    assert_close(fitted(FabolasModel(X, loss)).posterior(full).mean, true_loss, atol=0.07, rtol=0)
    seconds = fitted(FabolasCostModel(X, cost)).expected_cost(full)
    assert_close(seconds, true_cost[:, 0], atol=0, rtol=0.3)


@pytest.mark.parametrize("kind", STOCK)
def test_the_stock_multi_fidelity_acquisitions_take_a_point_estimate(kind, ensembles, bounds):
    acqf = multi_fidelity(kind, fitted(FabolasModel(X, -LOSS)), ensembles[1])
    candidate, value = optimize_acqf(acqf, bounds, 1, 2, 8, options={"maxiter": 3})
    assert candidate.shape == (1, 3)
    assert value.isfinite()


@pytest.mark.parametrize("kind", STOCK)
def test_they_fail_on_an_ensemble_and_do_not_give_wrong_values(kind, ensembles, bounds):
    with pytest.raises((AssertionError, RuntimeError), match=r"shape|size"):
        optimize_acqf(multi_fidelity(kind, *ensembles), bounds, 1, 2, 8, options={"maxiter": 3})


@either_fit
def test_noisy_expected_improvement_prefers_the_optimum(fit):
    acqf = qLogNoisyExpectedImprovement(fit(FabolasModel(X, -LOSS)), X)
    good, bad = acqf(torch.tensor([[[0.35, 0.35, 1.0]], [[0.95, 0.95, 0.01]]]).double())
    assert good > bad


def test_botorchs_augmented_hartmann_loop_runs_down_to_s_of_zero():
    problem, bounds = AugmentedHartmann(negate=True), torch.tensor([[0.0] * 7, [1.0] * 7]).double()
    X = torch.rand(12, 7).double()
    X[:3, -1] = 0
    for _ in range(2):
        model = fitted(FabolasModel(X, problem(X)[:, None], outcome_transform=Standardize(1)))
        cost_model = fitted(FabolasCostModel(X, 5 + X[:, -1:]))
        acqf = multi_fidelity(qMultiFidelityKnowledgeGradient, model, cost_model)
        sizes = [{6: 0.0}, {6: 1.0}]
        new, value = optimize_acqf_mixed(acqf, bounds, 1, 1, sizes, 8, options={"maxiter": 2})
        assert value.isfinite()
        X = torch.cat([X, new])


@either_fit
@pytest.mark.parametrize("known", [False, True])
def test_conditioning_through_transforms_equals_a_model_of_all_the_data(fit, known):
    wide, noise = X * torch.tensor([10, 3, 1]), torch.full_like(LOSS, 1e-4) if known else None
    box = torch.tensor([[0, 0, 0], [10, 3, 0.5]]).double()
    model = FabolasModel(
        wide[:15],
        LOSS[:15],
        noise[:15] if known else None,
        Standardize(1),
        Normalize(3, bounds=box),
    )
    standardize = fit(model).outcome_transform
    extra = {"noise": standardize(LOSS, noise)[1][15:]} if known else {}
    conditioned = model.condition_on_observations(wide[15:], LOSS[15:], **extra)
    whole = FabolasModel(X, *standardize(LOSS, noise), outcome_transform=None)
    copy_values(model, whole)
    expected, found = whole.posterior(AT), conditioned.posterior(AT * torch.tensor([10, 3, 1]))
    assert_close(found.mean, standardize.means + standardize.stdvs * expected.mean)
    assert_close(found.variance, standardize.stdvs**2 * expected.variance)
    at = closed_form_posterior(conditioned).marginals(AT * torch.tensor([10, 3, 1]))
    assert_close(at.mean.flatten(), found.mean.flatten())


@either_fit
def test_fantasies_shrink_the_variance(fit):
    model = fit(FabolasModel(X, LOSS))
    fantasy = model.fantasize(AT[:2], SobolQMCNormalSampler(torch.Size([4])))
    before, after = model.posterior(AT[:2]).variance, fantasy.posterior(AT[:2]).variance
    assert after.shape == (4, *before.shape)
    assert (after < before).all()


def test_several_outputs_are_independent_models():
    both = fitted(FabolasModel(X, torch.cat([LOSS, COST.log()], -1)))
    alone = FabolasModel(X, COST.log())
    for batch, one in zip(both.parameters(), alone.parameters(), strict=True):
        one.data = batch.data[1]
    assert_close(tuple(m[:, 1:] for m in moments(both)), moments(alone))
    assert_close(moments(both.subset_output([1])), moments(alone))


def test_a_model_list_and_cross_validation():
    models = ModelListGP(FabolasModel(X, LOSS), FabolasModel(X[:9], -LOSS[:9]))
    fit_gpytorch_mll(SumMarginalLogLikelihood(models.likelihood, models))
    assert_close(models.posterior(X[:9]).mean, LOSS[:9] * torch.tensor([1, -1]), atol=0.03, rtol=0)
    folds = gen_loo_cv_folds(X, LOSS)
    result = batch_cross_validation(FabolasModel, ExactMarginalLogLikelihood, folds)
    assert (result.posterior.mean - folds.test_Y).abs().mean() < 0.5 * LOSS.std()


def test_the_fraction_may_be_any_column():
    last, first = FabolasModel(X, LOSS), FabolasModel(X.roll(1, -1), LOSS, fraction_dim=0)
    assert_close(moments(first, AT.roll(1, -1)), moments(last))
    first, last = closed_form_posterior(first), closed_form_posterior(last)
    assert_close(first.marginals(AT.roll(1, -1)), last.marginals(AT))


@either_fit
@pytest.mark.parametrize("kind", [FabolasModel, FabolasCostModel])
def test_a_saved_model_has_the_same_posterior(fit, kind):
    model = fit(kind(X, COST))
    assert_close(moments(pickle.loads(pickle.dumps(model))), moments(model))
    other = kind(X, COST)
    fit_mcmc(other, **QUICK | {"num_samples": 5})
    for new in (kind(X, COST), other):
        new.load_state_dict(model.state_dict())
        assert_close(moments(new), moments(model))


@either_fit
@pytest.mark.parametrize(
    ("rows", "y"),
    [(X, torch.ones_like(LOSS)), (X[:1].expand(20, 3), LOSS), (X[:1], LOSS[:1])],
    ids=["equal losses", "repeated points", "one observation"],
)
@pytest.mark.filterwarnings("ignore:Data .* not standardized")
def test_degenerate_data_give_a_finite_posterior(fit, rows, y):
    assert all(m.isfinite().all() for m in moments(fit(FabolasModel(rows, y))))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: FabolasModel(X[:, 0], LOSS), "train_X must be"),
        (lambda: FabolasModel(X, LOSS[:, 0]), "train_Y must be"),
        (lambda: FabolasModel(X, LOSS / 0), "train_Y contains NaN"),
        (lambda: FabolasModel(X * 50, LOSS), "train_X must hold the plain fraction"),
        (lambda: FabolasModel(X, LOSS, -LOSS), "train_Yvar"),
        (lambda: FabolasModel(X, LOSS, fraction_dim=3), "fraction_dim"),
        (lambda: FabolasCostModel(X, -COST), "train_cost"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_cost_model_in_a_model_list_still_gives_seconds(ensembles):
    posterior = ModelListGP(ensembles[1], FabolasModel(X, LOSS)).posterior(X)
    assert_close(posterior.mean[:, 0], ensembles[1].expected_cost(X))


def test_leave_one_out_works_or_says_what_does(ensembles):
    assert efficient_loo_cv(ensembles[0]).posterior.mean.shape == (4, 20, 1, 1)
    with pytest.raises(ValueError, match="untransform=False"):
        loo_cv(FabolasModel.for_losses(X, LOSS))
    assert (
        loo_cv(FabolasModel.for_losses(X, LOSS), untransform=False).posterior.mean.isfinite().all()
    )
