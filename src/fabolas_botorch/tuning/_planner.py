"""From a history to the next trial. It knows nothing of clocks, files or users' input."""

import contextlib
import math
import warnings
from collections.abc import Iterator

import numpy as np
import torch

from fabolas_botorch._random import Random
from fabolas_botorch.tuning._history import History
from fabolas_botorch.tuning._search import Search, ladder
from fabolas_botorch.tuning._surrogate import Fitter, Surrogate
from fabolas_botorch.tuning._threads import one_thread
from fabolas_botorch.tuning.strategies._base import Progress, Strategy
from fabolas_botorch.tuning.strategies._moves import Proposal, cheapest

FAILURES_PER_SIZE = 2  # before any result: this many failures, and the size is quadrupled


class Planner:
    def __init__(
        self, history: History, strategy: Strategy, min_fraction: float, seed: int
    ) -> None:
        self.history, self.strategy, self.seed = history, strategy, seed
        self.min_fraction = min_fraction
        self.fractions = history.space.tensor(ladder(min_fraction))
        self.surrogate: Surrogate | None = None
        self.incumbent: int | None = None  # a trial's id
        self._fitter: Fitter | None = None

    @torch.no_grad()
    @one_thread()
    def refit(self) -> None:
        history = self.history
        if not history.done.any():
            return
        # A fit that fails leaves no fitter behind, so the next one starts its chains afresh.
        fitter = self._fitter or Fitter(
            history.space.dims, self.min_fraction, self.strategy.loss_model
        )
        self._fitter = self.surrogate = None
        with _falling_back("going by measured losses"):
            self.surrogate, self._fitter = fitter(history, self.random(1)), fitter
        if self.surrogate is not None:
            self.incumbent = int(self.surrogate.ranking[0])
        else:
            done = (record for record in history.records if record.status == "done")
            self.incumbent = min(done, key=lambda r: (-r.fraction, r.loss)).id

    @torch.no_grad()
    @one_thread()
    def propose(self, seconds_left: float, progress: Progress) -> Proposal | None:
        """None once nothing new fits in the time that is left."""
        proposal = self._from_design(progress)
        if self.surrogate is None:
            return proposal or self._untried()
        with _falling_back("trying a random configuration"):
            search = self.search(seconds_left)
            if proposal and self._fits(search, proposal):
                return proposal
            proposal = self.strategy.choose(search, progress) or cheapest(search)
            if proposal:
                return proposal
            # What is left is rare in the space, expected to fail, or too dear.
            proposal = self._untried()
            return proposal if proposal and self._fits(search, proposal) else None
        return self._untried()

    def search(self, seconds_left: float = math.inf) -> Search:
        assert self.surrogate is not None
        return Search(self.history, self.surrogate, self.fractions, self.random(2), seconds_left)

    @one_thread()
    def pending_seconds(self) -> float:
        if self.surrogate is None or (pending := self.search().pending) is None:
            return 0.0
        return float(self.surrogate.seconds(pending).sum())

    def random(self, stream: int) -> Random:
        """Its seed depends on the run's state alone, so that reading the run never moves it."""
        state = [self.seed, len(self.history), int(self.history.pending.sum()), stream]
        return Random(
            int(np.random.SeedSequence(state).generate_state(1)[0]), self.fractions.device
        )

    def _from_design(self, progress: Progress) -> Proposal | None:
        history, space = self.history, self.history.space
        design = self.strategy.design(progress)
        design = list(dict.fromkeys((i, max(s, self.min_fraction)) for i, s in design))
        if len(history) >= len(design):
            return None
        rows = space.sobol(256, self.seed % 2**32)
        for i, fraction in design[len(history) :]:
            fraction = max(fraction, self._smallest_workable())
            if i < len(rows) and history.largest_tried(rows[i : i + 1]) < fraction:
                return Proposal(rows[i], fraction, "design")
        return None

    def _untried(self) -> Proposal | None:
        """A random configuration, at the smallest size that is new for it."""
        space, random = self.history.space, self.random(3)
        fractions = self.fractions[self.fractions >= self._smallest_workable()]
        for count in (64, 2**15):  # the second, to find the last rows of a small space
            rows = space.sample(count, random)
            tried = self.history.largest_tried(rows)
            if (tried < 1).any():
                i = tried.argmin()
                return Proposal(rows[i], float(fractions[fractions > tried[i]][0]), "random")
        return None

    def _smallest_workable(self) -> float:
        history = self.history
        if history.done.any() and history.failed.any():
            return max(self.min_fraction, float(history.fraction[history.done].min()))
        size = 2 * (int(history.failed.sum()) // FAILURES_PER_SIZE)
        return float(self.fractions[min(size, len(self.fractions) - 1)])

    @staticmethod
    def _fits(search: Search, proposal: Proposal) -> bool:
        X = search.points(proposal.row[None], proposal.fraction)
        return bool(search.surrogate.seconds(X) <= search.seconds_left)


@contextlib.contextmanager
def _falling_back(to: str) -> Iterator[None]:
    """A numerical failure of the tuner's own must never end a run."""
    try:
        yield
    except (RuntimeError, ArithmeticError) as error:  # torch and GPyTorch raise the former
        message = f"The model failed at this step, so the tuner is {to}: {error!r}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
