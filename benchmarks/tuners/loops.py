"""The README's BoTorch loop, alone for the race and on a batch of runs for timing."""

import torch

from fabolas_botorch import FabolasCostModel, FabolasModel, fit_mcmc, next_trials, recommend
from fabolas_botorch.space import Space


def step(train_X, train_loss, train_cost, bounds, seconds_left, last):
    """Return the next trial, the incumbent, and the models, which are `last` at the next step."""
    model = FabolasModel.for_losses(train_X, train_loss)
    cost_model = FabolasCostModel(train_X, train_cost)
    fit_mcmc(model, warm_start=last[0])
    fit_mcmc(cost_model, warm_start=last[1])
    x, _ = recommend(model)
    return next_trials(model, cost_model, bounds, seconds_left=seconds_left), x, (model, cost_model)


def loop(clock, seed, design, with_centre):
    """It knows only the bounds of the space, so it rounds each trial itself."""

    def config_of(x):
        return space.config(space.numbers(space.snap(x[None, :-1]))[0].tolist())

    def rounded(X):
        return torch.cat([space.snap(X[:, :-1]).nan_to_num(0.5), X[:, -1:]], dim=-1)

    torch.manual_seed(seed)
    job, last = clock.job, (None, None)
    space, d = Space(job.space, torch.device("cpu")), len(job.space)
    bounds = space.tensor([[0] * d + [job.min_fraction], [1] * (d + 1)])
    X = torch.quasirandom.SobolEngine(d + 1, scramble=True).draw(design, dtype=torch.float64)
    if with_centre:
        X = torch.cat([torch.full_like(X[:1], 0.5), X[:-1]])
    X[:, -1] = job.min_fraction
    X = rounded(X)
    results = [clock.evaluate(config_of(x), job.min_fraction) for x in X]
    while True:
        loss, cost = X.new_tensor(results).split(1, dim=-1)
        candidate, best, last = step(X, loss, cost, bounds, job.budget - clock.now, last)
        clock.recommend(config_of(best))
        if len(candidate) == 0:
            return
        X = torch.cat([X, rounded(candidate)])
        results.append(clock.evaluate(config_of(X[-1]), float(X[-1, -1])))
