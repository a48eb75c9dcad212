"""Failures on many rows where fewer rows work, such as running out of memory.

Nearly all trials are small and succeed, so a Gaussian process would blame the size alone, and never
look for a configuration that can be trained. These failures go by their nearest neighbours instead.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from fabolas_botorch._fidelities import Columns
from fabolas_botorch.models._breakdowns import WIDTH, rise
from fabolas_botorch.tuning.records._history import History


class Outgrown(NamedTuple):
    failures: Tensor  # points
    successes: Tensor  # those that are at least as large as one of the failures

    @classmethod
    def split(cls, history: History, ids: Tensor, X: Tensor) -> tuple[Self | None, Tensor]:
        """These failures among the trials at X, if there are any, and a mask of all others."""
        failed, columns = history.failed[ids], Columns.of(-1, X.shape[-1])
        never_larger = history.largest_tried(history.rows[ids], history.done) < X[:, -1]
        on_few_rows = X[:, -1] <= X[~failed, -1].min()
        rises = rise(X, columns, failed.double(), ~failed | on_few_rows)[0] > 0
        outgrown = rises & never_larger
        if not outgrown.any():
            return None, ~outgrown
        large = ~failed & (X[:, -1] >= X[outgrown, -1].min())
        return cls(X[outgrown], X[large]), ~outgrown

    def chance(self, X: Tensor) -> Tensor:
        """It is even halfway to a success, or else at a reach that grows with each failure."""
        reach = WIDTH * (X.shape[-1] - 1) ** 0.5 * len(self.failures)
        to_failure = _nearest(X, self.failures, self.failures[:, -1] <= X[:, -1:])
        to_success = _nearest(X, self.successes, self.successes[:, -1] >= X[:, -1:])
        return 1 / (1 + (to_success.clamp_max(reach) / to_failure.clamp_min(1e-12)).square())


def _nearest(X: Tensor, others: Tensor, counted: Tensor) -> Tensor:
    distances = torch.cdist(X[:, :-1], others[:, :-1]).where(counted, torch.inf)
    return torch.nn.functional.pad(distances, (0, 1), value=torch.inf).amin(1)
