"""Hamiltonian Monte Carlo with all chains in one tensor, and no wait for the host."""

import math
from typing import NamedTuple, Self

import torch
from pyro.infer.mcmc.mcmc_kernel import MCMCKernel
from torch import Tensor

from fabolas_botorch._random import Random
from fabolas_botorch.mcmc._model import Potential
from fabolas_botorch.models._evidence import Evidence

TARGET_ACCEPTANCE = 0.8
DIVERGENCE = 1000.0  # the energy error that Pyro's NUTS also calls a divergence
MEMORY = 0.9  # of the running variances, per transition


class Chains(NamedTuple):
    """All that one fit hands to the next. One new observation barely moves any of it."""

    theta: Tensor  # H x D
    step_size: Tensor  # H x 1
    theta_variance: Tensor  # D
    gradient_variance: Tensor  # D

    @classmethod
    def start(cls, evidence: Evidence, count: int, random: Random) -> Self:
        mean, sd = evidence.architecture.prior_moments(evidence.y)
        theta = mean + 0.3 * sd * random.normal(count, len(mean))
        return cls(theta, mean.new_full((count, 1), 0.1), 0.25 * sd**2, 4 / sd**2)

    @property
    def scale(self) -> Tensor:
        """The root of the inverse mass. For a Gaussian either variance gives it; both, sooner."""
        return (self.theta_variance / self.gradient_variance) ** 0.25


class BatchedHMC(MCMCKernel):
    """A Pyro kernel whose one site, "theta", holds a chain in each row.

    It adapts step sizes and a diagonal mass during warm-up. A proposal whose covariance does not
    factorise has infinite energy, and so is rejected.
    """

    def __init__(
        self, potential: Potential, chains: Chains, random: Random, leapfrogs: int
    ) -> None:
        self.potential, self.chains, self.random = potential, chains, random
        self.leapfrogs = leapfrogs
        self.transforms: dict = {}  # tells Pyro that θ is unconstrained

    def setup(self, warmup_steps: int) -> None:
        self.warmup_left = warmup_steps
        self.energy, self.gradient = self.potential(self.chains.theta)
        self.divergences = torch.zeros_like(self.energy)

    @property
    def initial_params(self) -> dict[str, Tensor]:
        return {"theta": self.chains.theta}

    def diagnostics(self) -> dict[str, Tensor]:
        return {"divergences": self.divergences}

    def sample(self, params: dict[str, Tensor]) -> dict[str, Tensor]:
        start = params["theta"]
        momentum = self.random.normal(*start.shape)
        # Jitter keeps a trajectory from matching a period of the target.
        step = self.chains.step_size * (0.6 + 0.8 * self.random.uniform(len(start), 1))
        theta, energy, gradient, final = self._leapfrog(start, momentum, step * self.chains.scale)
        error = energy - self.energy + 0.5 * (final.square() - momentum.square()).sum(-1)
        error = error.nan_to_num(math.inf)
        acceptance = error.neg().exp().clamp_max(1)
        accepted = self.random.uniform(len(start)) < acceptance
        self.energy = energy.where(accepted, self.energy)
        self.gradient = gradient.where(accepted[:, None], self.gradient)
        self.chains = self.chains._replace(theta=theta.where(accepted[:, None], start))
        if self.warmup_left > 0:
            self.warmup_left -= 1
            self._adapt(acceptance)
        else:
            self.divergences += error > DIVERGENCE
        return {"theta": self.chains.theta}

    def warm_up(self, transitions: int) -> Chains:
        """Adapt and move, without the cost of a `pyro.infer.MCMC` that would keep no sample."""
        self.setup(transitions)
        for _ in range(transitions):
            self.sample(self.initial_params)
        return self.chains

    def _leapfrog(
        self, theta: Tensor, momentum: Tensor, step: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        gradient = self.gradient
        for i in range(self.leapfrogs):
            momentum = momentum.addcmul(step, gradient, value=-1.0 if i else -0.5)
            theta = theta.addcmul(step, momentum)
            energy, gradient = self.potential(theta)
        return theta, energy, gradient, momentum.addcmul(step, gradient, value=-0.5)

    def _adapt(self, acceptance: Tensor) -> None:
        theta, step_size, theta_variance, gradient_variance = self.chains
        step_size = (step_size * (0.5 * (acceptance[:, None] - TARGET_ACCEPTANCE)).exp()).clamp_max(
            1
        )
        # Energies spread by about √(D/2), so a chain this far above the best is lost: restart it.
        lowest, best = self.energy.min(0)
        lost = self.energy > lowest + 10 + theta.shape[-1]
        source = best.where(lost, torch.arange(len(theta), device=theta.device))
        theta, self.energy, self.gradient = (
            theta[source],
            self.energy[source],
            self.gradient[source],
        )
        self.chains = Chains(
            theta,
            step_size[source],
            theta_variance.lerp(theta.var(0), 1 - MEMORY),
            gradient_variance.lerp(self.gradient.nan_to_num(0, 0, 0).var(0), 1 - MEMORY),
        )
