"""Our strategies, in the form that the races take."""

import functools

import optuna
from ConfigSpace.hyperparameters import IntegerHyperparameter

from fabolas_botorch import Tuner
from fabolas_botorch.optuna import FabolasSampler


def tune(problem, seed, clock, first=(), space=None, **options):
    """Run the configurations in `first` on the full data, and then search."""
    if options.get("earlier") is not None:
        clock.recommend(None)  # This starts the clock, so that fitting the earlier runs is charged.
    tuner = Tuner(
        space or problem.space,
        min_fraction=problem.min_fraction,
        budget=problem.budget,
        seed=seed,
        **options,
    )
    for config in first:
        tuner.enqueue(config, 1.0)
    clock.recommend(tuner.best_config or next(iter(first), None))
    while not tuner.finished:
        trial = tuner.ask()
        tuner.tell(trial, *clock.evaluate(trial.config, trial.fraction))
        clock.recommend(tuner.best_config)
        # With an earlier run, the incumbent is measured early, so it is checked from the start.
        if (trial.id >= 9 and trial.id % 5 == 4) or "earlier" in options:
            with clock.paused():
                if tuner.result.measured_loss is None:
                    lower, upper = tuner.predict(tuner.best_config).interval
                    clock.checks.append(lower <= problem.evaluate(tuner.best_config, 1)[0] <= upper)


def through_optuna(problem, seed, clock):
    def suggest(trial, p):
        if hasattr(p, "choices"):
            return trial.suggest_categorical(p.name, p.choices)
        whole = isinstance(p, IntegerHyperparameter)
        return (trial.suggest_int if whole else trial.suggest_float)(p.name, p.lower, p.upper)

    def objective(trial):
        config = {}
        for name, p in problem.space.items():
            if all(c.satisfied_by_value(config) for c in problem.space.parent_conditions_of[name]):
                config[name] = suggest(trial, p)
        fraction = trial.suggest_float("fraction", problem.min_fraction, 1, log=True)
        loss, cost = clock.evaluate(config, fraction)
        trial.set_user_attr("cost", cost)
        return loss

    optuna.logging.set_verbosity("ERROR")
    sampler = FabolasSampler(budget=problem.budget, seed=seed)
    optuna.create_study(sampler=sampler).optimize(
        objective, callbacks=[lambda study, _: clock.recommend(sampler.best_params(study))]
    )


def starting_from(quantile):
    """With an initial configuration that is at this quantile of the table's full-data losses."""

    def run(problem, seed, clock):
        order = problem.full_losses.argsort(kind="stable")
        index = order[int(quantile * len(order)) + seed % 9 - 4]  # and not always the same one
        tune(problem, seed, clock, initial=[problem.configs[index]])

    return run


OURS = {
    **{name: functools.partial(tune, strategy=name) for name in ("auto", "paper", "paper-short")},
    "sampler": through_optuna,
    "good-default": starting_from(0.05),
    "bad-default": starting_from(0.9),
}
