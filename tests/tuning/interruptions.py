"""Kill or interrupt runs with epochs at random moments, and check that no told result is lost."""

import contextlib
import itertools
import multiprocessing
import os
import pickle
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from fabolas_botorch import load, minimize

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["fabolas_botorch.tuning._minimize"])


def training(config, fraction):
    for epoch in itertools.count(1):
        time.sleep(0.01)
        yield (config["x"] - 0.3) ** 2 + 0.1 / epoch + 0.01 / fraction, fraction


@contextlib.contextmanager
def dask():
    from distributed import Client

    with Client(processes=False, threads_per_worker=2, dashboard_address=None) as client:
        yield client.get_executor()


EXECUTORS = {
    "none": contextlib.nullcontext,
    "threads": lambda: ThreadPoolExecutor(2),
    "processes": lambda: ProcessPoolExecutor(2, multiprocessing.get_context("fork")),
    "dask": dask,
}


def tune(folder, executor_name, told):
    """Tune until a signal comes. Send the id of each told trial, and keep what is returned."""
    os.setpgrp()  # The signal goes to the workers too, as Ctrl-C in a terminal does.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.stderr = open(os.devnull, "w")  # noqa: SIM115 (It hides the workers' tracebacks.)
    with EXECUTORS[executor_name]() as executor:
        result = minimize(
            training,
            {"x": (0.0, 1.0)},
            max_epochs=16,
            max_trials=1000,
            storage=folder / "run.db",
            callbacks=[lambda _, trial: told.send(trial.id)],
            executor=executor,
            workers=executor and 2,
            progress=False,
        )
        (folder / "result").write_bytes(pickle.dumps((result.trials, result.best_config)))
        os.killpg(0, signal.SIGKILL)  # How the executor shuts down is not what is tested.


def outcome(folder, executor_name, number, delay):
    """Resume the run in the folder, signal it after a first result, and say what came of it."""
    receiver, sender = processes.Pipe(duplex=False)
    child = processes.Process(target=tune, args=(folder, executor_name, sender))
    (folder / "result").unlink(missing_ok=True)
    child.start()
    told = [receiver.recv()] if receiver.poll(60) else []
    time.sleep(delay)
    os.killpg(child.pid, number)
    child.join(20)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    while receiver.poll():
        told.append(receiver.recv())
    stored = load(folder / "run.db")
    if not told or (stored.trials.status[told] != "done").any():
        return "a told result was lost"
    if number == signal.SIGKILL:
        return "whole"
    if not (folder / "result").exists():
        return "no result was returned"
    trials, best = pickle.loads((folder / "result").read_bytes())
    return "whole" if trials.equals(stored.trials) and best == stored.best_config else "differs"


def count_outcomes(executor_name, count, seed=0):
    """Each stored run is cut off five times, by a kill or by Ctrl-C."""
    rng, outcomes = random.Random(seed), Counter()
    with tempfile.TemporaryDirectory() as root:
        for i in range(count):
            (folder := Path(root, str(i // 5))).mkdir(exist_ok=True)
            number = signal.SIGINT if i % 2 == 0 else signal.SIGKILL
            outcomes[number.name, outcome(folder, executor_name, number, rng.uniform(0, 0.3))] += 1
    return outcomes
