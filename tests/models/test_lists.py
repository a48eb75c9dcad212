"""A `ModelListGP` takes any mixture of ensembles and point estimates, skewed or not."""

import itertools

import pytest
import torch
from botorch.acquisition import qLogNoisyExpectedImprovement
from botorch.acquisition.objective import GenericMCObjective
from botorch.models import ModelListGP, SingleTaskGP
from botorch.models.transforms import Bilog, Log
from botorch.sampling.get_sampler import get_sampler
from torch.testing import assert_close

from benchmarks.speed import synthetic
from fabolas_botorch import FabolasCostModel, FabolasModel, fit_mcmc

X, LOSS, COST = synthetic.observations(10, 2)
AT = synthetic.points(6, 2, seed=1).view(3, 2, 3)
BRIEFLY = {"num_samples": 3, "num_chains": 3, "warmup_steps": 4, "num_draws": 0, "seed": 0}
KINDS = {
    "losses": lambda: FabolasModel.for_losses(X, LOSS),
    "outcomes": lambda: FabolasModel.for_outcomes(X, COST),
    "log": lambda: SingleTaskGP(X, LOSS, outcome_transform=Log()),
    "stock": lambda: SingleTaskGP(X, LOSS),
    "cost": lambda: FabolasCostModel(X, COST),
}


def sampled(model):
    fit_mcmc(model, **BRIEFLY)
    return model


@pytest.fixture(scope="module")
def fitted():
    return {name: sampled(make()) for name, make in KINDS.items()}


def for_each_member(values):
    return values if values.ndim == 4 else values[:, None].expand(-1, 3, -1, -1)


@pytest.mark.parametrize("skewed", ["losses", "outcomes", "log"])
def test_each_output_has_the_moments_of_its_own_model(fitted, skewed):
    others = [*fitted.values(), *(make() for make in KINDS.values())]
    for other, order in itertools.product(others, [1, -1]):
        models = [fitted[skewed], other][::order]
        both = ModelListGP(*models).posterior(AT)
        for name in "mean", "variance":
            own = [for_each_member(getattr(model.posterior(AT), name)) for model in models]
            assert_close(getattr(both, name), torch.cat(own, dim=-1))
        assert get_sampler(both, torch.Size([4]))(both).shape == (4, 3, 3, 2, 2)


@pytest.mark.parametrize("fit", [sampled, lambda model: model])
def test_a_monte_carlo_acquisition_heeds_a_constraint_from_another_kind_of_model(fitted, fit):
    both = ModelListGP(fitted["losses"], fit(SingleTaskGP(X, X[:, :1])))
    options = {"objective": GenericMCObjective(lambda Y, X: -Y[..., 0]), "prune_baseline": False}
    best = X.new_tensor([[0.35, 0.35, 1]])
    feasible, infeasible = (
        qLogNoisyExpectedImprovement(both, X, constraints=[limit], **options)(best)
        for limit in (lambda Y: Y[..., 1] - 5, lambda Y: 5 - Y[..., 1])
    )
    assert feasible > infeasible + 3


def test_a_transform_that_gives_no_mean_can_be_in_the_list(fitted):
    bilog = sampled(SingleTaskGP(X, LOSS, outcome_transform=Bilog()))
    both = ModelListGP(fitted["losses"], bilog, KINDS["stock"]()).posterior(AT)
    draws = both.rsample(torch.Size([20_000]))
    assert_close(draws.mean(0), both.mean, atol=0.03, rtol=0.03)


def test_a_skewed_ensemble_has_the_moments_of_its_mixture_but_no_gaussian(fitted):
    posterior = fitted["log"].posterior(AT)
    sampler = get_sampler(posterior, torch.Size([2**15]), seed=0)
    draws = sampler(posterior).movedim(-3, 0).flatten(0, 1)
    assert_close(posterior.mixture_mean, draws.mean(0), atol=0, rtol=0.03)
    assert_close(posterior.mixture_variance, draws.var(0), atol=0, rtol=0.03)
    with pytest.raises(AttributeError, match="skewed"):
        _ = posterior.distribution.covariance_matrix
    with pytest.raises(NotImplementedError):
        posterior.quantile(torch.tensor(0.5))
