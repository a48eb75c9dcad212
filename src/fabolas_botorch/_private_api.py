"""Every private name of another library that this package relies on.

Each is here because the library has no public way to do the same. `tests/test_private_api.py`
checks each one, and `pyproject.toml` has an upper bound on the version of each library.
"""

from collections.abc import Callable
from typing import Any

import torch
from botorch.acquisition import FixedFeatureAcquisitionFunction
from botorch.models import SingleTaskGP, SingleTaskMultiFidelityGP
from botorch.models.transforms import Standardize
from botorch.posteriors import Posterior, TransformedPosterior
from gpytorch.likelihoods import _GaussianLikelihoodBase
from gpytorch.priors import LogNormalPrior
from torch import Tensor

GaussianLikelihoodBase = _GaussianLikelihoodBase  # It takes any model of the noise.
torch_library_file = torch._C.__file__


class MovableGP(SingleTaskGP):
    """A `SingleTaskGP` whose `to`, `cuda` and `double` also move what BoTorch's leave behind."""

    _supports_batched_models = False  # BoTorch's conversions of lists to batches would fail on it.
    _original_train_inputs: Tensor | None

    def _apply(self, move: Callable[[Tensor], Tensor]) -> Any:
        if self._original_train_inputs is not None:
            self._original_train_inputs = move(self._original_train_inputs)
        for normal in (m.base_dist for m in self.modules() if isinstance(m, LogNormalPrior)):
            normal.loc, normal.scale = move(normal.loc), move(normal.scale)
        return super()._apply(move)


class StandardizeLog(Standardize):
    """For a model that takes the log itself. It tells `ModelListGP` that it is not Gaussian."""

    _is_linear = False


def mark_ensemble(model: Any, members: int, batch: torch.Size) -> None:
    """Tell BoTorch that a model with this `batch` of data has this many members, if not 0."""
    shows_members = members > 0 and not getattr(model, "averages_members", False)
    model._is_ensemble = model._is_fully_bayesian = shows_members
    model._input_batch_shape = torch.Size([*batch, members] if members else batch)
    model._aug_batch_shape = batch


def mark_outputs(model: Any, count: int, select: Callable[[Tensor], Tensor]) -> None:
    """Tell BoTorch that the model has `count` outputs left, and `select` their original inputs."""
    model._num_outputs, model._aug_batch_shape = count, model.train_targets.shape[:-1]
    if model._original_train_inputs is not None:
        model._original_train_inputs = select(model._original_train_inputs)


def stock_fidelities(model: Any) -> list[int] | None:
    """Return the columns that a `SingleTaskMultiFidelityGP` takes for fidelities, if it is one."""
    if not isinstance(model, SingleTaskMultiFidelityGP):
        return None
    named = [*(model._init_args["data_fidelities"] or ()), model._init_args["iteration_fidelity"]]
    return [column for column in named if column is not None]


def original_inputs(model: Any) -> Tensor:
    """Return the inputs that the user gave. In eval mode, `train_inputs` holds transformed ones."""
    transformed = getattr(model, "_has_transformed_inputs", False)
    return model._original_train_inputs if transformed else model.train_inputs[0]


def posterior_parts(posterior: TransformedPosterior) -> tuple[Posterior, Callable[..., Tensor]]:
    """Return the posterior inside a transformed one, and the transform of its samples."""
    return posterior._posterior, posterior._sample_transform


def set_inner_posterior(posterior: TransformedPosterior, inner: Posterior) -> None:
    posterior._posterior = inner


def wrap_transforms(posterior: TransformedPosterior, wrap: Callable[..., Any]) -> None:
    """Replace the transforms of the samples, the mean and the variance by `wrap` of each."""
    for name in "_sample_transform", "_mean_transform", "_variance_transform":
        if (transform := getattr(posterior, name)) is not None:
            setattr(posterior, name, wrap(transform))


def free_columns(fixed: FixedFeatureAcquisitionFunction) -> list[int]:
    """Return the columns of the inner acquisition that the wrapper does not fix, in their order."""
    count = fixed.d - fixed.values.shape[-1]
    return [fixed._selector.index(i) for i in range(count)]


def has_forward_hooks(module: torch.nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def has_added_loss(module: torch.nn.Module) -> bool:
    """Return whether this very module has a term to add. GPyTorch's own search is a slow one."""
    return bool(vars(module).get("_added_loss_terms"))


def constraint_transform(constraint: Any) -> Any:
    """Return the function with which a GPyTorch constraint maps raw values to constrained ones."""
    return constraint._transform


def allow_any_value(prior: Any) -> None:
    """Stop a prior from raising an error for a value outside its support."""
    prior._validate_args = False


def set_system_attr(study: Any, trial: Any, key: str, value: Any) -> None:
    """Store a sampler's own value with an Optuna trial, as Optuna's own samplers do."""
    study._storage.set_trial_system_attr(trial._trial_id, key, value)


def all_trials(study: Any) -> list[Any]:
    """Return an Optuna study's trials. Under Hyperband, `get_trials` shows only one bracket."""
    return study._storage.get_all_trials(study._study_id, deepcopy=False)


def last_acquisition(generator: Any) -> Any:
    """Return the `Acquisition` that an Ax generator built in its last call of `gen`."""
    return generator._acquisition


class ShowsAdapter:
    """Lets an Ax `GenerationNode` say, in `shown_adapter`, what its strategy's `adapter` is."""

    shown_adapter: Callable[[Any], Any]

    @property
    def _fitted_adapter(self) -> Any:
        adapter = super()._fitted_adapter  # type: ignore[misc]
        return None if adapter is None else self.shown_adapter(adapter)


def note_best_arm(generator_run: Any, arm: Any) -> None:
    """Name the best arm on an Ax generator run. Ax then reports what was measured for it."""
    generator_run._best_arm_predictions = arm, None
