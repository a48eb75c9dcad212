"""Other libraries' tuners. Their resource is the epochs if the job has any, and else the rows."""

import copy
import datetime
import itertools
import logging
import math
import tempfile
import time
from functools import partial

from ConfigSpace import CategoricalHyperparameter, UniformIntegerHyperparameter

ETA = 3  # the halving rate that the authors of Hyperband and DEHB default to
FLAML_PATIENCE = 5  # seconds without a suggestion: once it has converged, it gives None for ever


def least_share(job):
    return 1 / job.max_epochs if job.max_epochs else job.min_fraction


def rungs(job):
    """Return the shares at which a pruner decides, by the step that it is told for each."""
    if job.max_epochs:
        return {epoch: epoch / job.max_epochs for epoch in range(1, job.max_epochs + 1)}
    top = int(math.log(1 / job.min_fraction, ETA) + 1e-9)
    return {ETA**rung: float(ETA) ** (rung - top) for rung in range(top + 1)}


def is_active(name, values, space):
    return all(c.satisfied_by_value(values) for c in space.parent_conditions_of[name])


def active(values, space):
    return {name: values[name] for name in space if is_active(name, values, space)}


def suggest(trial, space):
    """Ask an Optuna trial for the active parameters of a ConfigSpace space."""
    config = {}
    for name, p in space.items():
        if not is_active(name, config, space):
            continue
        if isinstance(p, CategoricalHyperparameter):
            config[name] = trial.suggest_categorical(name, p.choices)
        else:
            whole = isinstance(p, UniformIntegerHyperparameter)
            draw = trial.suggest_int if whole else trial.suggest_float
            config[name] = draw(name, p.lower, p.upper, log=p.log)
    return config


def flat_space(space, library, exclusive):
    """Return the space as FLAML or Syne Tune takes it. Only FLAML's `randint` excludes its end."""

    def domain(p):
        if isinstance(p, CategoricalHyperparameter):
            return library.choice(list(p.choices))
        if isinstance(p, UniformIntegerHyperparameter):
            return (library.lograndint if p.log else library.randint)(p.lower, p.upper + exclusive)
        return (library.loguniform if p.log else library.uniform)(p.lower, p.upper)

    return {name: domain(parameter) for name, parameter in space.items()}


def new_study(sampler, seed, pruner=None, max_step=1):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # By default, each would run its first trials to the end, however bad they are.
    pruners = {
        "halving": optuna.pruners.SuccessiveHalvingPruner(1, ETA, bootstrap_count=ETA),
        "hyperband": optuna.pruners.HyperbandPruner(1, max_step, bootstrap_count=1),
        "median": optuna.pruners.MedianPruner(n_startup_trials=1),
    }
    sampler = getattr(optuna.samplers, sampler)(seed=seed)
    return optuna.create_study(sampler=sampler, pruner=pruners.get(pruner), study_name=str(seed))


def optuna(clock, seed, first=(), *, sampler="TPESampler", pruner=None, size=1.0):
    from optuna.trial import TrialState

    steps = rungs(clock.job) if pruner else {1: size}
    study = new_study(sampler, seed, pruner, max(steps))
    for config in first:
        study.enqueue_trial(config)
    while True:
        config = suggest(trial := study.ask(), clock.job.space)
        for step, share in steps.items():
            trial.report(loss := clock.evaluate(config, share)[0], step)
            if step < max(steps) and trial.should_prune():
                study.tell(trial, state=TrialState.PRUNED)
                break
        else:
            study.tell(trial, loss)


def dehb(clock, seed):
    from dehb import DEHB

    (space := copy.deepcopy(clock.job.space)).seed(seed)
    with tempfile.TemporaryDirectory() as folder:
        shares = {"min_fidelity": least_share(clock.job), "max_fidelity": 1.0, "eta": ETA}
        quiet = {"output_path": folder, "save_freq": "end", "log_level": "ERROR"}
        tuner = DEHB(cs=space, n_workers=1, seed=seed, **shares, **quiet)
        while True:
            trial = tuner.ask()
            loss, cost = clock.evaluate(dict(trial["config"]), float(trial["fidelity"]))
            tuner.tell(trial, {"fitness": loss, "cost": cost})


def flaml(clock, seed):
    from flaml import BlendSearch, tune

    logging.getLogger("flaml").setLevel(logging.ERROR)
    space = clock.job.space
    # FLAML's manual asks for the cheap end of each parameter that drives the cost.
    cheap = {name: p.meta["cheap"] for name, p in space.items() if "cheap" in (p.meta or {})}
    tuner = BlendSearch(
        metric="loss",
        mode="min",
        space=flat_space(space, tune, exclusive=True),
        low_cost_partial_config=cheap,
        resource_attr="share",
        min_resource=least_share(clock.job),
        max_resource=1.0,
        reduction_factor=4,
        cost_attr="seconds",
        seed=seed,
    )
    answered = time.process_time()
    for trial in map(str, itertools.count()):
        if time.process_time() - answered > FLAML_PATIENCE:
            return
        if (values := tuner.suggest(trial)) is not None:
            loss, seconds = clock.evaluate(active(values, space), values["share"])
            facts = {f"config/{name}": value for name, value in values.items()}
            facts |= {"loss": loss, "seconds": seconds, "config": values}
            tuner.on_trial_complete(trial, facts)
            answered = time.process_time()


def asha_cqr(clock, seed):
    from syne_tune import config_space
    from syne_tune.backend.trial_status import Trial
    from syne_tune.optimizer.baselines import ASHACQR

    steps, space = rungs(clock.job), flat_space(clock.job.space, config_space, exclusive=False)
    tuner = ASHACQR(space, "loss", "step", max(steps), random_seed=seed)
    for number in itertools.count():
        trial = Trial(number, tuner.suggest().config, datetime.datetime.now())
        tuner.on_trial_add(trial)
        for step, share in steps.items():
            loss, _ = clock.evaluate(active(trial.config, clock.job.space), share)
            if tuner.on_trial_result(trial, {"loss": loss, "step": step}) == "STOP":
                break
        tuner.on_trial_remove(trial)


PEERS = {
    "flaml": flaml,
    "dehb": dehb,
    "asha-cqr": asha_cqr,
    "tpe-halving": partial(optuna, pruner="halving"),
    "random-halving": partial(optuna, sampler="RandomSampler", pruner="halving"),
    "tpe-hyperband": partial(optuna, pruner="hyperband"),
    "tpe-median": partial(optuna, pruner="median"),
    "optuna-tpe": optuna,
    "optuna-gp": partial(optuna, sampler="GPSampler"),
}
