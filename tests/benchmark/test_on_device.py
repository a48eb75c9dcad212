"""`compare` on a GPU if there is one, and otherwise on a pretend one."""

import numpy as np

from fabolas_botorch.benchmark import Problem
from tests.benchmark import test_functions
from tests.benchmark.test_compare import BRANIN, quietly


def test_every_method_has_workers_on_the_device_with_two_fidelities(gpu, monkeypatch):
    monkeypatch.setattr("fabolas_botorch.benchmark._peer_models.EVALUATIONS", 3)
    problem = Problem.from_function(test_functions.loss, **test_functions.MIXED)
    for method, count in ("fabolas", 5), ("random", 3), ("ei", 5), ("gibbon", 10):
        trials = quietly(problem, [method], 2, count, workers=2, device=gpu).trials
        assert len(trials) == 2 * count
        for _, run in trials.groupby("seed"):
            # A worker starts its next trial when one ends.
            starts = np.sort(run.clock - run.cost)
            np.testing.assert_allclose(starts, [0, 0, *run.clock[:-2]], atol=1e-12)


def test_the_peers_run_on_the_device(gpu):
    results = quietly(BRANIN, ["ei"], 2, 3, device=gpu)
    assert results.trials.regret.ge(0).all()
