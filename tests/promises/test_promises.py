"""The answer's promises, on a few of the draws that the benchmark `reliability.promises` runs."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.promises import checks
from tests.promises.jobs import Job
from tests.promises.runs import tune, view_of


# Each front end has two of the first ten. The others have a baseline that breaks a limit in its
# later epochs, an earlier best that is not allowed, and a baseline whose first trial ends last.
# The next five have scales in worker processes, the command line, `max_fraction` in a search, a
# time limit and a `Command`. In draw 179, two samplers must agree on an untried answer.
@pytest.mark.parametrize("seed", [*range(10), 93, 112, 127, 155, 157, 158, 182, 150, 179])
def test_a_run_that_combines_the_features_keeps_the_promises(seed, tmp_path):
    kind, broken = checks.outcome_of(seed, tmp_path)
    assert broken == []
    assert (kind == "none") == (seed == 7)  # There, trials that fail use up a very short budget.


def test_the_checks_notice_an_answer_that_is_worse_than_the_baseline(tmp_path):
    plain = {"max_epochs": None, "limit": None, "failures": None, "has_earlier": False}
    short = {"budget": None, "max_trials": 4, "workers": 1, "resumes": False}
    job = replace(Job.draw(0), baseline={"x": 0.5, "y": 0.5}, **plain, **short)
    run = tune(job, tmp_path)
    assert checks.broken_promises(job, run) == []
    run.answer = SimpleNamespace(
        **view_of(run.answer) | {"config": {"x": 5.0, "y": 5.0}, "limits": {}}
    )
    noticed = {text.partition(":")[0] for text in checks.broken_promises(job, run)}
    assert noticed >= {"baseline", "forecast", "interval", "views"}
