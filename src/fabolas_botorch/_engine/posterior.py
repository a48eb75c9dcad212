"""The posterior of H processes, from one Cholesky factor each."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from fabolas_botorch._engine.belief import LEAST_VARIANCE, Belief, Marginals
from fabolas_botorch._engine.formulas import invert_triangular
from fabolas_botorch._engine.likelihood import MarginalLikelihood
from fabolas_botorch._engine.process import Observations, Process


class Transforms(NamedTuple):
    """The process sees `inputs(X)`, and its value f stands for `unwarp(shift + scale · f, X)`."""

    inputs: Callable[[Tensor], Tensor] | None = None
    shift: Tensor | float = 0.0
    scale: Tensor | float = 1.0
    unwarp: Callable[[Tensor, Tensor], Tensor] | None = None


class ClosedFormBelief(Belief):
    """The context of some points is what the kernel reads of them, and L⁻¹ k(data, points)."""

    def __init__(self, process: Process, data: Observations, transforms: Transforms) -> None:
        features = process.read(data.X)
        likelihood = MarginalLikelihood(process, data, features)
        if not likelihood.log_density.isfinite().all():
            raise torch.linalg.LinAlgError("The observations' covariance is not positive definite.")
        self.process, self.transforms, self.seen = process, transforms, features.kernel
        self.inverse, self.whitened_y = invert_triangular(likelihood.cholesky), likelihood.whitened
        self.squared_scale = transforms.scale**2
        self.typical_noise = data.fixed_noise.mean()  # as BoTorch takes it, where none is learned
        self.width = 4 * len(self.inverse) * sum(data.X.shape)  # four such tensors live at once

    def at(self, X: Tensor) -> Marginals:
        process, (inputs, shift, scale, _) = self.process, self.transforms
        features = process.read((X if inputs is None else inputs(X)).double())
        own = features.kernel
        whitened = self.inverse @ process.kernel.covariance(self.seen, own)
        mean = process.mean_at(features) + (self.whitened_y.mT @ whitened).squeeze(-2)
        variance = process.kernel.variance(own) - whitened.square().sum(-2)
        noise = process.noise_at(features)
        return Marginals(
            shift + scale * mean,
            self.squared_scale * variance.clamp_min(LEAST_VARIANCE),
            self.squared_scale * (self.typical_noise.expand_as(mean) if noise is None else noise),
            (own, whitened),
        )

    def covariance(self, a: Marginals, b: Marginals) -> Tensor:
        (own_a, whitened_a), (own_b, whitened_b) = a.context, b.context
        before = self.process.kernel.covariance(own_a, own_b)
        return self.squared_scale * (before - whitened_a.mT @ whitened_b)

    def outcome(self, latent: Tensor, X: Tensor) -> Tensor:
        return latent if self.transforms.unwarp is None else self.transforms.unwarp(latent, X)
