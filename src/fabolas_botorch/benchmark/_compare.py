"""`compare`: every method on every batch of seeds, with each finished batch saved."""

import contextlib
import itertools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from fabolas_botorch._checks import check_count, check_seconds
from fabolas_botorch._chunks import check_memory
from fabolas_botorch._fidelities import Fidelities
from fabolas_botorch._tensor_checks import as_device
from fabolas_botorch.benchmark import _peers
from fabolas_botorch.benchmark._batch import MOST_TRIALS, run_batch
from fabolas_botorch.benchmark._methods import FromStep, Method, Search, Step
from fabolas_botorch.benchmark._problem import Problem
from fabolas_botorch.benchmark._results import Results, as_frame
from fabolas_botorch.benchmark._storage import Storage
from fabolas_botorch.search import Budget
from fabolas_botorch.space import Space


def _peer(
    step: Callable[..., Any], space: Space, fidelities: Fidelities, seed: int, **design: Any
) -> Method:
    return FromStep(partial(step, fidelities=len(fidelities)), space, fidelities, seed, **design)


# Each takes a space, the fidelities and a seed. The designs' lengths were set by hand.
METHODS: dict[str, Callable[..., Method]] = {
    "fabolas": partial(Search, "auto"),
    "paper": partial(Search, "paper"),
    "paper-short": partial(Search, "paper-short"),
    "random": partial(_peer, _peers.at_random, design=0, on_subsets=False),
    "ei": partial(_peer, _peers.expected_improvement, design=3, on_subsets=False),
    "gibbon": partial(_peer, _peers.gibbon, design=8),
}
# Their models take the target for the largest size that can run.
WITHOUT_LAWS = "paper", "paper-short", "gibbon"
MOST_WORKERS = 128  # a documented limit
MOST_DESIGNED = 256  # trials of an initial design, which has no more points


def compare(
    problem: Problem,
    methods: Sequence[str | Step] | Mapping[str, str | Step],
    seeds: int = 64,
    max_trials: int | None = None,
    *,
    workers: int = 1,
    device: str | torch.device | None = None,
    overhead: float = 0.0,
    initial_trials: int = 4,
    seed: int = 0,
    batch_size: int | None = None,
    storage: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Results:
    """Run each method many times on a problem, with a batch of runs sharing every call.

    A method of your own is a function `step(train_X, train_loss, train_cost, bounds)` of B runs
    with n trials each: `B x n x (d + F)` points in the unit cube, with the F fidelities last, and
    two `B x n x 1` tensors. It returns the next points, `B x 1 x (d + F)`. It may return a pair of
    those and the incumbents, `B x (d + F)`. Otherwise a run's incumbent is its lowest loss at its
    largest size. Each batch gets a deep copy of it, so an object can keep models between steps.

    A fidelity's column holds its value over its target, and `bounds` show what can run: with
    `max_fraction` or `scales`, they need not hold the target, 1. A scale then gets its nearest
    value that can run. Unless the target is the largest size, "random" and "ei" tune at the size
    nearest to it and reuse the winner, and "paper", "paper-short" and "gibbon" are refused.

    With several `workers`, the n trials are those that have ended. A function that has an argument
    named `X_pending` also gets the `B x (workers − 1) x (d + F)` points that are still running.

    Our strategies treat running trials as the tuner does, "ei" takes them to give their predicted
    losses, and "gibbon" adds its repulsion term. Once a method finds no trial for a run, that run
    starts no more. With one worker, `X_pending` keeps its default, or is None if it has none.

    "ei" and "gibbon" use BoTorch's kernels and priors, but fit them on the device, with 40
    evaluations of L-BFGS for each run. A run whose model fails takes a random point, and changes no
    other run. A problem that gives a loss or a cost that is not finite stops the comparison with an
    error.

    Candidates are scored in chunks, so their number does not matter to the memory. With n trials
    in each run, the rest takes about these many bytes, and more than the device has is refused:

    - A batch takes 8 · `batch_size` · (40 n² + 200,000), where n counts up to 256. Past that, "ei"
      and "gibbon" fit fewer runs at a time, but take at least 8 · 40 n².
    - In a method of your own, `fit_mcmc` takes 8 · runs · chains · 16 n², and
      `EntropySearchPerCost` 8 · runs · members · 4 · `num_samples` · `num_representers`.

    A comparison resumes from its `storage`, which is never written over, by these rules:

    - It is refused if `max_trials`, the budget, `overhead`, `initial_trials`, `workers`, `seed`,
      `batch_size`, `max_fraction` or `scales` have changed.
    - A changed problem is refused if a sample of 256 trials shows the change, and otherwise runs
      again.
    - A method that has changed under the same name runs again, and so does a batch whose file was
      emptied or damaged.
    - A function is known by its code, defaults and closure, and by the globals that it names. An
      object is known by its state and its class. The files that a method reads do not count, nor do
      the inner parts of installed packages, this one included.
    - A folder from version 0.2 has only each method's name. Its batches of our named methods resume
      if the problem gives their losses and costs again. The others run again.

    Args:
        problem: What to tune.
        methods: A list, or a dict by name, of such functions and of these names: "fabolas" (the
            tuner's search), "paper", "paper-short", "random" and "ei" (both on the full data),
            and "gibbon".
        seeds: The number of runs of each method.
        max_trials: The most trials of a run. It also ends at the problem's budget, or without
            `max_trials`, after 500 trials.
        workers: The trials that run side by side in each run, up to 128. They are simulated: a
            new trial starts as soon as one ends, and the budget is the time on the wall.
        device: Where to run, such as "cuda".
        overhead: Seconds that each step adds to a run's clock, for the method's own time. The
            method chooses one trial at a time, while the other workers go on.
        initial_trials: The trials on the smallest subset that end before your function is first
            called.
        seed: With the same `batch_size` and device, it repeats the comparison.
        batch_size: The runs in one batch: by default 64 on a CPU, and 1,024 on a GPU.
        storage: A folder that keeps each finished batch, so that the same call resumes. A method
            that has changed runs again.
        progress: Whether to show a progress bar.

    Returns:
        All trials, with a summary and a plot.

    Example:
        >>> from botorch.test_functions.multi_fidelity import AugmentedBranin
        >>> from fabolas_botorch.benchmark import Problem, compare
        >>> problem = Problem.from_function(AugmentedBranin(), lambda X: 0.1 + X[..., -1], budget=8)
        >>> results = compare(problem, ["fabolas", "random"], seeds=3, max_trials=5, progress=False)
        >>> results.trials.groupby("method").size().tolist()
        [15, 15]
        >>> results = compare(problem, ["random"], seeds=3, workers=4, progress=False)
        >>> results.trials.clock[:5].round(1).tolist()
        [1.1, 1.1, 1.1, 1.1, 2.2]
    """
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a Problem, not {type(problem)}.")
    space = Space(problem.space, as_device(device))
    batch_size = (1024 if space.device.type == "cuda" else 64) if batch_size is None else batch_size
    check_count("seeds", seeds)
    check_count("batch_size", batch_size)
    check_count("seed", seed, least=0)
    check_count("workers", workers, most=MOST_WORKERS)
    check_count("initial_trials", initial_trials, most=MOST_DESIGNED - (workers - 1))
    check_seconds("overhead", overhead)
    if max_trials is not None:
        check_count("max_trials", max_trials, most=50_000)
    elif math.isinf(problem.budget):
        raise ValueError("compare needs max_trials, since problem has no budget.")
    named, most_trials = _by_name(methods), max_trials or MOST_TRIALS
    _check_target(problem, named)
    _check_size(space, named, seeds, min(seeds, batch_size), most_trials + workers - 1)
    limits = Budget(overhead, problem.budget, trials=max_trials or math.inf)
    # Folders that were stored before there were workers must keep their settings.
    settings = [limits, initial_trials, seed, batch_size, *([int(workers)] if workers > 1 else [])]
    store = None if storage is None else Storage(storage, problem, named, settings)
    frames, own_seconds = [], dict.fromkeys(named, 0.0)
    form = "{l_bar}{bar}| {n:.0f}/{total} runs [{elapsed}<{remaining}]"
    bar = tqdm(total=seeds * len(named), bar_format=form, disable=not progress)
    with bar, store or contextlib.nullcontext():
        for name, first in itertools.product(named, range(0, seeds, batch_size)):
            count, before = min(batch_size, seeds - first), round(bar.n)
            # All methods get the same seeds, and so the same initial designs.
            own = int(np.random.SeedSequence([seed, first]).generate_state(1)[0])
            method = _start(named[name], space, problem, own, initial_trials)
            report = partial(_show_progress, bar, before, count)
            run = partial(run_batch, method, problem, space, count, limits, workers, own, report)
            bar.set_description(name)
            columns = store.batch(name, first, count, run) if store else run()
            report(1.0)
            own_seconds[name] += columns["own_seconds"]
            frames.append(as_frame(columns, name, first, problem))
    return Results(problem, frames, own_seconds, most_trials, workers)


def _show_progress(bar: tqdm, before: int, count: int, share: float) -> None:
    """Move the bar to where this share of a batch of `count` runs is done."""
    bar.update(before + share * count - bar.n)


def _by_name(methods: Any) -> dict[str, str | Step]:
    """Return the methods by the names that they get in the results."""
    if isinstance(methods, str) or not isinstance(methods, Sequence | Mapping) or not methods:
        raise TypeError(f"methods must be a list of names and functions, not {methods!r}.")
    names = [m if isinstance(m, str) else getattr(m, "__name__", type(m).__name__) for m in methods]
    if len(set(names)) < len(names):
        raise ValueError(f"methods has a name twice, in {names}: give a dict that names each.")
    given = list(methods.values() if isinstance(methods, Mapping) else methods)
    for method in given:
        if not callable(method) and not (isinstance(method, str) and method in METHODS):
            raise ValueError(f"methods must be functions or among {list(METHODS)}, not {method!r}.")
    return dict(zip(names, given, strict=True))


def _start(
    method: str | Step, space: Space, problem: Problem, seed: int, initial_trials: int
) -> Method:
    """Return the method, ready for one batch."""
    fidelities = problem._runnable
    if isinstance(method, str):
        return METHODS[method](space, fidelities, seed)
    return FromStep(method, space, fidelities, seed, design=initial_trials, has_state=True)


def _check_target(problem: Problem, methods: Mapping[str, str | Step]) -> None:
    """Refuse a method of ours that cannot search for the problem's target."""
    unable = [m for m in methods.values() if isinstance(m, str) and m in WITHOUT_LAWS]
    if unable and problem._runnable.needs_laws:
        cause = "scales with another target" if problem._runnable.scales else "max_fraction"
        raise ValueError(
            f"methods has {unable[0]!r}, which needs the target to be the largest size that can "
            f"run, but problem has {cause}."
        )


def _check_size(
    space: Space, methods: Mapping[str, str | Step], seeds: int, batch_size: int, trials: int
) -> None:
    """Refuse a comparison that would not fit in memory. `compare` gives the formula."""
    # Our search gives no model more trials, and with more, the peers take fewer runs at a time.
    n, runs = min(trials, _peers.TRIALS_AT_ONCE), seeds * len(methods)
    doubles = batch_size * (40 * n**2 + 200_000)
    check_memory(f"A batch of {batch_size:,} runs", doubles, space.device, "Lower batch_size.")
    if any(isinstance(method, str) and method in ("ei", "gibbon") for method in methods.values()):
        check_memory(
            f"A GP of {trials:,} trials", 40 * trials**2, space.device, "Lower max_trials."
        )
    doubles = 4 * runs * trials * (len(space.parameters) + 10)
    check_memory(f"The trials of {runs:,} runs", doubles, torch.device("cpu"), "Take fewer seeds.")
