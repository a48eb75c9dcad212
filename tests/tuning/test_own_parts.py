"""The tuner as a client of the public parts, ours or the user's."""

import pytest
import torch
from botorch.acquisition import PosteriorMean
from botorch.models import SingleTaskGP
from gpytorch.kernels import RBFKernel

from benchmarks.speed import synthetic
from benchmarks.speed.recount import recount
from fabolas_botorch import EntropySearchPerCost, FabolasCostModel, FabolasModel, Tuner, recommend
from tests.tuning.toys import REPEATABLE, SQUARE, advance, distance, run


def test_its_models_are_the_public_ones_behind_its_predictions():
    result = run(max_trials=14)
    assert (type(result.model), type(result.cost_model)) == (FabolasModel, FabolasCostModel)
    X, prediction = result.encode(result.best_config), result.predict(result.best_config)
    assert recommend(result.model, maximize=False)[0].equal(X[0])
    assert result.cost_model.expected_cost(X).item() == pytest.approx(prediction.seconds)
    draws = result.model.posterior(X, observation_noise=True).rsample(torch.Size([4000]))
    assert prediction.lower < draws.median() < prediction.upper


def test_it_explores_where_brute_force_finds_much_information_per_second(monkeypatch):
    built, build = [], EntropySearchPerCost.__init__

    def spy(self, *arguments, **options):
        build(self, *arguments, **options)
        built.append(self)

    monkeypatch.setattr(EntropySearchPerCost, "__init__", spy)
    shares = []
    for seed in range(4):
        tuner = Tuner(synthetic.space(2), strategy="paper-short", seed=seed, overhead=5.0)
        tuner.add(synthetic.frame(12 + seed, 2))
        trial, x = tuner.ask(), built[-1].representers
        sizes = (x.new_full((len(x), 1), s) for s in (1 / 64, 1 / 8, 1))
        rivals = [torch.cat([x, s], -1) for s in sizes]
        X = torch.cat([tuner.encode(trial.config, trial.fraction), *rivals])
        gain = recount(tuner.model, x, X, 256, 8, maximize=False)
        rate = gain / (tuner.cost_model.expected_cost(X) + 5.0)
        shares.append(rate[0] / rate.max())
    assert min(shares) > 0.7


@pytest.mark.parametrize(
    "make_model",
    [SingleTaskGP, lambda X, y: FabolasModel.for_losses(X, y, covar_module=RBFKernel())],
)
def test_a_users_model_is_fitted_and_used(make_model):
    result = run(max_trials=16, model=make_model)
    assert any(type(module) is RBFKernel for module in result.model.modules())
    assert len(result.model.posterior(result.encode(result.best_config)).mean) > 1
    assert distance(result.best_config) < 0.2


def test_a_users_acquisition_picks_every_trial_after_the_design():
    def worst_first(model, cost_model, bounds, X_pending):
        return PosteriorMean(model)

    tuner = Tuner(SQUARE, acquisition=worst_first, **REPEATABLE)
    advance(tuner, 12)
    design, later = (rows for _, rows in tuner.trials.groupby("purpose"))
    assert later.loss.min() > design.loss.median()


def test_a_users_acquisition_is_told_of_running_trials():
    seen = []

    def make(model, cost_model, bounds, X_pending):
        seen.append(X_pending)
        return EntropySearchPerCost(model, cost_model, bounds, "auto", False, num_samples=32)

    tuner = Tuner(synthetic.space(2), acquisition=make, **REPEATABLE)
    tuner.add(synthetic.frame(12, 2))
    first, _ = tuner.ask(), tuner.ask()
    assert seen[0] is None
    assert seen[1].allclose(tuner.encode(first.config, first.fraction))


def test_an_edit_to_the_tuners_model_changes_its_predictions():
    tuner = Tuner(SQUARE, **REPEATABLE)
    advance(tuner, 8)
    before = tuner.predict({"x": 0.0, "y": 0.0})
    next(tuner.model.covar_module.parameters()).data -= 3
    assert tuner.predict({"x": 0.0, "y": 0.0}) != before


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"model": SingleTaskGP(*synthetic.observations(3, 2)[:2])}, TypeError, "model must be a"),
        ({"model": lambda X, loss: SingleTaskGP(X, -loss)}, ValueError, "lower is better"),
        ({"acquisition": lambda *_: None}, TypeError, "acquisition must return"),
    ],
)
def test_a_part_that_it_would_misread_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        run(max_trials=12, **options)
