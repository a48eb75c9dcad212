"""What the fitted models say about the loss, the cost and the risk of failure at any point."""

from functools import cached_property

import torch
from torch import Tensor

from fabolas_botorch._engine.latent import LatentPosterior
from fabolas_botorch.models._cost import expected_seconds, log_cost_posterior
from fabolas_botorch.models._latent import latent_posterior
from fabolas_botorch.search._fit import Models


class Predictor:
    """Reads each model when it is first needed.

    A user may edit a model between two calls, so a predictor must serve only one computation.
    """

    def __init__(self, models: Models) -> None:
        self.models = models

    @cached_property
    def loss(self) -> LatentPosterior:
        return latent_posterior(self.models.loss)

    @cached_property
    def log_cost(self) -> LatentPosterior:
        return log_cost_posterior(self.models.cost)

    @cached_property
    def _success(self) -> LatentPosterior:
        return latent_posterior(self.models.success)

    def mean(self, X: Tensor) -> Tensor:
        """Return the loss model's mean, on the scale on which it is Gaussian."""
        return self.loss.marginals(X).mean.mean(0)

    def spread(self, X: Tensor) -> Tensor:
        """Return the standard deviation of the loss model's means at X, on the same scale."""
        return self.loss.marginals(X).mean.std(correction=0)

    def seconds(self, X: Tensor) -> Tensor:
        """Return the expected cost of training from scratch."""
        return expected_seconds(self.log_cost, X)

    def chance(self, X: Tensor) -> Tensor:
        """Return the probability that a trial gives a loss."""
        if self.models.success is None:
            return torch.ones_like(X[..., 0])
        at = self._success.marginals(X[..., : self.models.success.fraction_dim + 1])
        return torch.special.ndtr(at.mean / (at.variance + at.noise).sqrt()).mean(0)
