"""The default strategy. docs/method.md gives the reason for each departure from the paper."""

import math
from dataclasses import dataclass

import torch

from fabolas_botorch.kernels import CostBasis, LossBasis
from fabolas_botorch.tuning._search import Proposal, Search
from fabolas_botorch.tuning._surrogate import LossModel
from fabolas_botorch.tuning.strategies._base import Progress


@dataclass(frozen=True)
class Auto:
    loss_model: LossModel = LossModel(CostBasis, residual=True)
    points: int = 8
    overhead_share: float = 0.02
    exploit_share: float = 0.5
    mode: str = "largest"
    power: float = 0.0

    def design(self, parameters: int) -> list[tuple[int, float]]:
        return [(i, 0.0) for i in range(self.points)]

    def choose(self, search: Search, progress: Progress) -> Proposal | None:
        records = [r for r in search.history.records if r.status != "pending"]
        work = sum(r.cost + progress.overhead for r in records)
        overhead = max(progress.overhead, self.overhead_share * work)
        credit = self.exploit_share * work - sum(r.cost for r in records if r.purpose == "exploit")
        if credit > 0 or self.exploit_share >= 1:
            rows = torch.cat([search.pool[0][:8], search.representers])
            worth = search.worth(rows, overhead, self.power)
            if self.mode == "small":
                worth = worth[:, :1]
            if self.mode == "two":
                i = int(worth.amax(1).argmax())
                rows = rows[i : i + 1]
                worth = search.worth(rows, overhead, 1.0)
            if self.mode == "three":
                rate, size = search.worth(rows, overhead, 1.0).max(1)
                i = int(worth.gather(1, size[:, None]).argmax())
                if rate[i].isfinite():
                    return search.propose(rows[i], int(size[i]), "exploit")
            row, size = divmod(int(worth.argmax()), worth.shape[1])
            if worth[row, size].isfinite():
                return search.propose(rows[row], size, "exploit")
        return search.most_informative(overhead)
