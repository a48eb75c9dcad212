"""Any BoTorch GP as a `Belief`."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import torch
from botorch.models.model import Model
from botorch.posteriors import GPyTorchPosterior, Posterior, TransformedPosterior
from torch import Tensor

from fabolas_botorch._engine.belief import Belief, Marginals
from fabolas_botorch.models._accelerate import closed_form_belief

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
        self.unwarps: list[Callable[[Tensor], Tensor]] = []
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

    def paired_covariance(self, a: Marginals, b: Marginals) -> Tensor:
        blocks = zip(a.context.split(BLOCK // 2), b.context.split(BLOCK // 2), strict=True)
        return torch.cat(
            [self._moments(torch.cat(pair))[1].diagonal(len(pair[0]), 1, 2) for pair in blocks], -1
        )

    def outcome(self, latent: Tensor) -> Tensor:
        values = (self.sign or 1.0) * latent.unsqueeze(-1)
        for unwarp in self.unwarps:
            values = unwarp(values)
        return values.reshape(latent.shape)

    def _moments(self, X: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
        # What the model caches must stay fit for autograd, but its parameters need no graph.
        with torch.inference_mode(False), torch.set_grad_enabled(X.requires_grad):
            gaussian, n = self._unwrap(self.posterior(X.clone(), **options)), len(X)
            mean = gaussian.mean.reshape(-1, n).double()
            covariance = gaussian.distribution.lazy_covariance_matrix.to_dense()
            covariance = covariance.reshape(-1, n, n).double()
        if self.sign is None:
            step = covariance.diagonal(dim1=-2, dim2=-1).abs().sqrt()
            self.sign = -1.0 if (self.outcome(mean + step) < self.outcome(mean)).any() else 1.0
        return self.sign * mean, covariance

    def _unwrap(self, posterior: Posterior) -> GPyTorchPosterior:
        """A monotone outcome transform, such as `Log`, changes neither winners nor information."""
        self.unwarps = []
        while isinstance(posterior, TransformedPosterior):  # which has no public accessors
            self.unwarps.insert(0, posterior._sample_transform)
            posterior = posterior._posterior
        if not isinstance(posterior, GPyTorchPosterior):
            raise ValueError(
                "model must have a Gaussian posterior, or a monotone transform of one, but has "
                f"a {type(posterior).__name__}."
            )
        return posterior
