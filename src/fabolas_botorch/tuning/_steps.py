"""The two halves of a step: learn from the results, and propose the next trial."""

import contextlib
import math
import warnings
from collections.abc import Iterator

import torch
from linear_operator.utils.errors import NanError, NotPSDError

from fabolas_botorch.tuning._run import RunState, Stream
from fabolas_botorch.tuning._threads import one_thread
from fabolas_botorch.tuning.answers._regret import regret
from fabolas_botorch.tuning.fitting._factory import ModelFactory
from fabolas_botorch.tuning.fitting._ranking import rank_by_measurement, rank_by_model
from fabolas_botorch.tuning.strategies._auto import overhead_for, work_done
from fabolas_botorch.tuning.strategies._base import Progress, Strategy
from fabolas_botorch.tuning.strategies._candidates import Candidates
from fabolas_botorch.tuning.strategies._moves import Proposal, cheapest, highest
from fabolas_botorch.tuning.strategies._without_model import from_design, smallest_new_size, untried

# Any other error is a mistake, in the user's model or in ours, and has to be seen.
NUMERICAL_ERRORS = (
    ArithmeticError,
    NanError,
    NotPSDError,
    torch.linalg.LinAlgError,
    torch.OutOfMemoryError,
)


@torch.no_grad()
@one_thread()
def refit(run: RunState, factory: ModelFactory) -> None:
    history = run.history
    if not history.done.any():
        return
    run.models, run.predicted_loss = None, math.nan
    try:
        with _falling_back("going by measured losses"):
            models = factory.fit(history, run.random(Stream.FIT))
            with torch.inference_mode():
                run.ranking, run.predicted_loss = rank_by_model(history, models)
            run.models = models
    finally:
        if run.models is None:
            factory.forget_chains()  # they may be what failed
            run.ranking = rank_by_measurement(history)


@torch.inference_mode()  # which takes a seventh off a step
@one_thread()
def propose(
    run: RunState, strategy: Strategy, seconds_left: float, progress: Progress
) -> Proposal | None:
    """None once nothing new fits in the time that is left."""
    proposal = from_design(run, strategy.design(progress))
    if run.models is None:
        return proposal or untried(run)
    with _falling_back("trying a random configuration"):
        candidates = Candidates.of(run, seconds_left)
        if proposal and _fits(candidates, proposal):
            return proposal
        if proposal := strategy.choose(candidates, progress) or cheapest(candidates):
            return proposal
        # What is left is rare in the space, expected to fail, or too dear.
        proposal = untried(run)
        return proposal if proposal and _fits(candidates, proposal) else None
    return untried(run)


@torch.inference_mode()
@one_thread()
def size_for(
    run: RunState, numbers: tuple[float, ...], seconds_left: float, progress: Progress
) -> tuple[float, float]:
    """The size at which a given configuration tells most per second."""
    history = run.history
    row = history.space.rows(history.space.tensor([numbers]))
    if run.models is not None:
        with _falling_back("taking the smallest size"):
            candidates = Candidates.of(run, seconds_left)
            overhead = overhead_for(candidates, work_done(history, progress), progress)
            alpha = candidates.entropy_search(overhead)
            if proposal := highest(candidates, row, candidates.values(alpha, row), "enqueued"):
                return proposal.fraction, proposal.length
    return smallest_new_size(run, row)


@torch.inference_mode()
@one_thread()
def pending_seconds(run: RunState) -> float:
    if run.models is None or not run.history.pending.any():
        return 0.0
    return float(run.models.seconds(run.history.points(run.history.pending)).sum())


def is_within(tolerance: float, run: RunState) -> bool:
    with _falling_back("going on without the regret"):
        return regret(run) < tolerance
    return False


def _fits(candidates: Candidates, proposal: Proposal) -> bool:
    """While all costs are of cold trials they may be mostly start-up, so one more trial is run."""
    history = candidates.history
    unproven = bool((history.cold | history.failed).all())
    return unproven or candidates.has_time_for(proposal.row, proposal.fraction, proposal.length)


@contextlib.contextmanager
def _falling_back(to: str) -> Iterator[None]:
    """A numerical failure must never end a run."""
    try:
        yield
    except NUMERICAL_ERRORS as error:
        message = f"The model failed at this step, so the tuner is {to}: {error!r}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
