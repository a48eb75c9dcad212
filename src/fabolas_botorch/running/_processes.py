"""Finding and stopping the processes that a trial has started."""

import contextlib
import ctypes
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Collection

import psutil

# These options of Linux's prctl are defined in <linux/prctl.h>.
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
KILL_SECONDS = 5.0  # to wait for a killed process, which may be stuck in a driver
# Python starts these once, and needs them for as long as it runs.
PYTHONS_HELPERS = "resource_tracker import main", "forkserver import main"
LOKY_PACKAGES = "loky", "joblib.externals.loky"  # Each keeps a pool from one call to the next.


def adopt_orphans() -> None:
    """On Linux, become the parent of each descendant whose own parent ends, so that it is found."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def die_with_parent() -> None:
    """On Linux, have this process killed when its parent ends."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, *map(ctypes.c_ulong, (signal.SIGKILL, 0, 0, 0)))


def descendants(spared: Collection[psutil.Process] = ()) -> set[psutil.Process]:
    """Return this process's descendants, but for those that are `spared` and their own."""
    if not _may_have_children():
        return set()
    found = set(psutil.Process().children(recursive=True))
    for process in found.intersection(spared):
        found.discard(process)
        with contextlib.suppress(psutil.Error):
            found.difference_update(process.children(recursive=True))
    return found


def close_shared_pools(spared: Collection[psutil.Process]) -> None:
    """Shut down the pool behind joblib's `n_jobs`, or loky's own, if it has processes not `spared`.

    A pool is slow to notice that its processes were killed, and would fail the next trial's tasks.
    So the pool is told to kill its own processes, at once, and the next trial gets a new pool.
    """
    spared_ids = {process.pid for process in spared}
    children = [each for each in multiprocessing.active_children() if each.pid not in spared_ids]
    for package in LOKY_PACKAGES:
        if any(type(child).__module__.startswith(f"{package}.") for child in children):
            sys.modules[package].get_reusable_executor(reuse=True).shutdown(kill_workers=True)


def stop_descendants(
    patience: float, spared: Collection[psutil.Process] = (), *, helpers_too: bool = False
) -> None:
    """Send SIGTERM to the descendants, and SIGKILL to those that outlast `patience` seconds."""
    kill_at, seen = time.monotonic() + patience, set[psutil.Process]()
    while time.monotonic() < kill_at + KILL_SECONDS:
        new = {p for p in descendants(spared) - seen if helpers_too or not _is_pythons_helper(p)}
        seen |= new
        if not new and not any(map(_is_alive, seen)):
            break
        is_late = time.monotonic() >= kill_at
        for process in seen if is_late else new:
            with contextlib.suppress(psutil.Error):
                process.send_signal(signal.SIGKILL if is_late else signal.SIGTERM)
        time.sleep(0.005)
    if seen:
        multiprocessing.active_children()  # This lets multiprocessing collect its own exit codes.
    for process in seen:
        with contextlib.suppress(ChildProcessError):
            os.waitpid(process.pid, os.WNOHANG)


def ending(code: int, errors: bytes) -> str:
    """Say how a process ended, given its exit code and the end of its error output."""
    if code < 0:
        names = {number.value: number.name for number in signal.Signals}
        hint = ", as happens when memory runs out" if -code == signal.SIGKILL else ""
        return f"was killed by {names.get(-code, f'signal {-code}')}{hint}"
    said = errors.decode(errors="replace").strip()
    return f"ended with exit code {code}" + (f": {said}" if said else "")


def _may_have_children() -> bool:
    """Ask the system, since listing all processes after each trial is slow on a large machine."""
    if sys.platform == "linux":
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False
    return True


def _is_alive(process: psutil.Process) -> bool:
    try:
        is_zombie = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return process.is_running() and not is_zombie
    except psutil.Error:
        return False


def _is_pythons_helper(process: psutil.Process) -> bool:
    try:
        command = " ".join(process.cmdline())
        return process.ppid() == os.getpid() and any(name in command for name in PYTHONS_HELPERS)
    except psutil.Error:
        return False
