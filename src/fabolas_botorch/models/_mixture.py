"""The posterior of an ensemble whose outcome transform is not linear."""

from typing import Any

import torch
from botorch.posteriors import Posterior, TransformedPosterior
from botorch.posteriors.fully_bayesian import MCMC_DIM, GaussianMixturePosterior
from botorch.sampling import MCSampler
from botorch.sampling.get_sampler import GetSampler, get_sampler
from torch import Tensor

from fabolas_botorch._private_api import posterior_parts
from fabolas_botorch.models._warp import normal_quadrature


class NotGaussian:
    """Stands where BoTorch looks for a Gaussian, so that the one before the transform is unused."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"This posterior has no {name}, because its outcome transform makes it skewed. "
            "Use its mean, its variance or its samples."
        )


class TransformedMixture(TransformedPosterior, GaussianMixturePosterior):
    """A transformed posterior that has `members` in dimension −3.

    It is a `GaussianMixturePosterior` because a `PosteriorList` knows members by that class alone.
    The list then repeats the values of any other model for each member.
    """

    distribution: Any = NotGaussian()
    quantile, density = Posterior.quantile, Posterior.density  # They say that there is none.

    def __init__(self, members: TransformedPosterior) -> None:
        TransformedPosterior.__init__(self, *posterior_parts(members))
        self.members = members

    @property
    def base_sample_shape(self) -> torch.Size:
        return self.members.base_sample_shape

    @property
    def mean(self) -> Tensor:
        try:
            return self.members.mean
        except NotImplementedError:  # `Bilog` gives no mean, but a list needs one even to sample.
            values, weights = _at_quadrature_nodes(self.members)
            return (weights * values).sum(0)

    @property
    def variance(self) -> Tensor:
        return self.members.variance

    @property
    def mixture_mean(self) -> Tensor:
        return self.mean.mean(MCMC_DIM)

    @property
    def mixture_variance(self) -> Tensor:
        return self.variance.mean(MCMC_DIM) + self.mean.var(MCMC_DIM, correction=0)

    def rsample(self, sample_shape: torch.Size | None = None) -> Tensor:
        return self.members.rsample(sample_shape)

    def rsample_from_base_samples(self, sample_shape: torch.Size, base_samples: Tensor) -> Tensor:
        return self.members.rsample_from_base_samples(sample_shape, base_samples)


@GetSampler.register(NotGaussian)
def _sampler(posterior: TransformedMixture, **options: Any) -> MCSampler:
    return get_sampler(posterior.members, **options)


def _at_quadrature_nodes(posterior: Any) -> tuple[Tensor, Tensor]:
    """Return the posterior's values at Gauss-Hermite nodes, in dimension 0, and their weights."""
    if not isinstance(posterior, TransformedPosterior):
        nodes, weights = normal_quadrature(posterior.mean)
        return posterior.mean + posterior.variance.sqrt() * nodes, weights
    inner, transform = posterior_parts(posterior)
    values, weights = _at_quadrature_nodes(inner)
    return transform(values), weights
