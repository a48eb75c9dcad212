"""What the acquisition asks of a model, and how any BoTorch model answers."""

from collections.abc import Callable
from typing import Protocol

import torch
from botorch.models.model import Model
from botorch.models.transforms import Standardize
from botorch.posteriors import GPyTorchPosterior
from torch import Tensor

from fabolas_botorch._chunks import map_chunks
from fabolas_botorch.models._cost import FabolasCostModel
from fabolas_botorch.models._loss import FabolasModel
from fabolas_botorch.models._process import Joint, Marginals

BLOCK = 128  # candidates in one call of a foreign model's `posterior`


class Belief(Protocol):
    width: int  # tensor elements that a candidate takes

    def marginals(self, X: Tensor) -> Marginals: ...

    def joint(self, anchors: Tensor) -> Joint: ...


class PosteriorBelief:
    """Any GP, through `posterior`. That only gives joint covariances, so it is asked in blocks."""

    width = 2**12

    def __init__(self, model: Model) -> None:
        self.model = model

    def marginals(self, X: Tensor) -> Marginals:
        def block(X: Tensor) -> Tensor:
            mean, covariance, noise = self._moments(X)
            return torch.stack(
                [mean, covariance.diagonal(dim1=-2, dim2=-1).clamp_min(1e-30), noise]
            )

        return Marginals(*torch.cat([block(part) for part in X.split(BLOCK)], dim=-1))

    def joint(self, anchors: Tensor) -> Joint:
        A = len(anchors)

        def block(X: Tensor) -> Tensor:
            _, covariance, noise = self._moments(torch.cat([anchors, X]))
            variance = covariance.diagonal(dim1=-2, dim2=-1) + noise
            return torch.cat([covariance[:, :A, A:], variance[:, None, A:]], dim=1)

        def relate(X: Tensor) -> tuple[Tensor, Tensor]:
            rows = torch.cat([block(part) for part in X.split(BLOCK)], dim=-1)
            return rows[:, :A], rows[:, A]

        return Joint(*self._moments(anchors), relate)

    def _moments(self, X: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        with torch.set_grad_enabled(X.requires_grad):  # no graph for the model's own parameters
            latent = self.model.posterior(X)
            if not isinstance(latent, GPyTorchPosterior):
                raise ValueError(
                    "model must have a Gaussian posterior: transform train_Y yourself, in place of "
                    "a nonlinear outcome transform."
                )
            noise = self.model.posterior(X, observation_noise=True).variance - latent.variance
            n = len(X)
            return (
                latent.mean.reshape(-1, n).double(),
                latent.distribution.covariance_matrix.reshape(-1, n, n).double().clone(),
                noise.reshape(-1, n).double(),
            )


def belief_of(model: Model) -> Belief:
    if isinstance(model, FabolasModel) and model._has_one_data_set():
        transform = getattr(model, "outcome_transform", None)
        if transform is None or type(transform) is Standardize:
            return model._process()
    return PosteriorBelief(model)


def seconds_of(cost_model: Model) -> Callable[[Tensor], Tensor]:
    """The expected cost of `C x (d + 1)` points."""
    if isinstance(cost_model, FabolasCostModel):
        process = cost_model._process()
        return lambda X: process.marginals(X).expected_exp()

    def chunk(X: Tensor) -> Tensor:
        with torch.set_grad_enabled(X.requires_grad):
            # Several outputs are parts of the cost, as for `InverseCostWeightedUtility`.
            seconds = cost_model.posterior(X.unsqueeze(-2)).mean.sum(-1)
        return seconds.reshape(len(X), -1).mean(-1)

    return lambda X: map_chunks(chunk, X, PosteriorBelief.width)
