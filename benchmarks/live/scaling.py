"""Tune a real model small, on the plain clock, and score the answer by training it at the target.

Beside our search stands the winner of Optuna's TPE at the largest size that we may use.
"""

import functools
import itertools
import math

from torch.nn.functional import cross_entropy

from benchmarks.live import data, models
from benchmarks.manual import mean_of, table
from benchmarks.saved import cases
from benchmarks.tuners import ours
from benchmarks.tuners.peers import PEERS
from fabolas_botorch import Scale
from fabolas_botorch.benchmark._clock import Clock
from fabolas_botorch.benchmark._job import Job, timed

CASES = cases(["receipts", "network"], ["ours", "small-winner"], 6)
EPOCHS = 6


@functools.cache
def receipts():
    """Return the job, our tuner's arguments for its sizes, and the largest of those."""
    split = data.split(data.receipts(), 1_000_000, 10_000)
    train = timed(models.fitting(split, models.boosted, models.cross_entropy))
    job = Job(train, models.space_of(models.BOOSTING), 1 / 64, 50, math.log(2))
    return job, {"max_fraction": 1 / 8}, 1 / 8


@functools.cache
def network():
    curve = models.network_epochs(data.split(data.mnist1d(10_000), 8000, 2000), 3, cross_entropy)

    def objective(config, size):
        config = config | {"batch": 128} | (size if isinstance(size, dict) else {"width": 512})
        return [*itertools.islice(curve(config, 1.0), EPOCHS)][-1]

    space = models.space_of({"lr": (1e-4, 0.1), "decay": (1e-3, 3.0), "dropout": (0.0, 0.7)})
    scales = {"width": Scale([32, 64, 128], target=512)}
    return Job(timed(objective), space, 1, 20, math.log(10)), {"scales": scales}, {"width": 128}


def run(case, options):
    job, sizes, largest = {"receipts": receipts, "network": network}[case.problem]()
    job.outcome(dict(job.space.get_default_configuration()), largest)  # It loads libraries.
    tuners = {
        "ours": functools.partial(ours.tune, **sizes),
        "small-winner": functools.partial(PEERS["optuna-tpe"], size=largest),
    }
    (clock := Clock(job)).run(tuners[case.method], case.seed)
    return {"loss": clock.curves([1.0])[0][-1][1]}


def tables(runs):
    cells = runs.groupby(["problem", "method"]).loss.agg(mean_of, ".3f").unstack()
    rows = [[f"`{name}`", *row] for name, row in cells.iterrows()]
    return {"live-scaling": table(["Cross-entropy", *(f"`{m}`" for m in cells)], rows)}
