"""A program written against commit 708efd6. Run there, it wrote its fixture: do not edit it."""

import copy
import itertools
import pickle
import sys

import optuna
import torch
from botorch.acquisition import qLogExpectedImprovement
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize
from gpytorch.kernels import RBFKernel

from fabolas_botorch import (
    EntropySearchPerCost,
    FabolasCostModel,
    FabolasModel,
    Tuner,
    current_trial,
    fit_mcmc,
    maximize,
    recommend,
)
from fabolas_botorch.optuna import FabolasPruner, FabolasSampler

X = torch.quasirandom.SobolEngine(3).draw(21, dtype=torch.float64)[1:]
X, AT = X[:16], X[16:]
LOSS, COST = 0.1 + (X[:, :2] - 0.3).square().sum(-1, keepdim=True) - X[:, 2:].log() / 9, X[:, 2:]
# The first configuration again, on the full data, where it diverges.
DIVERGED = torch.cat([X, X.new_tensor([[0.5, 0.5, 1.0]])]), torch.cat([LOSS, 50 * LOSS[:1]])
BRIEFLY = {"num_samples": 3, "num_chains": 3, "warmup_steps": 5, "num_draws": 4, "seed": 0}


def tuners_model(name, **options):
    with Tuner({"a": (0.0, 1.0), "b": (0.0, 1.0)}, seed=0, **options) as tuner:
        for (a, b, fraction), loss in zip(X[:6].tolist(), LOSS[:6, 0].tolist(), strict=True):
            tuner.enqueue({"a": a, "b": b}, fraction)
            tuner.tell(tuner.ask(), loss, fraction)
        return copy.deepcopy(getattr(tuner, name))


MODELS = {
    "losses": lambda: FabolasModel.for_losses(X, LOSS),
    "negative losses": lambda: FabolasModel.for_losses(X, LOSS - 7),
    "diverged": lambda: FabolasModel.for_losses(*DIVERGED),
    "two fidelities": lambda: FabolasModel.for_losses(X, LOSS, fraction_dim=[1, 2]),
    "normalised": lambda: FabolasModel.for_losses(X, LOSS, input_transform=Normalize(3)),
    "own kernel": lambda: FabolasModel.for_losses(X, LOSS, covar_module=RBFKernel()),
    "paper": lambda: FabolasModel(X, LOSS),
    "cost": lambda: FabolasCostModel(X, COST, residual=True),
    "the tuner's": lambda: tuners_model("model"),
    "the paper strategy's": lambda: tuners_model("model", strategy="paper"),
    "the tuner's cost": lambda: tuners_model("cost_model"),
}


def moments(model):
    posterior = model.posterior(AT, observation_noise=True)
    return posterior.mean.detach(), posterior.variance.detach()


def saved_models():
    saved = {}
    for name, make in MODELS.items():
        shaken, ensemble = make(), make()
        for parameter in shaken.parameters():
            parameter.data += 0.3 * torch.randn_like(parameter)
        fit_mcmc(ensemble, **BRIEFLY)
        saved[name] = [(model.state_dict(), moments(model)) for model in (shaken, ensemble)]
    return saved


def botorch_parts():
    stock, model = SingleTaskGP(X, -LOSS), FabolasModel.for_losses(X, LOSS)
    fit_mcmc(stock, **BRIEFLY)
    report = fit_mcmc(model, **BRIEFLY)
    bounds = X.new_tensor([[0, 0, 1 / 64], [1, 1, 1]])
    acqf = EntropySearchPerCost(model, None, bounds, "auto", False, candidate_set=X[:, :2])
    tensors = [
        pickle.loads(pickle.dumps(stock)).posterior(AT[:, None]).mixture_mean,
        stock.condition_on_observations(AT[:2], LOSS[:2]).posterior(AT).mean,
        qLogExpectedImprovement(stock, 0.0)(AT[:, None]),
        model.posterior(AT).rsample(torch.Size([2])),
        acqf(AT[:, None]),
        *recommend(model, maximize=False),
    ]
    shapes = [tuple(tensor.shape) for tensor in tensors]
    return shapes, tuple(stock.batch_shape), tuple(model.batch_shape), list(report.samples)


def epochs():
    def scores(config, fraction):
        for epoch in itertools.count(1):
            yield {"score": config["x"] - 1 / epoch, "cost": fraction, "id": current_trial().id}

    options = {"max_epochs": 4, "max_paused": 2, "initial": [{"x": 0.2}], "progress": False}
    result = maximize(scores, {"x": (0.0, 1.0)}, max_trials=8, seed=0, overhead=0.1, **options)
    answers = result.best_epochs, result.regret, result.predict(result.best_config, 2, 3).seconds
    shape = tuple(result.encode(result.best_config, 0.5, 2).shape)
    return list(result.trials), [type(a).__name__ for a in answers], shape, *result.importances()


def study():
    def objective(trial):
        x, fraction = trial.suggest_float("x", 0, 1), trial.suggest_float("fraction", 0.1, 1)
        for epoch in range(1, 5):
            trial.report(loss := x + 1 / (epoch * fraction), epoch)
            if trial.should_prune():
                raise optuna.TrialPruned
        return loss

    sampler = FabolasSampler("fraction", None, 0, max_trials=6, max_epochs=4, overhead=0.1)
    study = optuna.create_study(sampler=sampler, pruner=FabolasPruner())
    study.optimize(objective)
    return (
        len(study.trials),
        list(sampler.best_params(study)),
        sampler.best_epochs(study) in range(5),
    )


def loop():
    return {"parts": botorch_parts(), "epochs": epochs(), "study": study()}


if __name__ == "__main__":
    torch.save({"models": saved_models(), "loop": loop()}, sys.argv[1])
