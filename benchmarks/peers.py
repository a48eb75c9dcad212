"""The other tuners. Each calls `evaluate(config, fraction) -> (loss, seconds)` until it raises."""

import copy
import functools
import math
import tempfile
from pathlib import Path

import numpy as np
from ConfigSpace import CategoricalHyperparameter, UniformIntegerHyperparameter

ETA = 3  # the halving rate that DEHB, SMAC and Hyperband's authors all default to


def seeded(space, seed):
    space = copy.deepcopy(space)
    space.seed(seed)
    return space


def random_search(problem, seed, evaluate):
    space = seeded(problem.space, seed)
    while True:
        evaluate(dict(space.sample_configuration()), 1.0)


def dehb(problem, seed, evaluate):
    from dehb import DEHB

    with tempfile.TemporaryDirectory() as folder:
        tuner = DEHB(
            cs=seeded(problem.space, seed),
            min_fidelity=problem.min_fraction,
            max_fidelity=1.0,
            eta=ETA,
            n_workers=1,
            seed=seed,
            output_path=folder,
            save_freq="end",
            log_level="ERROR",
        )
        while True:
            job = tuner.ask()
            loss, cost = evaluate(dict(job["config"]), float(job["fidelity"]))
            tuner.tell(job, {"fitness": loss, "cost": cost})


def smac(problem, seed, evaluate):
    from smac import MultiFidelityFacade, Scenario
    from smac.runhistory import TrialValue

    with tempfile.TemporaryDirectory() as folder:
        scenario = Scenario(
            seeded(problem.space, seed),
            deterministic=True,
            n_trials=100_000,
            min_budget=problem.min_fraction,
            max_budget=1.0,
            seed=seed,
            output_directory=Path(folder),
        )
        # The facade's default design has 10 points a dimension, more than some budgets buy.
        design = MultiFidelityFacade.get_initial_design(scenario, n_configs=10)
        tuner = MultiFidelityFacade(
            scenario, lambda config, seed, budget: 0.0, initial_design=design, logging_level=40
        )
        while True:
            job = tuner.ask()
            loss, cost = evaluate(dict(job.config), job.budget)
            tuner.tell(job, TrialValue(loss, time=cost), save=False)


def suggest(trial, space):
    """Ask an Optuna trial for the active parameters of a ConfigSpace space."""
    config = {}
    for name, parameter in space.items():
        if not all(config[c.parent.name] in c.values for c in space.parent_conditions_of[name]):
            continue
        if isinstance(parameter, CategoricalHyperparameter):
            config[name] = trial.suggest_categorical(name, parameter.choices)
        else:
            whole = isinstance(parameter, UniformIntegerHyperparameter)
            draw = trial.suggest_int if whole else trial.suggest_float
            config[name] = draw(name, parameter.lower, parameter.upper, log=parameter.log)
    return config


def optuna(problem, seed, evaluate, *, sampler, halving=False, wait=0):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(
        sampler=getattr(optuna.samplers, sampler)(seed=seed),
        pruner=optuna.pruners.SuccessiveHalvingPruner(
            min_resource=1, reduction_factor=ETA, bootstrap_count=wait
        ),
    )
    top = int(math.log(1 / problem.min_fraction, ETA) + 1e-9) if halving else 0
    while True:
        trial = study.ask()
        config = suggest(trial, problem.space)
        for rung in range(top + 1):
            loss, _ = evaluate(config, float(ETA) ** (rung - top))
            trial.report(loss, ETA**rung)
            if rung < top and trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, loss)


def gibbon(problem, seed, evaluate):
    """BoTorch's stock multi-fidelity GIBBON, given log fraction, log loss and a fitted cost."""
    import torch
    from botorch.acquisition import InverseCostWeightedUtility
    from botorch.acquisition.max_value_entropy_search import qMultiFidelityLowerBoundMaxValueEntropy
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import GenericDeterministicModel, SingleTaskGP, SingleTaskMultiFidelityGP
    from botorch.optim import optimize_acqf
    from ConfigSpace import Configuration
    from gpytorch.mlls import ExactMarginalLogLikelihood

    def run(x):
        config = dict(Configuration(problem.space, vector=x[:-1].numpy()))
        return np.log(evaluate(config, problem.min_fraction ** (1 - x[-1].item())))

    def fitted(model):
        return fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model)).model

    def seconds(log_cost, X):
        return log_cost.posterior(X).mean.exp()

    torch.manual_seed(seed)
    d = len(problem.space)
    bounds = torch.tensor([[0.0], [1.0]], dtype=torch.float64).expand(2, d + 1)
    X = torch.rand(10, d + 1, dtype=torch.float64)
    X[:, -1] /= 3  # a cheap start
    results = [run(x) for x in X]
    while True:
        loss, cost = torch.tensor(np.array(results)).split(1, dim=-1)
        cost_model = functools.partial(seconds, fitted(SingleTaskGP(X, cost)))
        acqf = qMultiFidelityLowerBoundMaxValueEntropy(
            fitted(SingleTaskMultiFidelityGP(X, -loss, data_fidelities=[d])),
            candidate_set=torch.rand(1000, d + 1, dtype=torch.float64),
            cost_aware_utility=InverseCostWeightedUtility(GenericDeterministicModel(cost_model)),
            project=lambda X: torch.cat([X[..., :-1], torch.ones_like(X[..., -1:])], dim=-1),
        )
        x, _ = optimize_acqf(acqf, bounds, q=1, num_restarts=4, raw_samples=256)
        X = torch.cat([X, x])
        results.append(run(x[0]))


PEERS = {
    "random": random_search,
    "dehb": dehb,
    "optuna-tpe": functools.partial(optuna, sampler="TPESampler"),
    "optuna-halving": functools.partial(optuna, sampler="TPESampler", halving=True),
    # By default the first trial is promoted all the way to the full data, however bad it is.
    "optuna-halving-wait": functools.partial(optuna, sampler="TPESampler", halving=True, wait=ETA),
    "optuna-gp": functools.partial(optuna, sampler="GPSampler"),
    "smac": smac,
    "gibbon": gibbon,
}
