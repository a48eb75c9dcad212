"""Race with rows and epochs both free, against tuners that stop early and resume."""

import datetime
import functools
import itertools
import tempfile

from benchmarks import peers
from benchmarks.race import race
from benchmarks.tables import EPOCH_TABLES
from fabolas_botorch import Tuner

# Each tuner calls `train(config, fraction, first, last) -> (a loss for each epoch, seconds)`.


def ours(problem, seed, train, recommend, *, rows=True, epochs=True):
    tuner = Tuner(
        problem.space,
        min_fraction=problem.min_fraction if rows else 1,
        max_epochs=problem.max_epochs if epochs else None,
        budget=problem.budget,
        seed=seed,
    )
    while not tuner.finished:
        trial = tuner.ask()
        first = trial.resumes.epochs + 1 if trial.resumes else 1
        last = trial.epochs or problem.max_epochs
        losses, seconds = train(trial.config, trial.fraction, first, last)
        tuner.tell(trial, losses if epochs else min(losses), seconds)
        recommend(tuner.best_config)


def optuna(problem, seed, train, *, pruner):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    pruners = {
        # By default, the first several trials would run to the end, however bad they are.
        "hyperband": optuna.pruners.HyperbandPruner(1, problem.max_epochs, bootstrap_count=1),
        "median": optuna.pruners.MedianPruner(n_startup_trials=1),
    }
    sampler = optuna.samplers.TPESampler(seed=seed)
    study = optuna.create_study(sampler=sampler, pruner=pruners[pruner], study_name=str(seed))
    while True:
        trial, losses = study.ask(), []
        config = peers.suggest(trial, problem.space)
        for epoch in range(1, problem.max_epochs + 1):
            losses += train(config, 1.0, epoch, epoch)[0]
            trial.report(min(losses), epoch)
            if epoch < problem.max_epochs and trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, min(losses))


def dehb(problem, seed, train):
    curves = {}
    with tempfile.TemporaryDirectory() as folder:
        tuner = peers.make_dehb(problem, seed, folder, 1, problem.max_epochs)
        while True:
            job, seconds = tuner.ask(), 0.0
            config, last = dict(job["config"]), round(job["fidelity"])
            curve = curves.setdefault(str(config), [])
            if len(curve) < last:
                losses, seconds = train(config, 1.0, len(curve) + 1, last)
                curve += losses
            tuner.tell(job, {"fitness": min(curve[:last]), "cost": seconds})


def asha_cqr(problem, seed, train):
    from syne_tune import config_space
    from syne_tune.backend.trial_status import Trial
    from syne_tune.optimizer.baselines import ASHACQR

    space = peers.flat_space(problem.space, config_space, exclusive=False)
    tuner = ASHACQR(space, "loss", "epoch", problem.max_epochs, random_seed=seed)
    for number in itertools.count():
        trial, losses = Trial(number, tuner.suggest().config, datetime.datetime.now()), []
        tuner.on_trial_add(trial)
        for epoch in range(1, problem.max_epochs + 1):
            losses += train(peers.active(trial.config, problem.space), 1.0, epoch, epoch)[0]
            if tuner.on_trial_result(trial, {"loss": min(losses), "epoch": epoch}) == "STOP":
                break
        tuner.on_trial_remove(trial)


PEERS = {
    "tpe-hyperband": functools.partial(optuna, pruner="hyperband"),
    "tpe-median": functools.partial(optuna, pruner="median"),
    "dehb": dehb,
    "asha-cqr": asha_cqr,
}
OURS = {
    "auto": ours,
    "rows-only": functools.partial(ours, epochs=False),
    "epochs-only": functools.partial(ours, rows=False),
}


def tune(tuner, problem, seed, clock):
    if tuner in PEERS:
        PEERS[tuner](problem, seed, clock.train)
    else:
        OURS[tuner](problem, seed, clock.train, clock.recommend)


if __name__ == "__main__":
    race(__doc__, tune, EPOCH_TABLES, [*PEERS, "rows-only", "epochs-only"], "results/epochs")
