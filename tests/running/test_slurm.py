"""Trials in the jobs of a real Slurm, which `make slurm` starts."""

import os
import subprocess
import threading
from pathlib import Path

import pytest

from benchmarks.reliability.faults import slurm_client
from fabolas_botorch import Command
from tests.running.helpers import is_running, wait_until
from tests.tuning.toys import LINE, run

pytestmark = [
    pytest.mark.skipif("FABOLAS_TEST_SLURM" not in os.environ, reason="run it with make slurm"),
    pytest.mark.filterwarnings("ignore:Command has no placeholder"),
]

RESULT = 'echo "{{\\"loss\\": $$, \\"job\\": $SLURM_JOB_ID}}"'


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def slurm(*arguments):
    return subprocess.check_output(arguments, text=True).split()


def tune(client, script, **options):
    command = Command(["sh", "-c", script])
    return run(command, LINE, executor=client.get_executor(), workers=1, **options).trials


def test_time_in_the_queue_is_no_cost_and_does_not_count_towards_the_limit():
    blocker = [
        "sbatch",
        "--parsable",
        "--exclusive",
        "--wrap",
        "touch began; sleep 12; touch ended",
    ]
    slurm(*blocker)
    assert wait_until(Path("began").exists)
    with slurm_client(jobs=1) as client:
        assert not Path("ended").exists()
        trials = tune(client, f"test -e ended && {RESULT}", max_trials=3, trial_timeout=5)
    assert list(trials.status) == ["done"] * 3
    assert trials.cost.max() < 5
    assert trials.attr_job.nunique() == 1  # A job serves one trial after another.


@pytest.mark.parametrize("ending", [["scancel"], ["scancel", "--full", "--signal=KILL"]])
def test_a_job_that_is_cancelled_is_tried_again_without_blame(ending):
    def cancel():
        wait_until(lambda: Path("first").exists() and Path("first").read_text())
        slurm(*ending, Path("first").read_text().split()[0])

    script = f"test -e first || {{{{ echo $SLURM_JOB_ID $$ > first; exec sleep 600; }}}}; {RESULT}"
    threading.Thread(target=cancel).start()
    with slurm_client(jobs=1) as client:
        trials = tune(client, script, max_trials=2, budget=200)
    job, pid = map(int, Path("first").read_text().split())
    assert list(trials.status) == ["done", "done"]
    assert job not in set(trials.attr_job)
    assert not is_running(pid)


def test_a_hang_costs_one_trial_and_not_its_job():
    script = f"{RESULT}; test -e hung || {{{{ echo $SLURM_JOB_ID $$ > hung; exec sleep 600; }}}}"
    with slurm_client(jobs=1) as client:
        trials = tune(client, script, max_trials=2, trial_timeout=2)
        job, pid = map(int, Path("hung").read_text().split())
        assert not is_running(pid)
    assert (list(trials.status), trials.attr_job[1]) == (["failed", "done"], job)
    assert "time limit" in trials.reason[0]
    assert wait_until(lambda: not slurm("squeue", "--noheader"))


@pytest.mark.filterwarnings("ignore:The run ended before")
def test_the_budgets_end_stops_a_trial_while_its_job_goes_on():
    with slurm_client(jobs=1) as client:
        client.wait_for_workers(1)
        trials = tune(client, "echo $$ > hung; exec sleep 600", budget=5)
        assert wait_until(lambda: not is_running(Path("hung").read_text()))
        assert slurm("squeue", "--noheader", "--format=%T") == ["RUNNING"]
    assert list(trials.status) == ["pending"]
