"""A program written against commit d56909d. Run there, it wrote its fixture: do not edit it."""

import functools
import sys
from pathlib import Path

import torch
from botorch.models import ModelListGP

from fabolas_botorch import (
    EarlierModels,
    EntropySearchPerCost,
    FabolasCostModel,
    FabolasModel,
    fit_mcmc,
    optimize_batched_acqf,
    recommend,
)

FIXTURE = Path(__file__).parent / "fixtures" / "d56909d.pt"
X = torch.quasirandom.SobolEngine(3).draw(15, dtype=torch.float64)[1:]
X, AT = X[:12], torch.cat([X[12:], X.new_tensor([[0.3, 0.4, 1.0]])])
LOSS = 0.1 + (X[:, :2] - 0.3).square().sum(-1, keepdim=True) - X[:, 2:].log() / 9
COST, LATENCY = 60 * X[:, 2:], 1 + 10 * X[:, :1] * X[:, 2:].sqrt()
# Only 1/64 of the rows has run, and there all losses are near 0.25.
FLAT = torch.cat([X[:, :2], torch.full_like(X[:, 2:], 1 / 64)], dim=-1), 0.25 + X[:, :1] / 500
BRIEFLY = {"num_samples": 2, "num_chains": 2, "warmup_steps": 5, "num_draws": 4, "seed": 0}


@functools.cache
def saved():
    return torch.load(FIXTURE)["models"] if __name__ != "__main__" else {}


def earlier(*names):
    """Load the earlier runs' ensembles, as a user does before loading a model that uses them."""
    models = [MODELS[name]() for name in names]
    for name, model in zip(names, models, strict=True):
        model.load_state_dict(saved()[name][1][0])
    return EarlierModels(models, fractions=[0.5] * len(names))


def two_runs(values):
    return X.view(2, 6, 3), values.view(2, 6, 1)


MODELS = {
    "losses": lambda: FabolasModel.for_losses(X, LOSS),
    "flat losses at one size": lambda: FabolasModel.for_losses(*FLAT),
    "outcomes": lambda: FabolasModel.for_outcomes(X, LATENCY),
    "signed outcomes": lambda: FabolasModel.for_outcomes(X, LATENCY - 4),
    "cost": lambda: FabolasCostModel(X, COST),
    "losses after one run": lambda: FabolasModel.for_losses(
        X[:6], 3 * LOSS[:6], earlier=earlier("losses")
    ),
    "losses after two runs": lambda: FabolasModel.for_losses(
        X[:4], LOSS[:4], earlier=earlier("losses", "flat losses at one size")
    ),
    "outcomes after one run": lambda: FabolasModel.for_outcomes(
        X[:4], 2 * LATENCY[:4], earlier=earlier("outcomes")
    ),
    "cost after one run": lambda: FabolasCostModel(X[:4], 2 * COST[:4], earlier=earlier("cost")),
    "a batch of losses": lambda: FabolasModel.for_losses(*two_runs(LOSS)),
    "a batch of outcomes": lambda: FabolasModel.for_outcomes(*two_runs(LATENCY)),
    "a batch of costs": lambda: FabolasCostModel(*two_runs(COST)),
}


def moments(model):
    posterior = model.posterior(AT, observation_noise=True)
    return posterior.mean.detach(), posterior.variance.detach()


def saved_models():
    for name, make in MODELS.items():
        shaken, ensemble = make(), make()
        for parameter in shaken.parameters():
            parameter.data += 0.3 * torch.randn_like(parameter)
        fit_mcmc(ensemble, **BRIEFLY)
        saved()[name] = [(model.state_dict(), moments(model)) for model in (shaken, ensemble)]
    return saved()


def loop():
    bounds, effort = X.new_tensor([[0, 0, 1 / 64], [1, 1, 1]]), {"num_samples": 32, "seed": 0}
    both = ModelListGP(MODELS["losses"](), MODELS["outcomes"]())
    fit_mcmc(both, **BRIEFLY)
    constraints = [lambda Y: Y[..., 1] - 8]
    limited = EntropySearchPerCost(both, None, bounds, constraints=constraints, **effort)
    today, runs = MODELS["losses after one run"](), MODELS["a batch of losses"]()
    fit_mcmc(today, **BRIEFLY)
    fit_mcmc(runs, **BRIEFLY)
    batched = EntropySearchPerCost(runs, MODELS["a batch of costs"](), bounds, **effort)
    tensors = [
        limited(AT[:, None]),
        *recommend(both, constraints=constraints),
        today.mean_module.weights[:, -1],
        *optimize_batched_acqf(batched, bounds, raw_samples=8, steps=1),
        *recommend(runs),
    ]
    return [tuple(tensor.shape) for tensor in tensors]


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.save({"models": saved_models(), "loop": loop()}, sys.argv[1])
