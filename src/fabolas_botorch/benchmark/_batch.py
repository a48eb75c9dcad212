"""Running one method on one batch of seeds."""

import copy
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fabolas_botorch._checks import check_all
from fabolas_botorch._random import Random
from fabolas_botorch.benchmark._methods import Method, Trials
from fabolas_botorch.benchmark._problem import Problem
from fabolas_botorch.search import Budget
from fabolas_botorch.space import Space

MOST_TRIALS = 500  # of a run that has only a budget; documented


def run_batch(
    method: Method,
    problem: Problem,
    space: Space,
    count: int,
    limits: Budget,
    seed: int,
    report: Callable[[float], Any],
) -> dict[str, Any]:
    """Run `count` runs in step until each has ended, and return a column for each fact of a trial.

    After each step, it calls `report` with the share of their work that is done.
    """
    lookup, start = copy.deepcopy(problem._lookup).to(space.device), time.perf_counter()
    empty = space.tensor([]).view(count, 0)
    configs = empty[..., None].expand(-1, -1, len(space.parameters))
    sizes = empty[..., None].expand(-1, -1, len(problem.fidelities))
    trials = Trials(configs, sizes, empty, empty, empty.bool())
    ids, clock = torch.arange(count, device=space.device), empty.sum(-1)
    is_running, steps = torch.ones_like(ids, dtype=torch.bool), list[dict[str, Tensor]]()
    most = int(MOST_TRIALS if math.isinf(limits.trials) else limits.trials)
    for n, step_seed in enumerate(np.random.SeedSequence(seed).generate_state(most + 1).tolist()):
        left = (limits.seconds - clock)[:, None, None]
        budget = limits._replace(
            seconds_left=left, trials_left=limits.trials - n, designed=n, costs_are_known=n > 1
        )
        choice = method.choose(trials, budget, step_seed)
        if choice.incumbent is not None:
            with Random(step_seed + 3, space.device).as_global():  # A plain function may be noisy.
                steps[-1]["incumbent_loss"] = lookup.full_loss(space, choice.incumbent)
        is_running = is_running & choice.is_found & (clock < limits.seconds) & (n < most)
        if len(running := is_running.nonzero()[:, 0]) == 0:
            break
        with Random(step_seed + 2, space.device).as_global():  # A function's noise comes from it.
            loss, cost = lookup(space, choice.config, choice.size)
        check_all({"problem gave a loss or a cost that is not finite.": (loss + cost).isfinite()})
        new = choice.config, choice.size, loss, cost, choice.is_check
        trials = Trials(*(torch.cat([a, b[:, None]], 1) for a, b in zip(trials, new, strict=True)))
        clock = clock + cost + limits.overhead
        # While the design lasts, a run's place in the batch decides its next trial.
        if len(running) < len(ids) and n >= method.design and method.keep(running):
            trials = Trials(*(column[running] for column in trials))
            ids, clock, is_running = ids[running], clock[running], is_running[running]
        latest = {name: column[:, -1] for name, column in zip(Trials._fields, trials, strict=True)}
        steps.append(
            latest
            | {"run": ids, "trial": torch.full_like(ids, n), "clock": clock, "is_valid": is_running}
        )
        shares = (clock / limits.seconds).clamp((n + 1) / limits.trials, 1) * is_running
        report(1 - (len(running) - float(shares.sum())) / count)
    counts = torch.cat([step.pop("is_valid") for step in steps])
    columns = {name: torch.cat([step[name] for step in steps])[counts].cpu() for name in steps[0]}
    return columns | {"own_seconds": time.perf_counter() - start}
