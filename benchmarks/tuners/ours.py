"""Our tuner, by ask and tell."""

import pandas as pd

from fabolas_botorch import Tuner


def tune(clock, seed, first=(), space=None, after_each=lambda tuner: None, **options):
    """Run the configurations in `first` on the full data, and then search."""
    job = clock.job
    sizes = {} if "scales" in options else {"min_fraction": job.min_fraction}
    options = sizes | {"max_epochs": job.max_epochs, "budget": job.budget} | options
    clock.recommend(None)  # This starts the clock, so that fitting any earlier runs is charged.
    tuner = Tuner(space or job.space, seed=seed, **options)
    for config in first:
        tuner.enqueue(config, 1.0)
    clock.recommend(tuner.best_config or next(iter(first), None))
    while not tuner.finished:
        trial = tuner.ask()
        losses, seconds = clock.train(trial.config, trial.size, trial.epochs, bool(trial.resumes))
        done = trial.resumes.epochs if trial.resumes else 0
        tuner.tell(trial, losses[done:] if trial.epochs else min(losses), seconds)
        clock.recommend(tuner.best_config)
        with clock.stopped():
            after_each(tuner)


def best_of(result, count):
    """Return a run's answer, and then the best other configurations of its largest trials."""
    trials = result.trials.sort_values(["fraction", "loss"], ascending=[False, True])
    rows = trials.filter(like="param_").rename(columns=lambda name: name.removeprefix("param_"))
    others = [
        {name: value for name, value in row.items() if pd.notna(value)}
        for row in rows.drop_duplicates().convert_dtypes().to_dict("records")
    ]
    return [result.best_config, *(each for each in others if each != result.best_config)][:count]


def checking(clock, checks, first=10, every=5):
    """Return an `after_each` that notes whether an unmeasured incumbent's interval holds."""

    def check(tuner):
        count = len(clock.trials)
        if count >= first and count % every == 0 and tuner.result.measured_loss is None:
            lower, upper = tuner.predict(tuner.best_config).interval
            checks.append(int(lower <= clock.full_loss(tuner.best_config) <= upper))

    return check
