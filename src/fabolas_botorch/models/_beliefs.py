"""Any BoTorch GP as a `Belief`."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import torch
from botorch.models.model import Model
from botorch.posteriors import Posterior, TransformedPosterior
from torch import Tensor

from fabolas_botorch._engine.belief import Belief, Marginals
from fabolas_botorch.models._accelerate import closed_form_belief
from fabolas_botorch.models._ensemble import gaussian_of

BLOCK = 128  # points in one call of `posterior`, which works out the covariance of every pair

_ALREADY_READ: ContextVar[tuple[Model, Belief] | None] = ContextVar("already_read", default=None)


def belief_of(model: Model, posterior: Callable[..., Posterior] | None = None) -> Belief:
    """`posterior` is the method that gives the model's own process, if that has another name."""
    if (read := _ALREADY_READ.get()) and read[0] is model:
        return read[1]
    return closed_form_belief(model) or PosteriorBelief(posterior or model.posterior)


@contextlib.contextmanager
def already_read(model: Model, belief: Belief) -> Iterator[None]:
    """For a caller that holds the model's current belief: spares a second factorisation."""
    token = _ALREADY_READ.set((model, belief))
    try:
        yield
    finally:
        _ALREADY_READ.reset(token)


class PosteriorBelief(Belief):
    """Asks a model's `posterior` method. The context of some points is the points."""

    width = 2**12

    def __init__(self, posterior: Callable[..., Posterior]) -> None:
        self.posterior = posterior
        self.sign: float | None = None  # −1 if the outcome falls as the Gaussian value rises

    def at(self, X: Tensor) -> Marginals:
        def block(X: Tensor) -> Tensor:
            mean, covariance = self._moments(X)
            variance = covariance.diagonal(dim1=-2, dim2=-1)
            noisy = self._moments(X, observation_noise=True)[1].diagonal(dim1=-2, dim2=-1)
            return torch.stack([mean, variance.clamp_min(1e-30), (noisy - variance).clamp_min(0)])

        mean, variance, noise = torch.cat([block(part) for part in X.split(BLOCK)], dim=-1)
        return Marginals(mean, variance, noise, X)

    def covariance(self, a: Marginals, b: Marginals) -> Tensor:
        A = len(a.context)
        joints = (self._moments(torch.cat([a.context, X]))[1] for X in b.context.split(BLOCK))
        return torch.cat([joint[:, :A, A:] for joint in joints], dim=-1)

    def outcome(self, latent: Tensor, X: Tensor) -> Tensor:
        blocks = zip(latent.split(BLOCK, dim=-1), X.split(BLOCK), strict=True)
        sign = self.sign or 1.0
        return torch.cat([_unwarp(self._ask(X), sign * values) for values, X in blocks], dim=-1)

    def _moments(self, X: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
        posterior, n = self._ask(X, **options), len(X)
        with torch.inference_mode(False), torch.set_grad_enabled(X.requires_grad):
            gaussian = gaussian_of(posterior)
            mean = gaussian.mean.reshape(-1, n).double()
            covariance = gaussian.lazy_covariance_matrix.to_dense().reshape(-1, n, n).double()
        if self.sign is None:
            higher = mean + covariance.diagonal(dim1=-2, dim2=-1).abs().sqrt()
            falls = (_unwarp(posterior, higher) < _unwarp(posterior, mean)).any()
            self.sign = -1.0 if falls else 1.0
        return self.sign * mean, covariance

    def _ask(self, X: Tensor, **options: Any) -> Posterior:
        # What the model caches must stay fit for autograd, but its parameters need no graph.
        with torch.inference_mode(False), torch.set_grad_enabled(X.requires_grad):
            return self.posterior(X.clone(), **options)


def _unwarp(posterior: Posterior, latent: Tensor) -> Tensor:
    if not isinstance(posterior, TransformedPosterior):
        return latent
    inner = _unwarp(posterior._posterior, latent)
    return posterior._sample_transform(inner.unsqueeze(-1)).reshape(latent.shape)
