"""The live jobs. A budget is ten full trainings of a configuration near the costly end."""

import functools
import statistics
from dataclasses import replace

import numpy as np
from scipy.stats import entropy
from sklearn.svm import SVC

from benchmarks.live import data, models, pipeline
from fabolas_botorch.benchmark._job import Job, timed
from fabolas_botorch.benchmark._problem import FULL_RUNS

STRETCH = 50  # A trial's seconds count this many times, which stands for wider data.


def job_of(objective, space, min_fraction, costly, chance, max_epochs=None, stretch=STRETCH):
    """`chance` is the loss of a model that knows only how often each class occurs."""
    job = Job(timed(objective, stretch), space, min_fraction, np.inf, chance, max_epochs)
    job.outcome(costly, min_fraction)  # The first training loads libraries.
    seconds = statistics.median(job.outcome(costly)[1] for _ in range(3))
    return replace(job, budget=FULL_RUNS * seconds)


def lightgbm(read, rows=160_000, stretch=STRETCH):
    split = data.split(read(), rows, 10_000)
    objective = models.fitting(split, models.boosted, models.cross_entropy)
    space = models.space_of(models.BOOSTING, n_estimators=10, num_leaves=4)
    costly = {"n_estimators": 180, "num_leaves": 140}
    return job_of(objective, space, 1 / 64, costly, entropy(np.bincount(split[1])), None, stretch)


def network():
    ranges = {"lr": (1e-5, 0.1), "decay": (1e-5, 1.0), "width": (16, 512), "batch": (32, 1024)}
    space = models.space_of(ranges | {"dropout": (0.0, 0.7)}, width=16, batch=1024)
    objective = models.network_epochs(data.split(data.fashion_pixels(14), 15_000, 5000))
    costly = {"lr": 1e-3, "decay": 1e-2, "width": 256, "batch": 64, "dropout": 0.2}
    return job_of(objective, space, 1 / 16, costly, 0.9, max_epochs=16)


def svm():
    objective = models.fitting(data.split(data.fashion(), 7000, 3000), SVC)
    space = models.space_of({"C": (1e-3, 1e4), "gamma": (1e-5, 10.0)})
    return job_of(objective, space, 1 / 64, {"C": 1.0, "gamma": 1e-4}, 0.9)


PIPELINES = {"pipeline": functools.partial(data.mnist1d, 16_000), "pipeline-2": data.fashion}


@functools.cache
def pipeline_split(name):
    return data.split(PIPELINES[name](), 12_000, 4000)


def pipeline_job(name):
    objective, costly = models.fitting(pipeline_split(name), pipeline.make), {"family": "forest"}
    return job_of(objective, pipeline.space(), 1 / 128, costly, 0.9, stretch=1)


JOBS = {
    "flights": functools.partial(lightgbm, data.flights),
    "receipts": functools.partial(lightgbm, data.receipts),
    "network": network,
    "pipeline": functools.partial(pipeline_job, "pipeline"),
    "svm": svm,
    "pipeline-2": functools.partial(pipeline_job, "pipeline-2"),
}
HELD_OUT = "svm", "pipeline-2"  # They played no part in choosing the defaults.
load = functools.cache(lambda name: JOBS[name]())
