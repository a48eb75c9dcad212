"""What a BoTorch GP needs in order to be an ensemble of samples of its hyperparameters."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import torch
from botorch.acquisition.objective import PosteriorTransform
from botorch.exceptions import UnsupportedError
from botorch.models.gpytorch import GPyTorchModel
from botorch.posteriors import GPyTorchPosterior, Posterior, TransformedPosterior
from botorch.posteriors.fully_bayesian import GaussianMixturePosterior
from gpytorch.distributions import MultivariateNormal
from linear_operator import to_linear_operator
from torch import Tensor

from fabolas_botorch.kernels import Basis
from fabolas_botorch.models._accelerate import translate
from fabolas_botorch.models._members import (
    assign,
    count_members,
    has_one_data_set,
    member,
    slots_of,
    training_inputs,
)
from fabolas_botorch.models._stock import refuse_point_estimate_users

# What a module that expects no batch of parameters raises when it is given one.
SHAPE_ERRORS = RuntimeError, ValueError, IndexError, TypeError


class EnsembleMixin(GPyTorchModel):
    """Puts the members in dimension −3 of the posterior. A point estimate behaves as before.

    The members are one batch if every module broadcasts its parameters, as GPyTorch's do. If one
    does not, each member is a copy of the model, and they are asked in turn.
    """

    _last_seen: Any = None
    _copies: tuple[Any, ...] = ()

    @property
    def batch_shape(self) -> torch.Size:
        own = super().batch_shape
        if not self._is_ensemble:
            return own
        # torch's own imports SymPy, which takes a second.
        return torch.Size(np.broadcast_shapes(own, (count_members(self),)))

    @property
    def num_outputs(self) -> int:
        """Every acquisition function asks this when it is built."""
        if self._is_ensemble:
            refuse_point_estimate_users()
        return super().num_outputs

    def posterior(
        self,
        X: Tensor,
        output_indices: list[int] | None = None,
        observation_noise: bool | Tensor = False,
        posterior_transform: PosteriorTransform | None = None,
    ) -> Posterior:
        self._notice_edits()
        options = {"output_indices": output_indices, "observation_noise": observation_noise}
        if not self._is_ensemble:
            return super().posterior(X, posterior_transform=posterior_transform, **options)
        if isinstance(observation_noise, Tensor) and observation_noise.ndim == X.ndim:
            options["observation_noise"] = observation_noise.unsqueeze(-3)
        models: Any = self._copies or [self]
        parts = [
            super(EnsembleMixin, model).posterior(X.unsqueeze(-3), **options) for model in models
        ]
        members = _join(parts) if self._copies else parts[0]
        if posterior_transform is not None:
            members = posterior_transform(posterior=members, X=X.unsqueeze(-3))
        if isinstance(members, GPyTorchPosterior):
            return GaussianMixturePosterior(members.distribution)
        return members  # no longer Gaussian, after a transform such as `Log`

    def condition_on_observations(self, X: Tensor, Y: Tensor, **kwargs: Any) -> Any:
        self._notice_edits()
        if self._copies:
            raise UnsupportedError(
                "This ensemble cannot be conditioned, because one of its modules does not "
                "broadcast over a batch of parameters. Build a new model from all the data."
            )
        if self.prediction_strategy is None:  # GPyTorch updates caches that only predicting makes
            self.posterior(X)
        if self._is_ensemble:
            members = self.batch_shape[-1]
            if Y.ndim == X.ndim:  # one value for all members, not one each as in a fantasy
                Y = Y.unsqueeze(-3).expand(*Y.shape[:-2], members, -1, -1)
            X = X.unsqueeze(-3).expand(*X.shape[:-2], members, -1, -1)
        return super().condition_on_observations(X, Y, **kwargs)

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> None:
        """Load a point estimate, or an ensemble of any size."""
        resized = {}
        for path, slot in slots_of(self).items():
            saved, size = state_dict.get(path), slot.shape.numel()
            if saved is None or saved.shape == slot.parameter.shape:
                continue
            if saved.shape == slot.shape:
                resized[slot] = saved.flatten()
            elif saved.ndim > len(slot.shape) and saved.shape[1:].numel() == size:
                resized[slot] = saved.reshape(len(saved), size)
        if resized and has_one_data_set(self):
            assign(self, resized)
        super().load_state_dict(state_dict, *args, **kwargs)

    def _notice_edits(self) -> None:
        """GPyTorch would go on predicting from what it cached before a module was changed."""
        if (state := _fingerprint(self)) == self._last_seen:
            return
        self._last_seen, self._copies = state, ()
        self.train()
        if self._is_ensemble and translate(self) is None and not self._broadcasts():
            self.train()
            self._copies = tuple(member(self, h) for h in range(count_members(self)))

    def _broadcasts(self) -> bool:
        """Whether the batch gives what its last member gives alone."""
        if not has_one_data_set(self):  # a fantasy, which only a batch can have become
            return True
        X = training_inputs(self)[:2]
        alone = gaussian_of(super(EnsembleMixin, member(self, -1)).posterior(X))
        try:
            together = gaussian_of(super().posterior(X.expand(3, 1, *X.shape)))
            return together.mean.shape == (3, count_members(self), len(X)) and all(
                torch.allclose(getattr(together, name)[-1, -1], getattr(alone, name), 1e-2, 1e-6)
                for name in ("mean", "variance")
            )
        except SHAPE_ERRORS:
            return False


def make_ensemble_capable(model: Any) -> None:
    """Give another library's BoTorch model the methods above, in place."""
    if isinstance(model, GPyTorchModel) and not isinstance(model, EnsembleMixin):
        model.__class__ = _with_mixin(model.__class__)


@cache
def _with_mixin(base: type) -> type:
    def reduce(model: Any, protocol: int) -> tuple:  # pickle cannot find this class by its name
        return _blank, (base,), model.__getstate__()

    return type(base.__name__, (EnsembleMixin, base), {"__reduce_ex__": reduce})


def _blank(base: type) -> Any:
    return object.__new__(_with_mixin(base))


def _fingerprint(model: Any) -> list[Any]:
    def settings(module: Any) -> list[Any]:
        plain = (item for item in vars(module).items() if isinstance(item[1], float | Basis))
        return [type(module).__name__, *plain]

    values = [(p.dtype, p.device, p.tolist()) for p in model.parameters()]
    return [*values, *map(settings, model.modules())]


def gaussian_of(posterior: Posterior) -> MultivariateNormal:
    """A monotone outcome transform, such as `Log`, changes neither winners nor information."""
    while isinstance(posterior, TransformedPosterior):  # which has no public accessors
        posterior = posterior._posterior
    if not isinstance(posterior, GPyTorchPosterior):
        raise ValueError(
            "model must have a Gaussian posterior, or a monotone transform of one, but has "
            f"a {type(posterior).__name__}."
        )
    return posterior.distribution


def _join(posteriors: list[Any]) -> Posterior:
    first = posteriors[0]
    if isinstance(first, TransformedPosterior):  # the members share their outcome transform
        first._posterior = _join([posterior._posterior for posterior in posteriors])
        return first
    mean = torch.cat([p.distribution.mean for p in posteriors], dim=-2)
    covariance = torch.cat([p.distribution.covariance_matrix for p in posteriors], dim=-3)
    return GPyTorchPosterior(MultivariateNormal(mean, to_linear_operator(covariance)))
