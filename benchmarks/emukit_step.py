"""Print the median seconds of a step of Emukit's FABOLAS, without MCMC.

Emukit needs an environment of its own, so this reads the trials (x, fraction, loss, cost) as CSV
from standard input. The step is the one that `emukit.examples.fabolas.fmin_fabolas` builds.
"""

import statistics
import sys
import time

import numpy as np
from emukit.core import ContinuousParameter, ParameterSpace
from emukit.core.loop import UserFunctionResult
from emukit.examples.fabolas import FabolasLoop

ROWS, FEWEST = 50_000, 195

data = np.loadtxt(sys.stdin, delimiter=",")
X, loss, cost = data[:, :-2], data[:, -2:-1], data[:, -1:]
X[:, -1] *= ROWS
space = ParameterSpace([ContinuousParameter(f"x{i}", 0, 1) for i in range(X.shape[1] - 1)])
loop = FabolasLoop(space, X[:-4], loss[:-4], cost[:-4, 0], FEWEST, ROWS, marginalize_hypers=False)
times = []
for i in range(-4, 0):
    start = time.process_time()
    loop.get_next_points([UserFunctionResult(X[i], loss[i], cost=cost[i])])
    times.append(time.process_time() - start)
print(statistics.median(times[1:]))
