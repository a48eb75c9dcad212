"""Plain BoTorch loops: ours, and two of BoTorch's own.

All but one start from the same cheap design. They see a category as one number, which is rounded.
"""

import functools

import torch
from botorch.acquisition import (
    FixedFeatureAcquisitionFunction,
    InverseCostWeightedUtility,
    PosteriorMean,
    qMultiFidelityKnowledgeGradient,
)
from botorch.acquisition.max_value_entropy_search import qMultiFidelityLowerBoundMaxValueEntropy
from botorch.fit import fit_gpytorch_mll
from botorch.models import GenericDeterministicModel, SingleTaskGP, SingleTaskMultiFidelityGP
from botorch.optim import optimize_acqf
from gpytorch.mlls import ExactMarginalLogLikelihood

from fabolas_botorch import (
    FabolasCostModel,
    FabolasModel,
    fit_mcmc,
    next_trials,
    recommend,
)
from fabolas_botorch.space import Space

DESIGN = 8
KG_FANTASIES = 16


def short_loop_step(train_X, train_loss, train_cost, bounds, seconds_left, last):
    """The README's loop."""
    model = FabolasModel.for_losses(train_X, train_loss)
    cost_model = FabolasCostModel(train_X, train_cost)
    fit_mcmc(model, warm_start=last[0])
    fit_mcmc(cost_model, warm_start=last[1])
    x, _ = recommend(model)
    return next_trials(model, cost_model, bounds, seconds_left=seconds_left), x, (model, cost_model)


def stock_step(make_acquisition, train_X, train_loss, train_cost, bounds, *_):
    """BoTorch's models get their best scales: log fraction, log loss and log cost."""
    d, span = train_X.shape[1] - 1, -bounds[0, -1].log()
    X = torch.cat([train_X[:, :d], 1 + train_X[:, d:].log() / span], dim=-1)
    cube = torch.stack([torch.zeros_like(X[0]), torch.ones_like(X[0])])
    model = _fitted(SingleTaskMultiFidelityGP(X, -train_loss.log(), data_fidelities=[d]))
    log_cost = _fitted(SingleTaskGP(X, train_cost.log()))
    seconds = GenericDeterministicModel(lambda X: log_cost.posterior(X).mean.exp())
    acqf = make_acquisition(model, InverseCostWeightedUtility(seconds), cube)
    candidate, _ = optimize_acqf(acqf, cube, q=1, num_restarts=4, raw_samples=128)
    candidate[:, d] = (span * (candidate[:, d] - 1)).exp()
    return candidate, train_X[model.posterior(_at_target(X)).mean.argmax()], (None, None)


def gibbon(model, utility, cube):
    points = torch.rand(1000, cube.shape[1], dtype=cube.dtype)
    return qMultiFidelityLowerBoundMaxValueEntropy(
        model, points, cost_aware_utility=utility, project=_at_target
    )


def knowledge_gradient(model, utility, cube):
    d = cube.shape[1] - 1
    on_full_data = FixedFeatureAcquisitionFunction(PosteriorMean(model), d + 1, [d], [1.0])
    _, best = optimize_acqf(on_full_data, cube[:, :d], q=1, num_restarts=4, raw_samples=128)
    return qMultiFidelityKnowledgeGradient(
        model, KG_FANTASIES, current_value=best, cost_aware_utility=utility, project=_at_target
    )


def loop(step, problem, seed, clock, tuners_design=False):
    def config_of(x):
        return space.config(space.numbers(space.snap(x[None, :-1]))[0].tolist())

    def rounded(X):
        return torch.cat([space.snap(X[:, :-1]).nan_to_num(0.5), X[:, -1:]], dim=-1)

    torch.manual_seed(seed)
    space, d = Space(problem.space, torch.device("cpu")), len(problem.space)
    bounds = torch.tensor([[0] * d + [problem.min_fraction], [1] * (d + 1)], dtype=torch.float64)
    X = torch.quasirandom.SobolEngine(d + 1, scramble=True).draw(DESIGN, dtype=torch.float64)
    if tuners_design:  # That is the centre and three more points.
        X = torch.cat([torch.full_like(X[:1], 0.5), X[:3]])
    X[:, -1] = problem.min_fraction
    X = rounded(X)
    results, last = [clock.evaluate(config_of(x), problem.min_fraction) for x in X], (None, None)
    while True:
        with clock.paused():
            seconds_left = problem.budget - clock.now
        loss, cost = X.new_tensor(results).split(1, dim=-1)
        candidate, best, last = step(X, loss, cost, bounds, seconds_left, last)
        clock.recommend(config_of(best))
        if len(candidate) == 0:
            return
        X = torch.cat([X, rounded(candidate)])
        results.append(clock.evaluate(config_of(X[-1]), float(X[-1, -1])))


def _fitted(model):
    return fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model)).model


def _at_target(X):
    return torch.cat([X[..., :-1], torch.ones_like(X[..., -1:])], dim=-1)


STEPS = {
    "short-loop": short_loop_step,
    "gibbon": functools.partial(stock_step, gibbon),
    "kg": functools.partial(stock_step, knowledge_gradient),
}
LOOPS = {name: functools.partial(loop, step) for name, step in STEPS.items()}
LOOPS["short-design"] = functools.partial(loop, short_loop_step, tuners_design=True)
DESIGNS = dict.fromkeys(STEPS, DESIGN) | {"short-design": 4}  # trials before the first step
