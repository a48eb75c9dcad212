"""Race under a limit on the seconds of a full run, which most of the best configurations break."""

import dataclasses
import math
from functools import partial

import numpy as np

from benchmarks.saved import cases
from benchmarks.tables import scores
from benchmarks.tables.problems import TABLES, job_of, read
from benchmarks.tuners import ours, peers
from fabolas_botorch.benchmark._clock import Clock
from fabolas_botorch.benchmark._job import Job

BROKEN_BY = 0.85  # of the best tenth of the configurations
PEERS = {"optuna-gp": "GPSampler", "optuna-tpe": "TPESampler"}
CASES = cases(TABLES, ["ours", *PEERS], 6)


@dataclasses.dataclass(frozen=True)
class Limited(Job):
    """A configuration that breaks the limit ranks below all that meet it."""

    limit: float = math.inf

    def full_loss(self, config):
        loss, seconds = self.outcome(config)
        return loss if seconds <= self.limit else self.worst_loss


def limited(runs):
    job, full = job_of(runs), runs[runs.fraction == 1].sort_values("loss")
    limit, worst = full.seconds[: len(full) // 10].quantile(1 - BROKEN_BY), job.worst_loss + 1
    losses = np.append(full.loss[full.seconds <= limit], worst)
    return Limited(**vars(job) | {"full_losses": losses, "worst_loss": worst, "limit": limit})


def with_optuna(sampler, clock, seed):
    """It trains on the full data, since only that shows whether the limit is met."""
    study, best = peers.new_study(sampler, seed), math.inf
    while True:
        loss, seconds = clock.evaluate(
            config := peers.suggest(trial := study.ask(), clock.job.space)
        )
        trial.set_constraint("seconds", seconds / clock.job.limit - 1)
        study.tell(trial, loss)
        if seconds <= clock.job.limit and loss < best:
            best = loss
            clock.recommend(config)


def run(case, options):
    clock = Clock(job := limited(read(case.problem, options.data)), scores.OWN_LIMIT)
    tuners = {name: partial(with_optuna, sampler) for name, sampler in PEERS.items()}
    clock.run(tuners.get(case.method, partial(ours.tune, limits={"cost": job.limit})), case.seed)
    facts = scores.facts_of(clock)
    # A peer that never met the limit has named nothing, and has equal curves by both rules.
    facts["curves"] = facts["curves"][:1]
    return facts | {"meets": bool(facts["curves"][0][-1, 1] < job.worst_loss)}


def tables(runs):
    shares = (
        f"`{name}` {share:.0%}" for name, share in runs.groupby("method").meets.mean().items()
    )
    return {
        "limits": scores.places(runs, TABLES, ["ours", *PEERS])
        + f"\n\nThe runs that end within the limit: {', '.join(shares)}.",
    }
