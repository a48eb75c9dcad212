"""A program written against commit 51e0a08. Run there, it wrote the fixtures: do not edit it."""

import sys

import torch
from botorch.models.transforms import Normalize
from botorch.optim import optimize_acqf

from fabolas_botorch import (
    EntropySearchPerCost,
    FabolasCostModel,
    FabolasModel,
    Tuner,
    fit_mcmc,
    minimize,
)
from fabolas_botorch.kernels import CostBasis

X = torch.quasirandom.SobolEngine(3).draw(21, dtype=torch.float64)[1:]
X, AT = X[:16], X[16:]
Y, COST = -(X[:, :2] - 0.3).square().sum(-1, keepdim=True) + X[:, 2:].log() / 9, 1 + 9 * X[:, 2:]

MODELS = {
    "default": lambda: FabolasModel(X, Y),
    "residual": lambda: FabolasModel(X, Y, basis=CostBasis(epsilon=0.01), residual=True),
    "known noise": lambda: FabolasModel(X, Y, torch.full_like(Y, 1e-3), log_scale=False),
    "own basis": lambda: FabolasModel(X, Y, basis=lambda s: (1, s, s**2), fraction_dim=0),
    "normalised": lambda: FabolasModel(X, Y, input_transform=Normalize(3)),
    "cost": lambda: FabolasCostModel(X, COST),
}


def moments(model):
    posterior = model.posterior(AT, observation_noise=True)
    return posterior.mean.detach(), posterior.variance.detach()


def saved_models():
    saved = {}
    for name, make in MODELS.items():
        point, ensemble = make(), make()
        for parameter in point.parameters():
            parameter.data += 0.3 * torch.randn_like(parameter)
        fit_mcmc(ensemble, num_samples=3, num_chains=3, warmup_steps=5, num_draws=4, seed=0)
        saved[name] = [(model.state_dict(), moments(model)) for model in (point, ensemble)]
    return saved


def loop():
    model, cost_model = FabolasModel(X, Y, residual=True), FabolasCostModel(X, COST)
    report = fit_mcmc(model, "hmc", num_samples=4, num_chains=4, warmup_steps=5, num_draws=4)
    again = FabolasModel(X, Y, residual=True)
    fit_mcmc(again, warm_start=model, num_samples=4)
    bounds = torch.tensor([[0, 0, 1 / 64], [1, 1, 1]], dtype=torch.float64)
    acqf = EntropySearchPerCost(
        again, cost_model, bounds, 1.0, True, num_representers=9, num_samples=64, num_fantasies=6
    )
    candidate, _ = optimize_acqf(acqf, bounds, 1, 1, 8, options={"maxiter": 3})

    def objective(config, fraction):
        return config["x"] ** 2 + 1 / fraction, fraction

    result = minimize(objective, {"x": (-1.0, 1.0)}, max_trials=5, seed=0, progress=False)
    with Tuner({"x": (-1.0, 1.0)}, strategy="paper-short", overhead=0.1) as tuner:
        tuner.add(result.trials)
        tuner.tell(tuner.ask(), 1.0, cost=2.0)
    return {
        "samples": {name: tuple(samples.shape) for name, samples in report.samples.items()},
        "r_hat": list(report.r_hat),
        "shapes": [tuple(t.shape) for t in (candidate, acqf.representers, acqf.p_min)],
        "gain": tuple(acqf.information_gain(X[:, None]).shape),
        "cost": tuple(cost_model.expected_cost(X).shape),
        "columns": list(tuner.trials.columns),
        "interval": len(tuner.predict(result.best_config, 0.5).interval),
    }


if __name__ == "__main__":
    torch.save({"models": saved_models(), "loop": loop()}, sys.argv[1])
