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
        if credit > 0:
            rows, scores = search.pool
            if not self.power:
                rows, scores = rows[:16], scores[:16]
            seconds = search.seconds(rows)
            scores = scores - self.power * (seconds.amin(1) + overhead).log().nan_to_num(posinf=0)
            i = int(scores.where(seconds.isfinite().any(1), -math.inf).argmax())
            fits = (seconds[i] <= credit).nonzero()
            if len(fits) and self.mode == "largest":
                return search.propose(rows[i], int(fits[-1]), "exploit")
            if (
                (len(fits) or self.exploit_share >= 1)
                and self.mode != "largest"
                and seconds[i].isfinite().any()
            ):
                rate = search.rate(rows[i : i + 1], overhead)[0]
                return search.propose(rows[i], int(rate.argmax()), "exploit")
        return search.most_informative(overhead)
