"""A worker process leaves nothing behind, however it ends."""

import ctypes
import importlib
import math
import multiprocessing
import os
import signal
import subprocess
import sys
import time

import joblib
import psutil
import pytest

from fabolas_botorch.running._task import pickled
from fabolas_botorch.running._worker import Worker
from tests.running.helpers import is_running, task, wait_until


@pytest.fixture
def worker_for():
    workers = []

    def worker_for(objective):
        workers.append(Worker(pickled("objective", objective), {}, 0.1))
        return workers[-1]

    yield worker_for
    for worker in workers:
        worker.join()


def daemon_starter():
    """Return a function whose child has a new session and environment, and ignores SIGTERM."""
    script = "trap '' TERM; env -i setsid sleep 600 >/dev/null & echo $!"
    return lambda: int(subprocess.check_output(["sh", "-c", script]))


@pytest.mark.parametrize(
    ("fault", "reason", "stopped"),
    [
        (lambda: ctypes.PyDLL(None).sleep(600), "time limit of 1 seconds", "timeout"),
        (lambda: ctypes.string_at(0), "killed by SIGSEGV", None),
        (lambda: os.killpg(0, signal.SIGKILL), "killed by SIGKILL", None),
        (lambda: (os.write(2, b"no disk"), os._exit(3)), "exit code 3: no disk", None),
        (lambda: (os.kill(os.getppid(), signal.SIGTERM), time.sleep(600)), "cancel", "outside"),
    ],
)
def test_a_fault_keeps_the_epochs_and_leaves_no_process(worker_for, fault, reason, stopped):
    start_daemon = daemon_starter()

    def objective(config, fraction):
        yield from [start_daemon(), os.getpid()]
        fault()

    worker = worker_for(objective)
    outcome = worker.run(task(epochs=4, timeout=1 if stopped == "timeout" else math.inf))
    assert reason in outcome.reason
    assert (outcome.stopped, worker.is_alive) == (stopped, False)
    assert [is_running(pid) for pid in outcome.loss[:2]] == [False, False]


def test_a_child_ends_with_its_trial_and_pools_work_in_the_next(worker_for):
    start_daemon = daemon_starter()

    def objective(config, fraction):
        total = sum(joblib.Parallel(2)(joblib.delayed(abs)(-n) for n in range(3)))
        (child := multiprocessing.Process()).start()  # A DataLoader starts its workers so.
        child.join()
        return {"loss": total, "child": start_daemon()}

    worker = worker_for(objective)
    for _ in range(2):
        outcome = worker.run(task())
        assert outcome.loss == 3, outcome.reason
        assert not psutil.pid_exists(outcome.attrs["child"])


@pytest.mark.parametrize("package", ["loky", "joblib.externals.loky"])
def test_a_shared_pool_is_shut_down_before_the_next_trial_starts(worker_for, package):
    """A killed pool fails a next trial only by timing, so this checks how the old pool ended."""
    pools = []

    def objective(config, fraction):
        if not pools:
            pools.append(importlib.import_module(package).get_reusable_executor(1))
        return pools[0].submit(os.getpid).result()

    worker = worker_for(objective)
    assert not is_running(int(worker.run(task()).loss))
    assert worker.run(task()).reason.startswith("ShutdownExecutorError")


def test_a_paused_training_keeps_its_joblib_pool(worker_for):
    def objective(config, fraction):
        if config:
            yield 0.0
            return
        with joblib.Parallel(2) as parallel:
            while True:
                yield sum(parallel(joblib.delayed(abs)(-n) for n in range(3)))

    worker = worker_for(objective)
    first = task(1, 0, may_pause=True)
    worker.run(first)
    worker.run(task(1, 1, config={"other": True}))
    outcome = worker.run(task(2, 2, resumes=first.trial))
    assert (outcome.loss, outcome.resumed) == ([3], True), outcome.reason


def test_a_paused_training_keeps_its_children_until_it_is_closed(worker_for):
    start_daemon = daemon_starter()
    worker = worker_for(lambda *_: iter([start_daemon()] * 16))
    first, second = (worker.run(task(1, id, may_pause=True)) for id in range(2))
    first.training.close()
    worker.run(task(1, 2))
    assert [is_running(each.loss[0]) for each in (first, second)] == [False, True]


def test_a_worker_outlasts_sys_exit_and_growing_and_never_imports_torch(worker_for):
    kept = []

    def objective(config, fraction):
        if config:
            sys.exit(2)
        kept.append(b"x" * 320_000_000 if not kept else None)
        time.sleep(1.1 * (len(kept) == 1))  # loky looks at the memory once a second.
        return {"loss": len(kept), "has_torch": "torch" in sys.modules}

    worker = worker_for(objective)
    assert worker.run(task(config={"exit": True})).reason == "SystemExit: 2"
    worker.run(task())
    outcome = worker.run(task())
    assert (outcome.loss, outcome.attrs) == (2, {"has_torch": False})


def test_start_up_does_not_count_towards_the_time_limit(worker_for):
    class SlowToLoad:
        def __reduce__(self):
            return lambda: time.sleep(1) or (lambda *_: 0.5), ()

    assert worker_for(SlowToLoad()).run(task(timeout=0.9)).loss == 0.5


def test_an_error_whose_class_the_owner_lacks_arrives_as_text(worker_for, tmp_path):
    (tmp_path / "only_in_the_worker.py").write_text("class Odd(Exception): pass")

    def objective(config, fraction):
        sys.path.append(str(tmp_path))
        raise __import__("only_in_the_worker").Odd("no data")

    assert worker_for(objective).run(task()).reason == "RuntimeError: Odd: no data"


SCRIPT = """
import ctypes, functools, os, subprocess
from fabolas_botorch import Trial
from fabolas_botorch.running._task import Task, pickled
from fabolas_botorch.running._worker import Worker

@functools.cache
def child():
    return subprocess.Popen(["sleep", "600"], start_new_session=True).pid

def objective(config, fraction):
    print(child(), child(), os.getpid(), os.getppid(), flush=True)
    ctypes.PyDLL(None).sleep(600)  # This holds the GIL.

Worker(pickled("objective", objective), {}, 0.1).run(Task(Trial(0, {}, 1.0), "loss", None))
"""


def test_a_script_needs_no_main_and_killing_it_leaves_no_process(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE) as owner:
        pids = owner.stdout.readline().split()
        owner.kill()
    assert (len(pids), pids[0]) == (4, pids[1])
    assert wait_until(lambda: not any(map(is_running, pids)))


def test_sys_exit_keeps_the_finished_epochs(worker_for):
    def objective(config, fraction):
        yield 0.5
        sys.exit(3)

    outcome = worker_for(objective).run(task(epochs=4))
    assert (outcome.loss[0], len(outcome.loss), outcome.reason) == (0.5, 2, "SystemExit: 3")
