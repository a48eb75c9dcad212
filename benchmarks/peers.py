"""The other tuners. Each calls `evaluate(config, fraction) -> (loss, seconds)` until it raises."""

import copy
import datetime
import functools
import itertools
import logging
import math
import tempfile
import time
from pathlib import Path

from ConfigSpace import CategoricalHyperparameter, UniformIntegerHyperparameter

ETA = 3  # the halving rate that DEHB, SMAC and Hyperband's authors all default to
FLAML_PATIENCE = 5  # seconds without a suggestion: once it has converged, it gives None for ever


def seeded(space, seed):
    space = copy.deepcopy(space)
    space.seed(seed)
    return space


def random_search(problem, seed, evaluate):
    space = seeded(problem.space, seed)
    while True:
        evaluate(dict(space.sample_configuration()), 1.0)


def make_dehb(problem, seed, folder, least, most):
    from dehb import DEHB

    return DEHB(
        cs=seeded(problem.space, seed),
        min_fidelity=least,
        max_fidelity=most,
        eta=ETA,
        n_workers=1,
        seed=seed,
        output_path=folder,
        save_freq="end",
        log_level="ERROR",
    )


def dehb(problem, seed, evaluate):
    with tempfile.TemporaryDirectory() as folder:
        tuner = make_dehb(problem, seed, folder, problem.min_fraction, 1.0)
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


def rungs(problem):
    top = int(math.log(1 / problem.min_fraction, ETA) + 1e-9)
    return [float(ETA) ** (rung - top) for rung in range(top + 1)]


def is_active(name, values, space):
    return all(values[c.parent.name] in c.values for c in space.parent_conditions_of[name])


def suggest(trial, space):
    """Ask an Optuna trial for the active parameters of a ConfigSpace space."""
    config = {}
    for name, parameter in space.items():
        if not is_active(name, config, space):
            continue
        if isinstance(parameter, CategoricalHyperparameter):
            config[name] = trial.suggest_categorical(name, parameter.choices)
        else:
            whole = isinstance(parameter, UniformIntegerHyperparameter)
            draw = trial.suggest_int if whole else trial.suggest_float
            config[name] = draw(name, parameter.lower, parameter.upper, log=parameter.log)
    return config


def optuna(problem, seed, evaluate, first=(), *, sampler, halving=False):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(
        sampler=getattr(optuna.samplers, sampler)(seed=seed),
        # Without the bootstrap, the first trial goes on to the full data, however bad it is.
        pruner=optuna.pruners.SuccessiveHalvingPruner(
            min_resource=1, reduction_factor=ETA, bootstrap_count=ETA
        ),
    )
    for config in first:
        study.enqueue_trial(config)
    while True:
        trial = study.ask()
        config = suggest(trial, problem.space)
        for rung, fraction in enumerate(rungs(problem) if halving else [1.0]):
            loss, _ = evaluate(config, fraction)
            trial.report(loss, ETA**rung)
            if fraction < 1 and trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, loss)


def flaml(problem, seed, evaluate, first=None):
    from flaml import BlendSearch, tune

    logging.getLogger("flaml").setLevel(logging.ERROR)
    tuner = BlendSearch(
        metric="loss",
        mode="min",
        space=flat_space(problem.space, tune, exclusive=True),
        resource_attr="fraction",
        min_resource=problem.min_fraction,
        max_resource=1.0,
        reduction_factor=4,
        cost_attr="seconds",
        points_to_evaluate=first,
        seed=seed,
    )
    answered = time.process_time()
    for trial in map(str, itertools.count()):
        if time.process_time() - answered > FLAML_PATIENCE:
            return
        if (values := tuner.suggest(trial)) is not None:
            answered = time.process_time()
            loss, seconds = evaluate(active(values, problem.space), values["fraction"])
            flat = {f"config/{name}": value for name, value in values.items()}
            tuner.on_trial_complete(
                trial, {"loss": loss, "seconds": seconds, "config": values} | flat
            )


def asha_cqr(problem, seed, evaluate):
    from syne_tune import config_space
    from syne_tune.backend.trial_status import Trial
    from syne_tune.optimizer.baselines import ASHACQR

    sizes = rungs(problem)
    space = flat_space(problem.space, config_space, exclusive=False)
    tuner = ASHACQR(space, "loss", "rung", ETA ** (len(sizes) - 1), random_seed=seed)
    for number in itertools.count():
        trial = Trial(number, tuner.suggest().config, datetime.datetime.now())
        tuner.on_trial_add(trial)
        for rung, fraction in enumerate(sizes):
            loss, _ = evaluate(active(trial.config, problem.space), fraction)
            if tuner.on_trial_result(trial, {"loss": loss, "rung": ETA**rung}) == "STOP":
                break
        tuner.on_trial_remove(trial)


def flat_space(space, library, exclusive):
    """In the terms that FLAML and Syne Tune share, but for whether `randint` excludes its end."""

    def domain(p):
        if isinstance(p, CategoricalHyperparameter):
            return library.choice(list(p.choices))
        if isinstance(p, UniformIntegerHyperparameter):
            return (library.lograndint if p.log else library.randint)(p.lower, p.upper + exclusive)
        return (library.loguniform if p.log else library.uniform)(p.lower, p.upper)

    return {name: domain(parameter) for name, parameter in space.items()}


def active(values, space):
    return {name: values[name] for name in space if is_active(name, values, space)}


PEERS = {
    "dehb": dehb,
    "tpe-halving": functools.partial(optuna, sampler="TPESampler", halving=True),
    "random-halving": functools.partial(optuna, sampler="RandomSampler", halving=True),
    "flaml": flaml,
    "asha-cqr": asha_cqr,
    "optuna-tpe": functools.partial(optuna, sampler="TPESampler"),
    "optuna-gp": functools.partial(optuna, sampler="GPSampler"),
}
OTHER_PEERS = {"smac": smac, "random": random_search}
