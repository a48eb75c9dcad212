"""What the trials so far say about the loss, the cost and the risk of failure at any (x, s)."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import torch
from torch import Tensor

from fabolas_botorch._random import Random
from fabolas_botorch.acquisition._representers import with_fraction
from fabolas_botorch.kernels import Basis, CostBasis
from fabolas_botorch.mcmc._hmc import BatchedHMC, Chains
from fabolas_botorch.mcmc._model import potential
from fabolas_botorch.models._cost import log_seconds
from fabolas_botorch.models._evidence import Evidence
from fabolas_botorch.models._prior import Architecture
from fabolas_botorch.models._process import Marginals, Process
from fabolas_botorch.tuning._history import History
from fabolas_botorch.tuning._warp import Warp

LEAPFROGS = 5
COLD_TRANSITIONS = 30
TRUSTED = 3  # trials per dimension, the best for their size, that are never treated leniently
TIES = 6  # equal losses at one size, after which it is taken to tell nothing
Z = NormalDist().inv_cdf(0.95)  # of a 90% interval


@dataclass(frozen=True)
class LossModel:
    """A strategy's choices for the process of the loss."""

    basis: type[Basis]
    residual: bool
    warp: type[Warp] = Warp
    leniency: float = 0.0  # a poor result's extra noise, as a share of how poor it is


@dataclass
class Tracker:
    """One process through a run: its chains are carried from each fit to the next.

    An exact process is cubic in its data, so it is conditioned on at most `capacity` trials, and
    its hyperparameters are sampled on at most `sampled` of those.
    """

    architecture: Architecture
    members: int
    capacity: int
    sampled: int
    pace: int = 64  # the number of trials at which each new one earns one transition
    least_scale: float = 0.0
    leniency: float = 0.0
    chains: Chains | None = None
    seen: int = 0

    def fit(self, X: Tensor, y: Tensor, seen: int, random: Random) -> Process:
        """X and y are in order of importance, and chosen from `seen` trials."""
        shift, spread = y.mean(), y.std(correction=0)
        scale = spread.clamp_min(self.least_scale).where(spread > 1e-9, 1.0)
        y = (y - shift) / scale
        slack = (self.leniency * _excess(y, X[:, -1], TRUSTED * self.architecture.dims)).square()
        # The more there is, the less one more trial moves the posterior.
        earned = (seen - self.seen) * self.pace // max(self.pace // 2, min(seen, 256))
        transitions = min(COLD_TRANSITIONS, earned)
        if self.chains is None or transitions > 0:
            evidence = Evidence(
                self.architecture, X[: self.sampled], y[: self.sampled], slack=slack[: self.sampled]
            )
            chains = self.chains or Chains.start(evidence, self.members, random)
            kernel = BatchedHMC(potential(evidence), chains, random, LEAPFROGS)
            self.chains, self.seen = kernel.warm_up(transitions), seen
        return Process(
            Evidence(self.architecture, X, y, slack=slack), self.chains.theta, shift, scale
        )


@dataclass(frozen=True)
class Surrogate:
    """The fitted processes, and the evaluated configurations from best to worst."""

    warp: Warp
    loss: Process  # of the warped loss
    cost: Process  # of log(seconds / s), so that the first guess is a cost in proportion
    success: Process | None  # of +1 for a result and −1 for a failure, once there is a failure
    ranking: Tensor  # trial ids
    best: Marginals  # of the first of them, at s = 1
    blind_size: Tensor  # subsets up to this tell no configurations apart

    @property
    def best_loss(self) -> float:
        """The incumbent's predicted loss on the full data."""
        return float(self.warp.inverse(self.best.mean.mean()))

    def seconds(self, X: Tensor) -> Tensor:
        return X[:, -1] * self.cost.marginals(X).expected_exp()

    def loss_band(self, X: Tensor) -> Tensor:
        """The median of a trial's loss, and the ends of its 90% interval: `3 x C`."""
        return self.warp.inverse(_band(self.loss, X))

    def cost_band(self, X: Tensor) -> Tensor:
        return X[:, -1] * _band(self.cost, X).exp()

    def chance(self, X: Tensor) -> Tensor:
        """The probability that a trial gives a result."""
        if self.success is None:
            return torch.ones_like(X[:, 0])
        at = self.success.marginals(X)
        return torch.special.ndtr(at.mean / (at.variance + at.noise).sqrt()).mean(0)


class Fitter:
    """Fits a `Surrogate` to a history, again and again."""

    def __init__(self, dims: int, min_fraction: float, model: LossModel) -> None:
        self.model = model
        epsilon = min_fraction / 4  # so that the scale is logarithmic over the sizes in use
        linear = CostBasis(epsilon=epsilon)
        loss = Architecture(dims, model.basis(epsilon=epsilon), model.residual)
        self.loss = Tracker(loss, members=8, capacity=256, sampled=128, leniency=model.leniency)
        self.cost = Tracker(
            Architecture(dims, linear), members=4, capacity=96, sampled=64, pace=16, least_scale=1
        )
        self.success = Tracker(
            Architecture(dims, linear, True), members=4, capacity=192, sampled=64
        )

    def __call__(self, history: History, random: Random) -> Surrogate:
        def fit(tracker: Tracker, ids: Tensor, y: Tensor, seen: int) -> Process:
            ids = ids[: tracker.capacity]
            X = with_fraction(history.space.features(history.rows[ids]), history.fraction[ids])
            return tracker.fit(X, y[ids], seen, random)

        done, failed = history.done.nonzero()[:, 0], history.failed.nonzero()[:, 0]
        warp = self.model.warp(history.loss[done])
        warped = warp(history.loss)
        important = done[_by_importance(warped[done], history.fraction[done])]
        blind_size = _blind_size(history.loss[done], history.fraction[done])
        telling = important[history.fraction[important] > blind_size]
        telling = telling if len(telling) else important
        loss = fit(self.loss, telling, warped, len(done))
        per_row = log_seconds(history.cost.nan_to_num()) - history.fraction.log()
        cost = fit(self.cost, important, per_row, len(done))
        success = None
        if len(failed):
            mixed = _in_turn(failed.flip(0), important)
            success = fit(self.success, mixed, 2.0 * history.done - 1, len(mixed))
        ids = telling[: self.loss.capacity]
        ranking, best = _rank(history, ids, loss, warped)
        return Surrogate(warp, loss, cost, success, ranking, best, blind_size)


def _excess(y: Tensor, fraction: Tensor, trusted: int) -> Tensor:
    """How far each loss is above the lowest up to its size, beyond the `trusted` nearest ones.

    The largest size has the last word, or a poor configuration would be tried again and again.
    """
    gap = y - y.where(fraction <= fraction[:, None], math.inf).amin(1)
    return (gap - gap.sort().values[:trusted][-1]).clamp_min(0) * (fraction < fraction.max())


def _blind_size(loss: Tensor, fraction: Tensor) -> Tensor:
    """The largest well-tried size up to which all losses are equal, or 0."""
    telling = fraction.where(loss != loss[fraction.argmin()], 1).min()
    sizes, counts = fraction.unique(return_counts=True)
    return sizes.where((sizes < telling) & (counts >= TIES), 0).max()


def _band(process: Process, X: Tensor) -> Tensor:
    at = process.marginals(X)
    mean, sd = at._replace(variance=at.variance + at.noise).mixture()
    return torch.stack([mean, mean - Z * sd, mean + Z * sd])


def _rank(history: History, ids: Tensor, loss: Process, warped: Tensor) -> tuple[Tensor, Marginals]:
    """Order trials by their configuration's loss on the full data: measured, or else predicted."""
    rows, fraction = history.rows[ids], history.fraction[ids]
    at = loss.marginals(with_fraction(history.space.features(rows), 1.0))
    mean, sd = at.mixture()
    if not (mean + sd).isfinite().all():
        raise FloatingPointError("The predicted losses are not finite.")
    same = (history.keys[ids, None] == history.keys[ids]) & (fraction == 1)
    measured = (same * warped[ids]).sum(1) / same.sum(1)
    # The best of many predictions is too hopeful, so it must beat a measurement clearly.
    score = measured.where(same.any(1), mean + sd * same.any())
    # A configuration that failed on more data than it ever worked on cannot be recommended.
    worked = history.largest_tried(rows, history.done)
    broke = history.largest_tried(rows, history.failed) > worked
    order = (score + 1e6 * broke).argsort(stable=True)
    order = order[fraction[order].eq(worked[order]).logical_not().argsort(stable=True)]
    return ids[order], Marginals(*(part[:, order[:1]] for part in at))


def _by_importance(warped: Tensor, fraction: Tensor) -> Tensor:
    """Take in turn the best for their size, the largest, the latest, and an even spread."""
    position = torch.arange(len(warped), device=warped.device)
    by_loss = warped.argsort(stable=True)
    size = fraction.log2().round()[by_loss]
    grouped, order = size.sort(stable=True)
    place = position - torch.searchsorted(grouped, grouped)  # among the trials of a size
    best = by_loss[order][place.argsort(stable=True)]
    largest = by_loss[size.argsort(descending=True, stable=True)]
    spread = (position * 0.6180339887).frac().argsort()
    return _in_turn(best, largest, position.flip(0), spread)


def _in_turn(*orders: Tensor) -> Tensor:
    """The first of each order, then the second of each, and so on, without repeats."""
    turns = torch.cat([torch.arange(len(order), device=order.device) for order in orders])
    ids, index = torch.cat(orders).unique(return_inverse=True)
    first = torch.zeros_like(ids).scatter_reduce_(0, index, turns, "amin", include_self=False)
    return ids[first.argsort(stable=True)]
