"""What the acquisition and the tuner ask of a fitted model, whichever way it answers."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fabolas_botorch._chunks import map_chunks

LEAST_VARIANCE = 1e-12  # of the standardised targets; rounding can take a variance below zero


class Marginals(NamedTuple):
    """The latent mean and variance at C points, and the noise variance there: each `H x C`."""

    mean: Tensor
    variance: Tensor
    noise: Tensor
    context: Any = None  # what the belief keeps, to relate these points to others

    def mixture(self) -> tuple[Tensor, Tensor]:
        """The ensemble's mean and standard deviation, each `C`."""
        mean = self.mean.mean(0)
        return mean, (self.variance + (self.mean - mean).square()).mean(0).sqrt()


class Belief(ABC):
    """H Gaussian posteriors, in double precision, on the scale on which the model is Gaussian."""

    width: int  # the tensor elements that one point takes

    @abstractmethod
    def at(self, X: Tensor) -> Marginals:
        """For a `C x (d + 1)` that is small enough to handle at once."""

    @abstractmethod
    def covariance(self, a: Marginals, b: Marginals) -> Tensor:
        """Between two results of `at`: `H x A x B`."""

    @abstractmethod
    def outcome(self, latent: Tensor, X: Tensor) -> Tensor:
        """`... x C` values at X, in the units of the model's `posterior`. It is increasing."""

    def marginals(self, X: Tensor) -> Marginals:
        """As `at`, for any number of points, and without the context."""
        return Marginals(*map_chunks(lambda chunk: torch.stack(self.at(chunk)[:3]), X, self.width))
