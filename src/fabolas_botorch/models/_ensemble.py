"""The methods of a BoTorch model whose hyperparameters are an ensemble of MCMC samples.

The first three functions take the `stock` method that they extend, so that they serve our own
models and those of other libraries alike. For a point estimate, they give what that method gives.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from botorch.acquisition.objective import PosteriorTransform
from botorch.exceptions import UnsupportedError
from botorch.models.gpytorch import GPyTorchModel
from botorch.posteriors import GPyTorchPosterior, Posterior, TransformedPosterior
from botorch.posteriors.fully_bayesian import GaussianMixturePosterior
from gpytorch.distributions import MultivariateNormal
from linear_operator import to_linear_operator
from torch import Tensor

from fabolas_botorch._private_api import posterior_parts, set_inner_posterior
from fabolas_botorch.kernels import Basis
from fabolas_botorch.models import _members
from fabolas_botorch.models._translate import translate


def posterior(
    model: Any,
    stock: Callable[..., Posterior],
    X: Tensor,
    output_indices: list[int] | None = None,
    observation_noise: bool | Tensor = False,
    posterior_transform: PosteriorTransform | None = None,
) -> Posterior:
    """Return the posterior at X. An ensemble's has the members in dimension −3."""
    copies = _after_edits(model, stock)
    options = {"output_indices": output_indices, "observation_noise": observation_noise}
    if not _members.count_members(model):
        return stock(model, X, posterior_transform=posterior_transform, **options)
    if isinstance(observation_noise, Tensor) and observation_noise.ndim == X.ndim:
        options["observation_noise"] = observation_noise.unsqueeze(-3)
    parts = [stock(each, X.unsqueeze(-3), **options) for each in copies or [model]]
    members = _joined(parts) if copies else parts[0]
    if posterior_transform is not None:
        members = posterior_transform(posterior=members, X=X.unsqueeze(-3))
    if isinstance(members, GPyTorchPosterior):
        return GaussianMixturePosterior(members.distribution)
    return members  # After a transform such as `Log`, it is no longer Gaussian.


def condition_on_observations(
    model: Any, stock: Callable[..., Any], X: Tensor, Y: Tensor, **kwargs: Any
) -> Any:
    """Return a model that has also seen Y at X. Y may have a dimension for the members."""
    # GPyTorch updates the caches of the last prediction, so there must be a current one.
    model.posterior(X.detach().reshape(-1, X.shape[-1])[:1])
    if model.member_copies:
        raise UnsupportedError(
            "This ensemble cannot be conditioned, because one of its modules does not "
            "broadcast over a batch of parameters. Build a new model from all the data."
        )
    if members := _members.count_members(model):
        if Y.ndim == X.ndim:  # Only a fantasy has a value for each member.
            Y = Y.unsqueeze(-3).expand(*Y.shape[:-2], members, -1, -1)
        X = X.unsqueeze(-3).expand(*X.shape[:-2], members, -1, -1)
    conditioned = stock(model, X, Y, **kwargs)
    conditioned.cached_for = _snapshot(conditioned)
    return conditioned


def load_state_dict(
    model: Any, stock: Callable[..., Any], state_dict: Mapping[str, Any], *args: Any, **kwargs: Any
) -> None:
    """Load a point estimate, or an ensemble of any size."""
    resized = {}
    for path, slot in _members.slots_of(model).items():
        saved, size = state_dict.get(path), slot.shape.numel()
        if saved is None or saved.shape == slot.parameter.shape:
            continue
        if saved.shape == slot.shape:
            resized[slot] = saved.flatten()
        elif saved.ndim > len(slot.shape) and saved.shape[1:].numel() == size:
            resized[slot] = saved.reshape(len(saved), size)
    if resized and _members.has_one_data_set(model):
        _members.assign(model, resized)
    stock(model, state_dict, *args, **kwargs)


def attach_ensemble_methods(model: Any) -> None:
    """Give one instance of another library's BoTorch model the three methods above."""
    if isinstance(model, GPyTorchModel):
        for method in (posterior, condition_on_observations, load_state_dict):
            stock = getattr(type(model), method.__name__)
            setattr(model, method.__name__, partial(method, model, stock))


def gaussian_of(posterior: Posterior) -> MultivariateNormal:
    """Return the Gaussian inside a posterior, before any outcome transform such as `Log`."""
    while isinstance(posterior, TransformedPosterior):
        posterior, _ = posterior_parts(posterior)
    if not isinstance(posterior, GPyTorchPosterior):
        raise ValueError(
            "model must have a Gaussian posterior, or a monotone transform of one, but has "
            f"a {type(posterior).__name__}."
        )
    return posterior.distribution


def _after_edits(model: Any, stock: Callable[..., Posterior]) -> tuple[Any, ...]:
    """Drop GPyTorch's caches if the model was edited, which GPyTorch would not notice.

    It returns a copy of the model for each member if they cannot be computed as one batch.
    """
    (settings, values), before = _snapshot(model), getattr(model, "cached_for", None)
    if not (before and settings == before[0] and values.allclose(before[1], 0, 0, equal_nan=True)):
        # `train` is what drops the caches. A model that translates is known to broadcast.
        members, model.member_copies = _members.count_members(model.train()), ()
        if members and translate(model) is None and not _broadcasts(model, stock):
            model.member_copies = tuple(_members.member(model.train(), h) for h in range(members))
        model.cached_for = _snapshot(model)
    return model.member_copies


def _snapshot(model: Any) -> tuple[list[Any], Tensor]:
    """Put the model in eval mode, and copy its modules' public settings, parameters and data."""
    settings, tensors = (
        list[Any](),
        [*model.eval().train_inputs, *model.parameters(), *model.buffers()],
    )
    tensors.append(model.train_targets)
    for module in model.modules():
        public = [value for name, value in vars(module).items() if name[0] != "_"]
        settings += [type(module), *(v for v in public if isinstance(v, float | int | str | Basis))]
        tensors += [value for value in public if isinstance(value, Tensor)]
    settings += [(tensor.shape, tensor.dtype, tensor.device) for tensor in tensors]
    device = model.train_targets.device
    return settings, torch.cat([t.detach().to(device, torch.float64).flatten() for t in tensors])


def _broadcasts(model: Any, stock: Callable[..., Posterior]) -> bool:
    """Return whether the batch of members predicts what its last member predicts alone."""
    if not _members.has_one_data_set(model):  # It is a fantasy, so its parent was a batch.
        return True
    X = _members.training_inputs(model)[:2]
    alone = gaussian_of(stock(_members.member(model, -1), X))
    try:
        together = gaussian_of(stock(model, X.expand(3, 1, *X.shape)))
        return together.mean.shape == (3, _members.count_members(model), len(X)) and all(
            torch.allclose(getattr(together, name)[-1, -1], getattr(alone, name), 1e-2, 1e-6)
            for name in ("mean", "variance")
        )
    except (RuntimeError, ValueError, IndexError, TypeError):  # A module met an unexpected shape.
        return False


def _joined(posteriors: list[Any]) -> Posterior:
    """Join the posteriors of single members, which all have the same outcome transform."""
    if isinstance(first := posteriors[0], TransformedPosterior):
        set_inner_posterior(first, _joined([posterior_parts(each)[0] for each in posteriors]))
        return first
    mean = torch.cat([p.distribution.mean for p in posteriors], dim=-2)
    covariance = torch.cat([p.distribution.covariance_matrix for p in posteriors], dim=-3)
    return GPyTorchPosterior(MultivariateNormal(mean, to_linear_operator(covariance)))
