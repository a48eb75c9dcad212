"""The posterior density of θ, as a Pyro model and as a potential for batched chains."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import pyro
import torch
from pyro.distributions import Normal
from torch import Tensor

from fabolas_botorch._engine.process import MarginalLikelihood, Process, TrainingData
from fabolas_botorch.models._translate import Translation


class Density(ABC):
    """θ has one block for each sampled parameter. Methods take `H x D` values, for H chains."""

    runs: torch.Size  # The batch shape of the runs, which each have a θ of their own.
    sizes: list[int]  # The sizes of the blocks.

    @property
    @abstractmethod
    def prior_region(self) -> tuple[Tensor, Tensor]:
        """The centre and the width of the prior, each of shape `D`."""

    @abstractmethod
    def log_prior_and_likelihood(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """Return both, with gradients. Their sum is −∞ where the covariance does not factorise."""

    def raw_values(self, theta: Tensor) -> list[Tensor]:
        """Return the flattened values that the model's parameters have for this θ."""
        return [block.flatten(-1 - len(self.runs)) for block in theta.split(self.sizes, dim=-1)]

    def pyro_model(self) -> None:
        """The masked site adds nothing to the density: it only gives θ its shape."""
        theta = pyro.sample("theta", Normal(*self.prior_region).mask(False).to_event())
        log_prior, log_likelihood = self.log_prior_and_likelihood(theta[None])
        pyro.factor("priors", log_prior.sum())
        pyro.factor("y", log_likelihood.sum())

    def potential(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """Return the −log density of `pyro_model`, and its gradient."""
        with torch.enable_grad():
            theta = theta.detach().requires_grad_()
            energy = -torch.add(*self.log_prior_and_likelihood(theta))
            return energy.detach(), torch.autograd.grad(energy.sum(), theta)[0]


class ClosedFormDensity(Density):
    """The density of a model that the engine can compute, and whose priors make θ Normal.

    A coordinate whose `sd` is infinite has no prior here.
    """

    def __init__(self, model: Translation, mean: Tensor, sd: Tensor, count: int | None) -> None:
        X, y, noise = model.data
        self.recipe, self.runs = model.recipe, y.shape[:-1]
        self.data = TrainingData(X[..., :count, :], y[..., :count], noise[..., :count])
        self.sizes = [slot.size_for(self.runs) for slot in self.recipe.parameters()]
        self.mean, self.sd = mean, sd
        self.log_normaliser = -(math.sqrt(2 * math.pi) * sd).log().nan_to_num(posinf=0.0).sum(-1)

    @cached_property
    @torch.inference_mode(False)  # `potential` may ask first, and autograd later.
    def features(self) -> list[Any]:
        """What the process needs of the points. A fit without transitions never asks."""
        return self._process(self.mean[None]).features(self.data.X)

    @property
    def prior_region(self) -> tuple[Tensor, Tensor]:
        return self.mean, self.sd

    def log_prior_and_likelihood(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        log_prior, _, likelihood = self._parts(theta)
        return log_prior, likelihood.log_density

    @torch.inference_mode()  # The tensors are so small that autograd's bookkeeping would show.
    def potential(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        log_prior, slope, likelihood = self._parts(theta)
        return -log_prior - likelihood.log_density, -slope - likelihood.gradient()

    def _parts(self, theta: Tensor) -> tuple[Tensor, Tensor, MarginalLikelihood]:
        """Return the log prior, its gradient, and the likelihood."""
        z = (self.mean - theta) / self.sd
        likelihood = MarginalLikelihood(self._process(theta), self.data, self.features)
        return self.log_normaliser - 0.5 * z.square().sum(-1), z / self.sd, likelihood

    def _process(self, theta: Tensor) -> Process:
        return self.recipe.build(iter(theta.split_with_sizes(self.sizes, dim=-1)))
