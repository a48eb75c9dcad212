"""The posterior density of θ, as a Pyro model and as a potential for batched chains."""

import math
from abc import ABC, abstractmethod
from functools import cached_property

import pyro
import torch
from pyro.distributions import Normal
from torch import Tensor

from fabolas_botorch._engine.likelihood import MarginalLikelihood
from fabolas_botorch._engine.process import Features, Process
from fabolas_botorch.models._accelerate import Translation


class Density(ABC):
    """θ holds a block for each sampled parameter. Methods take a chain in each row of θ."""

    sizes: list[int]  # of the blocks

    @abstractmethod
    def prior_region(self) -> tuple[Tensor, Tensor]:
        """Where chains should start, and how widely: each `D`."""

    @abstractmethod
    def log_prior_and_likelihood(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """Differentiable. The sum is −∞ where the covariance does not factorise."""

    @abstractmethod
    def raw_values(self, theta: Tensor) -> list[Tensor]:
        """What each parameter has to hold, flattened."""

    def pyro_model(self) -> None:
        centre, spread = self.prior_region()
        theta = pyro.sample("theta", Normal(centre, spread).mask(False).to_event(1))  # flat
        log_prior, log_likelihood = self.log_prior_and_likelihood(theta[None])
        pyro.factor("priors", log_prior[0])
        pyro.factor("y", log_likelihood[0])

    def potential(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """−log density of `pyro_model`, and its gradient."""
        with torch.enable_grad():
            theta = theta.detach().requires_grad_()
            energy = -torch.add(*self.log_prior_and_likelihood(theta))
            return energy.detach(), torch.autograd.grad(energy.sum(), theta)[0]


class ClosedFormDensity(Density):
    """For a model that the engine equals, whose priors make θ Normal."""

    def __init__(self, model: Translation, mean: Tensor, sd: Tensor, rows: int | None) -> None:
        self.recipe, self.data, self.mean, self.sd = model.recipe, model.data.first(rows), mean, sd
        self.sizes = [slot.shape.numel() for slot in self.recipe.parameters()]
        self.log_normaliser = -(math.sqrt(2 * math.pi) * sd).log().sum()

    def prior_region(self) -> tuple[Tensor, Tensor]:
        return self.mean, self.sd

    def log_prior_and_likelihood(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        return self._log_prior((theta - self.mean) / self.sd), self._likelihood(theta).log_density

    def raw_values(self, theta: Tensor) -> list[Tensor]:
        return list(theta.split(self.sizes, dim=-1))

    @torch.inference_mode()  # the tensors are so small that autograd's bookkeeping would show
    def potential(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        z, likelihood = (theta - self.mean) / self.sd, self._likelihood(theta)
        return -self._log_prior(z) - likelihood.log_density, z / self.sd - likelihood.gradient()

    @cached_property
    @torch.inference_mode(False)  # NUTS differentiates through them
    def _features(self) -> Features:
        return self._process(self.mean[None]).read(self.data.X)

    def _log_prior(self, z: Tensor) -> Tensor:
        return self.log_normaliser - 0.5 * z.square().sum(-1)

    def _likelihood(self, theta: Tensor) -> MarginalLikelihood:
        return MarginalLikelihood(self._process(theta), self.data, self._features)

    def _process(self, theta: Tensor) -> Process:
        return self.recipe.build(iter(self.raw_values(theta)))
