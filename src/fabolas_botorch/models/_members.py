"""Giving any GP's parameters a leading dimension of samples, and taking it away again."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from botorch.models.transforms.input import InputTransform
from gpytorch.kernels import Kernel
from gpytorch.likelihoods import FixedNoiseGaussianLikelihood
from torch import Tensor
from torch.nn import Module, Parameter

# On a module, the shapes that its stacked parameters had before. A module that a user puts into an
# ensemble has none, and so is shared by all members.
UNSTACKED = "unstacked_shapes"
PART_ORDER = "covar_module", "mean_module", "likelihood"


class Slot(NamedTuple):
    """A place that holds a parameter."""

    owner: Module
    name: str

    @property
    def parameter(self) -> Parameter:
        return getattr(self.owner, self.name)

    @property
    def is_stacked(self) -> bool:
        return self.name in vars(self.owner).get(UNSTACKED, ())

    @property
    def shape(self) -> torch.Size:
        """For one member."""
        return vars(self.owner)[UNSTACKED][self.name] if self.is_stacked else self.parameter.shape

    def rows(self) -> Tensor:
        """The values, with a flat row for each member, or one row for all."""
        values = self.parameter.detach()
        return values.reshape(len(values) if self.is_stacked else 1, self.shape.numel())

    def shaped(self, values: Tensor) -> Tensor:
        """One flat row, or several, in the shape that the owner expects."""
        if values.ndim == 1:
            return values.reshape(self.shape)
        # An input transform broadcasts its parameters against the points.
        points = [1] if isinstance(self.owner, InputTransform) and len(self.shape) < 2 else []
        return values.reshape(len(values), *points, *self.shape)


def slots_of(model: Module) -> dict[str, Slot]:
    """By dotted name: the kernel's, the mean's, the noise's, then any others."""
    slots = {}
    for path, _ in model.named_parameters():
        parent, _, name = path.rpartition(".")
        slots[path] = Slot(model.get_submodule(parent), name)
    place = {part: i for i, part in enumerate(PART_ORDER)}
    order = sorted(slots, key=lambda path: place.get(path.partition(".")[0], len(place)))
    return {path: slots[path] for path in order}


def count_members(model: Module) -> int:
    """0 for a point estimate."""
    stacked = (
        getattr(module, name)
        for module in model.modules()
        for name in vars(module).get(UNSTACKED, ())
    )
    return len(next(stacked, ()))


def assign(model: Any, values: Mapping[Slot, Tensor]) -> None:
    """Give each slot a flat row for a point estimate, or `H` rows for an ensemble."""
    if has_copies_of_data(model):
        _keep_one_copy_of_data(model)
    elif not model.training:
        model.train()  # which drops all that was cached for predictions
    rows_of = {id(slot.parameter): rows for slot, rows in values.items()}
    made: dict[int, Parameter] = {}  # so that a parameter which two modules share stays shared
    for path, old in list(model.named_parameters(remove_duplicate=False)):
        if (rows := rows_of.get(id(old))) is None:
            continue
        *parents, name = path.split(".")
        lineage = [model]
        for parent in parents:
            lineage.append(getattr(lineage[-1], parent))
        slot = Slot(lineage[-1], name)
        new = Parameter(slot.shaped(rows.to(old, copy=True)), old.requires_grad)
        shapes = vars(slot.owner).setdefault(UNSTACKED, {})
        if rows.ndim > 1:
            shapes[name] = slot.shape
        else:
            shapes.pop(name, None)
        setattr(slot.owner, name, made.setdefault(id(old), new))
        _set_batch_shape(lineage[1:], rows.shape[:-1])
    model._is_ensemble = model._is_fully_bayesian = count_members(model) > 0


def member(model: Any, index: int) -> Any:
    """A copy that is a point estimate."""
    copy = deepcopy(model)
    assign(copy, {slot: slot.rows()[index] for slot in slots_of(copy).values() if slot.is_stacked})
    return copy


def has_copies_of_data(model: Any) -> bool:
    """Conditioning an ensemble gives each member the same data."""
    y = model.train_targets
    return y.ndim == 2 and count_members(model) == len(y) and bool((y == y[0]).all())


def has_one_data_set(model: Any) -> bool:
    """False for several outputs, batches of data and fantasies."""
    return model.train_targets.ndim == 1 or has_copies_of_data(model)


def training_inputs(model: Any) -> Tensor:
    """`n x (d + 1)`, as the user gave them. BoTorch swaps in transformed ones to predict."""
    transformed = getattr(model, "_has_transformed_inputs", False)
    X = model._original_train_inputs if transformed else model.train_inputs[0]
    return X.reshape(-1, *X.shape[-2:])[0]


def training_targets(model: Any) -> Tensor:
    """`n`, after the outcome transform."""
    return model.train_targets.reshape(-1, model.train_targets.shape[-1])[0]


def training_outcomes(model: Any) -> Tensor:
    """`n`, in the units of the model's posterior."""
    Y = training_targets(model).unsqueeze(-1)
    if hasattr(model, "outcome_transform"):
        Y, _ = model.outcome_transform.untransform(Y, X=training_inputs(model))
    return Y.squeeze(-1)


def known_noise(model: Any) -> Tensor | None:
    if not isinstance(model.likelihood, FixedNoiseGaussianLikelihood):
        return None
    noise = model.likelihood.noise_covar.noise
    return noise.reshape(-1, noise.shape[-1])[0]


def _keep_one_copy_of_data(model: Any) -> None:
    X, y, noise = training_inputs(model), training_targets(model), known_noise(model)
    model.train()
    model.set_train_data(X, y, strict=False)
    model._input_batch_shape = model._aug_batch_shape = torch.Size()
    if noise is not None:
        model.likelihood.noise = noise


def _set_batch_shape(lineage: list[Module], shape: torch.Size) -> None:
    """On the innermost module that has one, from which GPyTorch passes it outwards."""
    for module in reversed(lineage):
        if isinstance(module, Kernel) or "batch_shape" in vars(module):
            module.batch_shape = shape  # type: ignore[assignment]
            return
