"""Run the device tests, and time batches of runs against one run on a core.

The method "cuda" exists only where there is a GPU, and "small" only shows that all cases work.
"""

import subprocess
import sys
from functools import cache, partial
from pathlib import Path
from statistics import median

import torch

from benchmarks.manual import table
from benchmarks.saved import cases
from benchmarks.speed import batched_loop, steps, synthetic
from benchmarks.speed.timing import seconds
from fabolas_botorch.benchmark import compare

TESTS = ["test_device.py", "test_cuda_limits.py", "benchmark/test_on_device.py"]
TRIALS = 30
BATCHES = {"small": [2], "cpu": [64], "cuda": [64, 1024]}


def device_tests(device, method):
    files = [Path(__file__).parents[2] / "tests" / name for name in TESTS]
    # Without a GPU they would only repeat the suite's run, so one shows that this call works.
    chosen = ["-k", "pretend_gpu_refuses"] if device == "cpu" else []
    command = [sys.executable, "-m", "pytest", "-q", *files, *chosen, f"--device={device}"]
    subprocess.run(command, check=True)
    yield "the device tests", "passed"


@cache
def loop_seconds(runs, dims, trials, device, dtype=torch.float64):
    step = batched_loop.warm_step(runs, dims, trials, device, dtype)
    return median(seconds(step, device) for _ in range(trials // 4)) / runs


@cache
def compare_seconds(runs, dims, trials, device):
    call = partial(compare, synthetic.problem(dims), ["fabolas"], device=device, progress=False)
    call(2, 6)  # This warms everything up.
    return seconds(partial(call, runs, trials, batch_size=runs), device) / (runs * trials)


def batches(kind, dims, device, method):
    """Yield the time for each run and step. Float32 is only timed where it is accurate."""
    trials = 6 if method == "small" else TRIALS
    timer, options = compare_seconds if kind == "compare" else loop_seconds, {}
    if kind == "loop in float32":
        options["dtype"] = torch.float32
        if not (error := batched_loop.float32_error(dims, trials, device)) <= FLOAT32_TOLERANCE:
            yield f"{kind}, {dims} parameters", f"not timed, since its error is {error:.2g}"
            return
    for runs in BATCHES[method]:
        alone, batch = timer(1, dims, trials, "cpu"), timer(runs, dims, trials, device, **options)
        times = f"{1000 * batch:.1f} ms; alone {1000 * alone:.0f} ms; ratio {alone / batch:.1f}"
        yield f"{kind}, {dims} parameters, {runs:,} runs", times


def parts(device, method):
    is_small = method == "small"
    shape = (64, 4, 8, 64, 4) if is_small else (16_384, 32, 64, 1024, 16)
    yield from steps.large_acquisition(device, *shape)
    yield from steps.acquisition(device, shape[0])
    for chains in [4] if is_small else [16, 1024]:
        yield from steps.mcmc(device, chains, 10 if is_small else 200)
    yield from steps.steps(device, [(20, 2)] if is_small else steps.SIZES, peer=False)


FLOAT32_TOLERANCE = 0.01  # of the highest acquisition value, as in tests/test_device.py
KINDS = "loop", "loop in float32", "compare"
SECTIONS = {"tests": device_tests, "parts": parts}
SECTIONS |= {f"{kind}-{dims}": partial(batches, kind, dims) for kind in KINDS for dims in (2, 8)}
CASES = cases(SECTIONS, ["cuda"] * torch.cuda.is_available() + ["small"])
CASES += cases(list(SECTIONS)[2:], ["cpu"])


def run(case, options):
    device = "cuda" if case.method == "cuda" else "cpu"
    name = torch.cuda.get_device_name() if device == "cuda" else "one core"
    rows = list(SECTIONS[case.problem](device, case.method))
    return {"rows": rows, "device": f"{name}, torch {torch.__version__}"}


def tables(runs):
    return {
        f"device-{method}": table(["What", own.device.iloc[0]], own.rows.sum())
        for method, own in runs.groupby("method")
    }
