"""A smooth problem of any size, for timing."""

import math

import pandas as pd
import torch

from fabolas_botorch import FabolasCostModel, FabolasModel, fit_mcmc
from fabolas_botorch.benchmark import Problem

MIN_FRACTION = 1 / 256


def loss_and_cost(X):
    x, s = X[..., :-1], X[..., -1:]
    bowl = (x - 0.3).square().mean(-1, keepdim=True) + 0.02 * (9 * x).sin().mean(-1, keepdim=True)
    return 0.1 + bowl * (1 - 0.1 * s.log()) - 0.03 * s.log(), 100 * s * (1 + x[..., :1])


def problem(dims):
    """Return it for `compare`. Its regrets are from a bound, which shifts them all alike."""
    loss, cost = (lambda X, i=i: loss_and_cost(X)[i].squeeze(-1) for i in range(2))
    cube = [[0.0] * (dims + 1), [1.0] * (dims + 1)]
    return Problem.from_function(loss, cost, bounds=cube, optimal_value=0.08)


def points(count, dims, seed=0):
    X = torch.rand(count, dims + 1, dtype=torch.float64, generator=torch.manual_seed(seed))
    X[:, -1] = MIN_FRACTION ** X[:, -1].sqrt()
    return X


def observations(count, dims, seed=0):
    X = points(count, dims, seed)
    loss, cost = loss_and_cost(X)
    noise = torch.randn(2, count, 1, dtype=torch.float64)
    return X, loss + 0.005 * noise[0], cost * (0.05 * noise[1]).exp()


def bounds(dims):
    return torch.tensor([[0.0] * dims + [MIN_FRACTION], [1.0] * (dims + 1)], dtype=torch.float64)


def ensembles(count, dims, members, device="cpu", dtype=torch.float64):
    X, loss, cost = (part.to(device, dtype) for part in observations(count, dims))
    models = FabolasModel(X, -loss), FabolasCostModel(X, cost)
    for model in models:
        fit_mcmc(model, num_samples=members, num_chains=8, warmup_steps=20, num_draws=8, seed=0)
    return models


def space(dims):
    return {f"x{i}": (0.0, 1.0) for i in range(dims)}


def objective(config, fraction):
    X = torch.tensor([*(config[f"x{i}"] for i in range(len(config))), fraction])
    loss, cost = loss_and_cost(X)
    return loss.item() + 0.005 * math.sin(1e4 * X.sum()), cost.item()


def frame(count, dims):
    names = [*(f"param_{name}" for name in space(dims)), "fraction", "loss", "cost"]
    return pd.DataFrame(torch.cat(observations(count, dims), dim=-1).numpy(), columns=names)
