"""Reading any BoTorch Gaussian process as a `LatentPosterior`."""

from collections.abc import Callable
from typing import Any

import torch
from botorch.models.model import Model
from botorch.posteriors import Posterior, TransformedPosterior
from torch import Tensor

from fabolas_botorch._engine.latent import LatentPosterior, Marginals
from fabolas_botorch._private_api import posterior_parts
from fabolas_botorch.models._ensemble import gaussian_of
from fabolas_botorch.models._translate import closed_form_posterior

POINTS_PER_CALL = 128  # of `posterior`, which computes the covariance of every pair of its points


def latent_posterior(model: Model, method: Callable[..., Any] | None = None) -> LatentPosterior:
    """Read the model as it is now. `method` gives its posterior, if `model.posterior` does not."""
    return closed_form_posterior(model) or GenericPosterior(method or model.posterior)


class GenericPosterior(LatentPosterior):
    """Calls a model's `posterior` method, and looks through monotone transforms such as `Log`."""

    point_size = 2**12

    def __init__(self, posterior: Callable[..., Posterior]) -> None:
        self.posterior = posterior
        self.sign: float | None = None  # It is −1 if the outcome falls as the Gaussian value rises.

    def at(self, X: Tensor) -> Marginals:
        def block(X: Tensor) -> Tensor:
            mean, covariance = self._moments(X)
            variance = covariance.diagonal(dim1=-2, dim2=-1)
            noisy = self._moments(X, observation_noise=True)[1].diagonal(dim1=-2, dim2=-1)
            return torch.stack([mean, variance.clamp_min(1e-30), (noisy - variance).clamp_min(0)])

        mean, variance, noise = torch.cat(list(map(block, X.split(POINTS_PER_CALL, -2))), dim=-1)
        return Marginals(mean, variance, noise, context=X)

    def covariance(self, a: Marginals, b: Marginals) -> Tensor:
        A, blocks = a.context.shape[-2], b.context.split(POINTS_PER_CALL, -2)
        joints = (self._moments(torch.cat([a.context, X], -2))[1] for X in blocks)
        return torch.cat([joint[..., :A, A:] for joint in joints], dim=-1)

    def outcome(self, latent: Tensor, X: Tensor) -> Tensor:
        latent = (self.sign or 1.0) * latent
        blocks = zip(X.split(POINTS_PER_CALL, -2), latent.split(POINTS_PER_CALL, -1), strict=True)
        return torch.cat([_transformed(self._call(X), values, X) for X, values in blocks], dim=-1)

    def _moments(self, X: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
        """Return the `H x n` means and the `H x n x n` covariances of the Gaussian values."""
        posterior, n = self._call(X, **options), X.shape[-2]
        with torch.inference_mode(False), torch.set_grad_enabled(X.requires_grad):
            gaussian = gaussian_of(posterior)
            mean = gaussian.mean.reshape(*X.shape[:-2], -1, n).movedim(-2, 0).double()
            covariance = gaussian.lazy_covariance_matrix.to_dense().double()
            covariance = covariance.reshape(*X.shape[:-2], -1, n, n).movedim(-3, 0)
        if self.sign is None:
            higher = mean + covariance.diagonal(dim1=-2, dim2=-1).abs().sqrt()
            falls = (_transformed(posterior, higher, X) < _transformed(posterior, mean, X)).any()
            self.sign = -1.0 if falls else 1.0
        return self.sign * mean, covariance

    def _call(self, X: Tensor, **options: Any) -> Posterior:
        # GPyTorch caches tensors here. Made in inference mode, they would break later gradients.
        with torch.inference_mode(False), torch.set_grad_enabled(X.requires_grad):
            return self.posterior(X.clone(), **options)


def _transformed(posterior: Posterior, latent: Tensor, X: Tensor) -> Tensor:
    """Apply the outcome transforms of the posterior at X to values of its Gaussian."""
    if not isinstance(posterior, TransformedPosterior):
        return latent
    inner, transform = posterior_parts(posterior)
    values = _transformed(inner, latent, X).unsqueeze(-1)
    has_members = gaussian_of(posterior).mean.ndim == X.ndim
    return transform(values.unsqueeze(-3) if has_members else values).reshape(latent.shape)
