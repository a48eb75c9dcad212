"""Inject hangs, kills and segfaults into trials and into the tuner.

Slurm's share of the faults needs `.ci/slurm python -m benchmarks run reliability.faults`.
"""

import contextlib
import ctypes
import multiprocessing
import os
import random
import signal
import subprocess
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import psutil

import fabolas_botorch
from benchmarks.manual import table
from benchmarks.saved import cases

BUDGETS = {"workers": 30, "command": 30, "dask": 30, "slurm": 60}  # Slurm's jobs must queue.
WORKERS, TIMEOUT = 2, 3.0
# Each run has these ten faults. Its last trials hang as well, until the budget's end stops them.
IN_TRIALS = ["hang", "kill", "segfault"] * 2 + ["hang", "cancel"]
IN_TUNER = [signal.SIGKILL, signal.SIGSEGV]
REASONS = {"hang": "time limit", "kill": "SIGKILL", "segfault": "SIGSEGV"}
MARK = "FABOLAS_FAULT_RUN"  # Every process of a run inherits this variable.

# A trial takes the fault that renaming a file gives it alone, and starts a child in a new session.
SCRIPT = """
setsid sleep 600 &
for file in "$1"/waiting/*; do
    mv "$file" "$1/injected/" 2>/dev/null || continue
    case $file in
        *hang) exec sleep 600 ;;
        *kill) kill -KILL $$ ;;
        *segfault) kill -SEGV $$ ;;
        *cancel) kill -TERM $(ps -o ppid= -p $PPID); exec sleep 600 ;;
    esac
done
sleep 0.5
echo "{{\\"loss\\": $2}}"
"""


def objective(folder, config, fraction):
    subprocess.Popen(["sleep", "600"], start_new_session=True)
    for file in sorted((folder / "waiting").iterdir()):
        try:
            file.rename(folder / "injected" / file.name)
        except FileNotFoundError:
            continue
        if file.suffix == ".kill":
            os.kill(os.getpid(), signal.SIGKILL)
        elif file.suffix == ".segfault":
            ctypes.string_at(0)
        elif file.suffix == ".cancel" and "SLURM_JOB_ID" in os.environ:
            subprocess.run(["scancel", os.environ["SLURM_JOB_ID"]])
        elif file.suffix == ".cancel":
            os.kill(os.getppid(), signal.SIGTERM)
        ctypes.PyDLL(None).sleep(600)  # This holds the GIL.
    time.sleep(0.5)
    return config["x"]


@contextlib.contextmanager
def slurm_client(jobs):
    """Give a Dask client whose workers are Slurm jobs on this machine. A lost job is replaced."""
    from dask_jobqueue import SLURMCluster
    from distributed import Client

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    on_loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    job = {"cores": 1, "memory": "2GB", "worker_extra_args": on_loopback}
    with SLURMCluster(**job, scheduler_options=local) as cluster, Client(cluster) as client:
        cluster.adapt(minimum_jobs=jobs, maximum_jobs=jobs)
        yield client


def dask_client(workers):
    from distributed import Client

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    return Client(n_workers=workers, threads_per_worker=1, **local)


def tune(folder, place, messages):
    """Start or resume the folder's run. Send each told result, and at the end the time taken."""
    os.chdir(folder)
    os.environ[MARK] = str(folder)
    os.dup2(os.open("errors.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    train, options = partial(objective, folder), {}
    if place == "command":
        train = fabolas_botorch.Command(["sh", "-c", SCRIPT, "sh", folder, "{x}", "{fraction}"])
    spent = fabolas_botorch.load("run.db").elapsed if os.path.exists("run.db") else 0.0

    def note(tuner, trial):
        messages.send((trial.id, *tuner.trials.loc[trial.id, ["status", "cost"]]))
        if (
            tuner.result.elapsed > BUDGETS[place] - 1.5
        ):  # Have the last trials hang up to the budget's end.
            for worker in range(WORKERS):
                (folder / "waiting" / f"last-{trial.id}-{worker}.hang").touch()

    with contextlib.ExitStack() as stack:
        if make := {"dask": dask_client, "slurm": slurm_client}.get(place):
            options["executor"] = stack.enter_context(make(WORKERS)).get_executor()
        options |= {"workers": WORKERS, "trial_timeout": TIMEOUT, "storage": "run.db"}
        options |= {"budget": BUDGETS[place], "callbacks": [note], "progress": False}
        start = time.perf_counter()
        fabolas_botorch.minimize(train, {"x": (0.0, 1.0)}, **options)
        messages.send(spent + time.perf_counter() - start)


def left_behind(folder, seconds=30):
    """Return the run's processes that are still there after these seconds, and kill them."""
    deadline = time.monotonic() + seconds
    while True:
        everyone = psutil.process_iter(["environ", "cmdline"])
        left = [p for p in everyone if (p.info["environ"] or {}).get(MARK) == str(folder)]
        if not left or time.monotonic() > deadline:
            break
        time.sleep(0.1)
    for process in left:
        with contextlib.suppress(psutil.Error):
            process.kill()
    return [" ".join(process.info["cmdline"]) for process in left]


def one_run(folder, place, seed, processes):
    """Kill the tuner twice, each time soon after a result, and then let the run finish."""
    rng, told, left, seconds = random.Random(f"{place} {seed}"), [], [], None
    for name in "waiting", "injected":
        (folder / name).mkdir()
    for number in [*IN_TUNER, None]:
        receiver, sender = processes.Pipe(duplex=False)
        if number is None:
            for i, kind in enumerate(rng.sample(IN_TRIALS, len(IN_TRIALS))):
                (folder / "waiting" / f"{i}.{kind}").touch()
        tuner = processes.Process(target=tune, args=(folder, place, sender))
        tuner.start()
        if number is not None and receiver.poll(60):
            time.sleep(rng.uniform(0, 1))
            os.kill(tuner.pid, number)
        tuner.join(120)
        tuner.kill()
        tuner.join()
        while receiver.poll():
            message = receiver.recv()
            told, seconds = (
                (told, message) if isinstance(message, float) else ([*told, message], None)
            )
        left += left_behind(folder)
        if tuner.exitcode != -(number or 0):
            raise RuntimeError(f"The tuner failed: {(folder / 'errors.log').read_text()[-3000:]}")
    trials = fabolas_botorch.load(folder / "run.db").trials
    injected = Counter(file.suffix[1:] for file in (folder / "injected").glob("[0-9]*"))
    reasons = list(trials.reason.dropna())
    seen = Counter(kind for kind, text in REASONS.items() for reason in reasons if text in reason)
    return {
        "faults": injected.total() + len(IN_TUNER),
        "told": len(told),
        "lost": sum([*trials.loc[id, ["status", "cost"]]] != stored for id, *stored in told),
        "left": left,
        "unexplained": len(reasons) - seen.total(),
        "unreported": sum(max(injected[kind] - seen[kind], 0) for kind in REASONS),
        "share of budget": seconds / BUDGETS[place],
    }


PLACES = [place for place in BUDGETS if place != "slurm" or "FABOLAS_TEST_SLURM" in os.environ]
CASES = cases(["made-up"], PLACES, 2)


def run(case, options):
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["fabolas_botorch.tuning._minimize"])
    with tempfile.TemporaryDirectory() as folder:
        return one_run(Path(folder), case.method, case.seed, processes)


def tables(runs):
    def row(own):
        lost, left = f"{own.lost.sum()} of {own.told.sum()}", sum(map(len, own.left))
        wrong = own.unexplained.sum() + own.unreported.sum()
        return own.faults.sum(), lost, left, wrong, f"{own['share of budget'].max():.2f}"

    header = "Faults", "Results lost", "Processes left", "Wrong reasons", "Latest end, in budgets"
    rows = [[f"`{place}`", *row(own)] for place, own in runs.groupby("method", sort=False)]
    return {"faults": table(["", *header], rows)}
