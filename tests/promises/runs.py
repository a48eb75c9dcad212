"""Tuning a job through its front end, and reading the answer from every view of that run."""

import contextlib
import io
import json
import math
import os
import pickle
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace

import numpy as np
import optuna
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import uniform
from sklearn.base import BaseEstimator

from fabolas_botorch import (
    Command,
    EarlierRun,
    Scale,
    Trial,
    Tuner,
    from_callback,
    load,
    maximize,
    minimize,
    plots,
)
from fabolas_botorch.__main__ import main
from fabolas_botorch.optuna import FabolasPruner, FabolasSampler
from fabolas_botorch.sklearn import FabolasSearchCV
from tests.promises import jobs
from tests.promises.jobs import MAX_FRACTION, SPACE, TIME_LIMIT

OVERHEAD = 0.05  # seconds for each step, so that a draw repeats
HANG_SECONDS = 1.0  # the `trial_timeout` of worker processes
ROWS = 512  # in each training fold of the scikit-learn search


@dataclass
class Finished:
    """A run, with losses of which lower is better whatever its direction."""

    answer: object
    sign: float
    summary: str
    trials: list  # Each is a configuration, a fraction, and the loss after each scored epoch.
    baseline: dict | None
    budget: float
    views: dict  # By name, what each other view says. Each must equal its part of `view_of`.


def view_of(answer):
    names = "config", "epochs", "loss", "measured", "interval", "meets_limits", "reason", "baseline"
    return {name: getattr(answer, name) for name in names}


def tune(job, folder):
    front_ends = {"sklearn": _with_sklearn, "optuna": _with_optuna}
    return front_ends.get(job.front_end, _with_the_tuner)(job, folder / f"{job.seed}.db")


def earlier_trials(job, sign=1):
    """Return a run on half the rows, of a job whose best lay a little to one side."""
    then = replace(job, best=(job.best[0] + 0.05, job.best[1]), max_epochs=None, noise=0)
    configs = [dict(zip("xy", p, strict=True)) for p in np.random.default_rng(0).random((16, 2))]
    rows = [{f"param_{k}": v for k, v in c.items()} | then.train(c, 0.5) for c in configs]
    frame = pd.DataFrame(rows).rename(columns={"ms": "attr_ms"})
    if job.distant == "scales":
        return frame.assign(loss=sign * frame.loss, scale_rows=0.5)
    return EarlierRun(frame.assign(loss=sign * frame.loss, fraction=1.0), fraction=0.5)


def _sizes(job):
    """Return the tuner's arguments that say which sizes can run."""
    if job.distant == "scales":
        return {"scales": {"rows": Scale((job.min_fraction, MAX_FRACTION), 1.0)}}
    return {"min_fraction": job.min_fraction, "max_fraction": job.distant and MAX_FRACTION}


def _stages(job):
    """Return the budget, the trials and the limit of each process that works on the run.

    One that resumes starts with half of the run and a looser limit, or with all of it.
    """
    last = job.budget, job.max_trials, job.limit
    share = 0.5 if job.seed % 3 else 1
    first = job.budget and share * job.budget, math.ceil(share * job.max_trials)
    return [(*first, job.limit and 1.5 * job.limit), last] if job.resumes else [last]


def _with_the_tuner(job, file):
    sign = -1 if job.front_end == "maximize" else 1
    if job.workers > 1 and job.front_end != "tuner":  # The budget would be that of the wall.
        job = replace(job, budget=None)

    options = {
        "allowed": job.is_allowed if job.has_rule else None,
        "max_epochs": job.max_epochs,
        "earlier": earlier_trials(job, sign) if job.has_earlier else None,
        "direction": "maximize" if sign < 0 else "minimize",
        **_sizes(job),
    }
    limits = {"ms": job.limit} if job.limit else {}
    baseline = job.baseline or Tuner(SPACE, limits=limits, **options).best_config
    options |= {"storage": file, "seed": job.seed}
    options |= {"initial": [job.baseline] if job.baseline else None, "overhead": OVERHEAD}
    for budget, max_trials, limit in _stages(job):
        options |= {"budget": budget, "max_trials": max_trials}
        options["limits"] = {"ms": limit} if limit else None
        if job.front_end == "tuner":
            ask_and_tell = _on_the_command_line if job.runner else _ask_and_tell
            result, views = ask_and_tell(job, options)
            continue
        with ThreadPoolExecutor(job.workers) as pool:
            own = {name: value for name, value in options.items() if name != "direction"}
            if job.runner in ("workers", "command"):
                own |= {"workers": job.workers, "trial_timeout": HANG_SECONDS}
            elif job.workers > 1:
                own |= {"executor": pool, "workers": job.workers}
            run = maximize if sign < 0 else minimize
            result, views = run(_objective(job, sign), SPACE, progress=False, **own), {}
    return _finished(result, sign, file, baseline, job.budget, views)


def _objective(job, sign):
    def step(config, size, epoch=None):
        outcome = job.train(config, size["rows"] if job.distant == "scales" else size, epoch)
        if job.runner == "workers" and math.isnan(outcome["loss"]):  # It hangs, or is killed.
            time.sleep(60) if job.failures == "size" else os.kill(os.getpid(), signal.SIGKILL)
        return outcome | {"loss": sign * outcome["loss"]}

    def by_epoch(config, size):
        return (step(config, size, epoch) for epoch in job.epochs)

    def owning_the_loop(config, size, report):
        for outcome in by_epoch(config, size):
            report(outcome)

    if job.runner == "command":
        text = json.dumps(asdict(job)).replace("{", "{{").replace("}", "}}")
        sizes = ["{rows}" if job.distant == "scales" else "{fraction}"]
        sizes += ["{epochs}"] * bool(job.max_epochs)
        return Command(
            [sys.executable, "-IS", jobs.__file__, text, str(sign), "{x}", "{y}", *sizes]
        )
    if job.runner == "callback":
        return from_callback(owning_the_loop)
    return by_epoch if job.max_epochs else step


def _results(job, ask):
    """Keep a trial open for each worker, and yield the one that would end first with its result."""
    running = []
    while True:
        while len(running) < job.workers and (trial := ask()):
            running.append(trial)
        if not running:
            return
        running.remove(trial := min(running, key=lambda t: job.seconds(t.config, t.fraction)))
        done = trial.resumes.epochs if trial.resumes else 0
        epochs = range(done + 1, trial.epochs + 1) if trial.epochs else [None]
        new = [job.train(trial.config, trial.fraction, epoch) for epoch in epochs]
        timed_out = job.failures == "slow" and job.fails(trial.config, trial.fraction)
        cost = TIME_LIMIT if timed_out else sum(each["cost"] for each in new)
        yield trial, [each["loss"] for each in new], cost, new[-1]["ms"], timed_out


def _ask_and_tell(job, options):
    with Tuner(SPACE, **options) as tuner:
        for trial, losses, cost, ms, timed_out in _results(
            job, lambda: not tuner.finished and tuner.ask()
        ):
            loss = losses if trial.epochs else losses[0]
            tuner.tell(trial, loss, cost, attrs={"ms": ms}, timed_out=timed_out)
        views = {"the open tuner": {"config": tuner.best_config, "epochs": tuner.best_epochs}}
    return tuner.result, views if tuner.best_config else {}


def _on_the_command_line(job, options):
    file, space = options["storage"], options["storage"].with_suffix(".json")
    entries = {name: {"low": low, "high": high} for name, (low, high) in SPACE.items()}
    if job.distant == "scales":
        entries["rows"] = {"low": job.min_fraction, "high": MAX_FRACTION, "target": 1.0}
    space.write_text(json.dumps(entries))
    names = "min_fraction", "max_fraction", "max_epochs", "budget", "max_trials", "seed"
    flags = [f"--{n.replace('_', '-')}={options[n]}" for n in names if options.get(n) is not None]
    flags += [f"--limit=ms={limit}" for limit in (options["limits"] or {}).values()]
    flags += [f"--initial={json.dumps(config)}" for config in options["initial"] or ()]

    def ask():
        if not (line := _printed("ask", file, "--space", space, *flags)):
            return None
        fraction = line["scales"]["rows"] if "scales" in line else line["fraction"]
        earlier = line.get("resumes") and Trial(config={}, fraction=fraction, **line["resumes"])
        return Trial(line["id"], line["config"], fraction, line.get("epochs"), earlier)

    for trial, losses, cost, ms, timed_out in _results(job, ask):
        result = (
            ["--timed-out"]
            if timed_out
            else ["--losses" if trial.epochs else "--loss", *losses, f"--attr=ms={ms}"]
        )
        _printed("tell", file, trial.id, "--cost", cost, *result)
    best = _printed("show", file, "--best")
    return load(file), {"show": {"config": best}} if best else {}


def _printed(*words):
    """Return the JSON that the command prints, or None if it has nothing to give."""
    with (
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()) as err,
    ):
        try:
            main(list(map(str, words)))
        except SystemExit as exit:
            if exit.code not in (3, 4):
                raise RuntimeError(err.getvalue()) from None
    return json.loads(out.getvalue()) if out.getvalue().startswith("{") else None


def _finished(result, sign, file, baseline, budget, views):
    if result.answer is None:
        return None
    loaded, summary = load(file), repr(result)
    views["load"] = view_of(loaded.answer) | {"summary": repr(loaded).partition("\n")[2]}
    views["a pickled copy"] = view_of(pickle.loads(pickle.dumps(result)).answer)
    views["the result"] = {
        "config": result.best_config,
        "epochs": result.best_epochs,
        "measured": result.measured_loss is not None,
        "meets_limits": result.meets_limits,
    }
    if not math.isnan(result.answer.predicted_loss):
        prediction = result.predict(result.best_config, epochs=result.best_epochs)
        views["predict"] = {"interval": prediction.interval}
        star = plots.plot_incumbent(loaded, Figure().subplots()).collections[-1]
        views["the plot"] = {"loss": float(star.get_offsets()[0, 1])}
    trials = []
    for row in result.trials.dropna(subset="loss").to_dict("records"):
        losses = dict(enumerate(row["losses"], start=1)) if "losses" in row else {None: row["loss"]}
        config = {"x": row["param_x"], "y": row["param_y"]}
        config = baseline if math.isnan(config["x"]) else config
        trials.append(
            (config, row["fraction"], {n: sign * v for n, v in losses.items() if v is not None})
        )
    return Finished(result.answer, sign, summary, trials, baseline, budget or math.inf, views)


class MadeUp(BaseEstimator):
    def __init__(self, job=None, x=0.5, y=0.5, epochs=None):
        self.job, self.x, self.y, self.epochs = job, x, y, epochs

    def fit(self, X, y=None):
        config = {"x": self.x, "y": self.y}
        self.outcome_ = self.job.train(config, len(X) / ROWS, self.epochs)
        if math.isnan(self.outcome_["loss"]):
            raise MemoryError
        return self


def _score(estimator, X):
    return 1 - estimator.outcome_["loss"]


def _ms(estimator, X):
    return estimator.outcome_["ms"]


def _with_sklearn(job, file):
    for _, max_trials, limit in _stages(job):  # A budget would be measured, and so not repeat.
        search = FabolasSearchCV(
            MadeUp(job, **job.baseline, epochs=job.max_epochs),
            {name: uniform(0, 1) for name in SPACE},
            n_iter=max_trials,
            min_resources=round(job.min_fraction * ROWS),
            max_fraction=job.distant and MAX_FRACTION,
            epochs=job.max_epochs and "epochs",
            max_epochs=job.max_epochs,
            scoring={"main": _score, "ms": _ms},
            refit="main",
            cv=2,
            random_state=job.seed,
            storage=file,
            earlier=earlier_trials(job) if job.has_earlier else None,
            limits={"ms": limit} if limit else None,
        )
        try:
            search.fit(np.zeros((2 * ROWS, 1)))
        except MemoryError:  # The refit has twice the rows of a fold.
            if not hasattr(search, "best_params_"):
                return None
    params = dict(search.best_params_)
    epochs = params.pop("epochs", None)
    views = {"the search": {"config": params, "epochs": epochs}}
    if not job.distant:  # Otherwise its score is of the largest size that could run.
        views["the search"]["loss"] = 1 - search.best_score_
    return _finished(search.result_, 1, file, job.baseline, None, views)


def _with_optuna(job, file):
    def objective(trial):
        config = {name: trial.suggest_float(name, *ends) for name, ends in SPACE.items()}
        fraction, losses = trial.suggest_float("fraction", job.min_fraction, 1, log=True), {}
        for epoch in job.epochs if job.max_epochs else [None]:
            outcome = job.train(config, fraction, epoch)
            trial.set_user_attr("cost", outcome["cost"] * (epoch or 1))
            if math.isnan(outcome["loss"]):
                return math.nan
            losses[epoch] = outcome["loss"]
            if epoch:
                trial.report(outcome["loss"], epoch)
            if is_pruned := epoch and trial.should_prune():
                break
        if job.limit:
            trial.set_constraint("ms", outcome["ms"] - job.limit)
        trials.append((config, fraction, losses))
        if is_pruned:
            raise optuna.TrialPruned
        return outcome["loss"]

    def sampler(budget, max_trials):
        options = {"max_trials": max_trials, "max_epochs": job.max_epochs, "overhead": OVERHEAD}
        options["max_fraction"] = job.distant and MAX_FRACTION
        return FabolasSampler(budget=budget, seed=job.seed, earlier=earlier, **options)

    optuna.logging.set_verbosity("CRITICAL")
    trials, earlier = [], earlier_trials(job) if job.has_earlier else None
    study = optuna.create_study(pruner=FabolasPruner() if job.max_epochs else None)
    for budget, max_trials, _ in _stages(job):
        study.sampler = sampler(budget, max_trials)
        study.optimize(objective, n_jobs=job.workers)
    if not trials:
        return None
    answer = study.sampler.answer(study)
    views = {"a new sampler": view_of(sampler(job.budget, job.max_trials).answer(study))}
    if answer.chance_within_limits > 0.5:
        best = study.sampler.best_params(study), study.sampler.best_epochs(study)
        views["best_params"] = dict(zip(("config", "epochs"), best, strict=True))
    baseline = None
    if earlier is not None:  # Its trials have no constraint, so its best may break today's.
        baseline = Tuner(
            SPACE, earlier=earlier, max_epochs=job.max_epochs, **_sizes(job)
        ).best_config
    return Finished(answer, 1, None, trials, baseline, job.budget or math.inf, views)
