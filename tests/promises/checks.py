"""Each promise of docs/answer.md as a function that yields a sentence if a run has broken it."""

import math
import re
import warnings

import pytest

from tests.promises.jobs import MAX_FRACTION, Job
from tests.promises.runs import tune, view_of

ROUNDING = 1e-9


def outcome_of(seed, folder):
    """Return the kind of the draw's answer, and the promises that it breaks."""
    job = Job.draw(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", "The model failed")
        try:
            run = tune(job, folder)
        except ValueError as error:
            if "trials failed" in "".join(getattr(error, "__notes__", [])):
                return "none", []
            raise
        if run is None:
            return "none", []
        kind = "forecast" if is_only_a_forecast(run) else "measured"
        return "distant" if job.distant else kind, broken_promises(job, run)


def broken_promises(job, run):
    checks = baseline, forecast, runs_in_full, limits, interval, views, rule, sizes
    return [f"{check.__name__}: {text}" for check in checks for text in check(job, run)]


def is_only_a_forecast(run):
    """Whether the answer's loss or one of its limits was not measured, which it then says."""
    return not (run.answer.measured and all(x.measured for x in run.answer.limits.values()))


def baseline(job, run):
    config, said = run.baseline, run.answer.baseline
    if config is None or run.answer.config == pytest.approx(config):
        return
    if job.distant:  # Neither can be measured, so the summary must go by what can be known.
        if not re.search(r"its forecast is|of a full run|no result yet", said):
            yield f"the target cannot run, but the summary says: {said}"
        return
    # Only `minimize` sees the limit at every epoch. The others see it where a trial ends.
    epochs = job.epochs if job.front_end in ("minimize", "maximize") else job.epochs[-1:]
    epochs = [n for n in (epochs if job.max_epochs else [None]) if job.is_within_limit(config, n)]
    exceptions = {
        "it failed": job.fails(config, 1.0),
        "limits": not epochs,
        "would take over 40%": job.seconds(config) > 0.4 * run.budget,
    }
    if any(applies and words in said for words, applies in exceptions.items()):
        return
    if job.fails(config, 1.0) or not epochs:
        if "would take over 40%" not in said and not _has_true_cause(job, run, said):
            yield f"the baseline is unusable, but the summary says: {said}"
        return
    to_beat = min(job.train(config, 1.0, n)["loss"] for n in epochs)
    if _loss_of_answer(job, run) > to_beat + ROUNDING:
        yield f"{_loss_of_answer(job, run):.4f} is worse than {to_beat:.4f} ({said})"


def _has_true_cause(job, run, said):
    """Return whether the summary passes over an unusable baseline for a cause that is true."""
    own = [fraction for config, fraction, _ in run.trials if config == pytest.approx(run.baseline)]
    causes = {
        "it breaks a rule": not job.is_allowed(run.baseline),
        "it has failed in a trial": job.failures is not None,
        "its chance to meet the limits": job.limit is not None,
        "trials have failed, and it is not known": job.failures is not None and 1 not in own,
    }
    return any(
        is_true and f"passed over, since {cause}" in said for cause, is_true in causes.items()
    )


def forecast(job, run):
    """Nothing that had a full run within the limits is better than the answer."""
    last = job.max_epochs
    for config, fraction, losses in run.trials:
        is_full_run = fraction == 1 and last in losses and job.is_within_limit(config)
        if is_full_run and _loss_of_answer(job, run) > losses[last] + ROUNDING:
            yield f"{_loss_of_answer(job, run):.4f} has displaced a measured {losses[last]:.4f}"
            return


def runs_in_full(job, run):
    if job.failures != "size" or not job.fails(run.answer.config, 1.0) or run.summary is None:
        return
    if " failed" in run.summary.partition("\n")[0] and "is known to run" not in run.summary:
        yield "it fails on the full data, and the summary does not warn of it"


def limits(job, run):
    answer = run.answer
    if answer.meets_limits and not job.is_within_limit(answer.config, answer.epochs):
        yield f"they are said to be met, with {answer.limits}"
    if (
        job.limit
        and run.summary
        and bool(re.search(r"limits: +met", run.summary)) != answer.meets_limits
    ):
        yield "the summary disagrees with meets_limits"


def interval(job, run):
    answer, (lower, upper) = run.answer, run.answer.interval
    if answer.measured and not lower <= answer.loss <= upper:
        yield f"{answer.interval} leaves out the measured {answer.loss}"
    if answer.measured and run.sign * answer.loss != pytest.approx(_loss_of_answer(job, run)):
        yield f"{answer.loss} is not what was measured"
    if run.summary and answer.measured == ("only a forecast" in run.summary):
        yield "the summary does not say whether the loss was measured"


def views(job, run):
    own = view_of(run.answer) | {"summary": run.summary and run.summary.partition("\n")[2]}
    for name, view in run.views.items():
        for part, value in view.items():
            is_numeric = part in ("config", "loss", "interval")
            if value != (pytest.approx(own[part], nan_ok=True) if is_numeric else own[part]):
                yield f"{name} has the {part} {value!r}, and not {own[part]!r}"


def rule(job, run):
    if not all(map(job.is_allowed, [run.answer.config, *(trial[0] for trial in run.trials)])):
        yield "a trial or the answer breaks `allowed`"


def sizes(job, run):
    """Where the target cannot run, no trial is too large, and the answer is called a forecast."""
    if job.distant and (
        run.answer.measured or any(trial[1] > MAX_FRACTION for trial in run.trials)
    ):
        yield "a trial was larger than it may be, or the answer is said to be measured"


def _loss_of_answer(job, run):
    """Return what a full run of the answer gives. Its noise is the same each time."""
    loss = job.train(run.answer.config, 1.0, run.answer.epochs)["loss"]
    return math.inf if math.isnan(loss) else loss
