"""Hamiltonian Monte Carlo with all chains in one tensor, and without waiting for the device."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from pyro.infer.mcmc.mcmc_kernel import MCMCKernel
from torch import Tensor

from fabolas_botorch._random import Random
from fabolas_botorch.mcmc._adaptation import Adaptation

Potential = Callable[[Tensor], tuple[Tensor, Tensor]]  # From θ to −log density and its gradient.

DIVERGENT_ERROR = 1000.0  # nats of energy; Pyro's NUTS calls the same error a divergence


class Chains(NamedTuple):
    """The `H x D` positions and the tuning that one fit hands on to the next."""

    theta: Tensor
    adaptation: Adaptation

    @classmethod
    def start(cls, centre: Tensor, spread: Tensor, count: int, random: Random) -> Self:
        """Start well inside the prior, because the data will make the posterior narrower."""
        theta = centre + 0.3 * spread * random.normal(count, *centre.shape)
        return cls(theta, Adaptation(0.5 * spread))

    def continued(self, count: int, device: torch.device) -> "Chains":
        """Return `count` chains that go on from these, and leave these as they are."""
        theta, adaptation = self
        if theta.device != device:
            theta, adaptation = theta.to(device), Adaptation(adaptation.scale.to(device))
        if count == len(theta):
            return Chains(theta, adaptation.fork())
        index = torch.arange(count, device=device) % len(theta)
        return Chains(theta[index], adaptation.for_chains(index))


class BatchedHMC(MCMCKernel):
    """A Pyro kernel whose one site, "theta", holds a chain in each row.

    A proposal whose covariance does not factorise has infinite energy, and so is rejected.
    """

    def __init__(
        self, potential: Potential, chains: Chains, random: Random, leapfrogs: int
    ) -> None:
        self.potential, self.random, self.leapfrogs = potential, random, leapfrogs
        self.theta, self.adaptation = chains
        self.transforms: dict = {}  # This tells Pyro that θ is unconstrained.

    def setup(self, warmup_steps: int) -> None:
        self.warmup_left = warmup_steps
        self.energy, self.gradient = self.potential(self.theta)
        self.divergences = torch.zeros_like(self.energy)

    @property
    def initial_params(self) -> dict[str, Tensor]:
        return {"theta": self.theta}

    def diagnostics(self) -> dict[str, Tensor]:
        return {"divergences": self.divergences}

    def sample(self, params: dict[str, Tensor]) -> dict[str, Tensor]:
        start, adaptation = params["theta"], self.adaptation
        momentum = self.random.normal(*start.shape)
        size = adaptation.trial_step if self.warmup_left else adaptation.settled_step
        # A random factor keeps a trajectory from matching a period of the target. It also lets a
        # chain out of a place that is too narrow for the shared step.
        step = (
            size[..., None] * (0.4 + self.random.uniform(*start.shape[:-1], 1)) * adaptation.scale
        )
        theta, energy, gradient, final = self._leapfrog(start, momentum, step)
        error = energy - self.energy + 0.5 * (final.square() - momentum.square()).sum(-1)
        error = error.nan_to_num(math.inf)
        acceptance = error.neg().exp().clamp_max(1)
        accepted = self.random.uniform(*acceptance.shape) < acceptance
        self.theta = theta.where(accepted[..., None], start)
        self.energy = energy.where(accepted, self.energy)
        self.gradient = gradient.where(accepted[..., None], self.gradient)
        if self.warmup_left:
            self.warmup_left -= 1
            self._restart_lost_chains()
            adaptation.update(acceptance, self.theta, self.gradient)
        else:
            self.divergences += error > DIVERGENT_ERROR
        return {"theta": self.theta}

    def warm_up(self, transitions: int) -> None:
        """Adapt and move, without the cost of a `pyro.infer.MCMC` that would keep no sample."""
        self.setup(transitions)
        for _ in range(transitions):
            self.sample(self.initial_params)

    def _leapfrog(
        self, theta: Tensor, momentum: Tensor, step: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return θ, the energy, its gradient and the momentum at the end of one trajectory."""
        gradient = self.gradient
        for i in range(self.leapfrogs):
            momentum = momentum.addcmul(step, gradient, value=-1.0 if i else -0.5)
            theta = theta.addcmul(step, momentum)
            energy, gradient = self.potential(theta)
        return theta, energy, gradient, momentum.addcmul(step, gradient, value=-0.5)

    def _restart_lost_chains(self) -> None:
        """Move a chain to the best one if its energy is more than D + 10 above that.

        Energies spread by only about √(D/2), so such a chain is stuck in a mode with no mass.
        """
        lowest, best = self.energy.min(0)
        lost = self.energy > lowest + 10 + self.theta.shape[-1]
        index = best[None, ..., None].expand(1, *self.theta.shape[1:])
        self.theta = self.theta.gather(0, index).where(lost[..., None], self.theta)
        self.gradient = self.gradient.gather(0, index).where(lost[..., None], self.gradient)
        self.energy = lowest.where(lost, self.energy)
