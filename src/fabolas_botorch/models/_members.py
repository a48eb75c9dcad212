"""Giving any GP's parameters a leading dimension of ensemble members, and taking it away again."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from botorch.models.gpytorch import BatchedMultiOutputGPyTorchModel
from botorch.models.model import ModelList
from botorch.models.transforms.input import InputTransform
from gpytorch.kernels import Kernel
from gpytorch.likelihoods import FixedNoiseGaussianLikelihood
from torch import Tensor
from torch.nn import Module, Parameter

from fabolas_botorch._private_api import mark_ensemble, original_inputs


class Slot(NamedTuple):
    """The place of one parameter in a model: a module, and the parameter's name there."""

    owner: Module
    name: str

    @property
    def parameter(self) -> Parameter:
        return getattr(self.owner, self.name)

    @property
    def is_stacked(self) -> bool:
        """Whether the parameter has a value for each member, and not one that all share."""
        return self.name in _unstacked_shapes(self.owner)

    @property
    def shape(self) -> torch.Size:
        """The parameter's shape for one member, which starts with that of any runs."""
        return _unstacked_shapes(self.owner)[self.name] if self.is_stacked else self.parameter.shape

    def values(self) -> Tensor:
        """Return the parameter as `H x size`, or as `1 x size` if all members share it."""
        values = self.parameter.detach()
        return values.reshape(len(values) if self.is_stacked else 1, self.shape.numel())

    def block(self, members: int, runs: torch.Size) -> Tensor:
        """Return the parameter as the engine takes it, which is `H x B x size` doubles."""
        values, shape = self.parameter.detach().double(), (*runs, self.size_for(runs))
        if self.is_stacked:
            return values.reshape(members, *shape)
        return values.reshape(shape).expand(members, *shape)

    def size_for(self, runs: torch.Size) -> int:
        """Return the number of values that one member has for each run."""
        return self.shape.numel() // runs.numel()

    def shaped(self, values: Tensor) -> Tensor:
        """Give values of shape `size` or `H x size` the shape that the module expects."""
        if values.ndim == 1:
            return values.reshape(self.shape)
        # An input transform broadcasts its parameters against the points.
        points = [1] if isinstance(self.owner, InputTransform) and len(self.shape) < 2 else []
        return values.reshape(len(values), *points, *self.shape)


def slots_of(model: Module) -> dict[str, Slot]:
    """Return the slots by dotted name: the kernel's, the mean's, the noise's, then any others."""
    place = {"covar_module": 0, "mean_module": 1, "likelihood": 2}
    modules, slots = dict(model.named_modules()), {}
    paths = [path for path, _ in model.named_parameters()]  # It lists a shared parameter once.
    for path in sorted(paths, key=lambda p: place.get(p.partition(".")[0], 3)):
        owner, _, name = path.rpartition(".")
        slots[path] = Slot(modules[owner], name)
    return slots


def count_members(model: Module) -> int:
    """Return the size of the ensemble, or 0 for a point estimate."""
    stacked = (getattr(m, name) for m in model.modules() for name in _unstacked_shapes(m))
    return len(next(stacked, ()))


def assign(model: Any, values: Mapping[Slot, Tensor]) -> None:
    """Set parameters to flat values of shape `size` for a point estimate, or `H x size`."""
    model.run_shape = runs = run_shape(model)
    if model.train_targets.ndim > 1 + len(runs) and has_one_data_set(model):
        _keep_one_copy_of_data(model)
    elif not model.training:
        model.train()  # This drops all that GPyTorch cached for predictions.
    set_parameters(model, values, runs)
    mark_ensemble(model, count_members(model), runs)


def set_parameters(root: Module, values: Mapping[Slot, Tensor], runs: torch.Size) -> None:
    """Replace parameters of the modules inside `root`, and give those their new batch shape."""
    values_of = {id(slot.parameter): value for slot, value in values.items()}
    made: dict[int, Parameter] = {}  # A parameter that two modules share must stay shared.
    for path, old in list(root.named_parameters(remove_duplicate=False)):
        if (value := values_of.get(id(old))) is None:
            continue
        *parents, name = path.split(".")
        lineage: list[Any] = [root]
        for parent in parents:
            lineage.append(getattr(lineage[-1], parent))
        slot = Slot(lineage[-1], name)
        new = Parameter(slot.shaped(value.to(old, copy=True)), old.requires_grad)
        shapes = {key: shape for key, shape in _unstacked_shapes(slot.owner).items() if key != name}
        lineage[-1].unstacked_shapes = shapes | ({name: slot.shape} if value.ndim > 1 else {})
        setattr(slot.owner, name, made.setdefault(id(old), new))
        # GPyTorch passes a batch shape outwards from the innermost module that has one.
        batched = [m for m in lineage[1:] if isinstance(m, Kernel) or "batch_shape" in vars(m)]
        if batched:
            batched[-1].batch_shape = value.shape[:-1] + runs


def member(model: Any, index: int) -> Any:
    """Return a copy of the model that is a point estimate, with the values of one member."""
    copy = deepcopy(model)
    assign(copy, {s: s.values()[index] for s in slots_of(copy).values() if s.is_stacked})
    return copy


def run_shape(model: Any) -> torch.Size:
    """Return the batch shape of the model's independent runs, which is empty for a single run.

    Our models know theirs. Another GP has runs if its data and all its parameters have one batch.
    """
    if (known := getattr(model, "run_shape", None)) is not None:
        return known
    if isinstance(model, ModelList):
        return run_shape(model.models[0])
    batch = getattr(model, "train_targets", torch.empty(0)).shape[:-1]
    if not batch or count_members(model):
        return torch.Size()
    if any(parameter.shape[: len(batch)] != batch for parameter in model.parameters()):
        return torch.Size()
    return batch[:-1] if _has_outputs_as_batch(model) else batch


def has_one_data_set(model: Any) -> bool:
    """Return whether each run has one set of targets, unlike several outputs or fantasies.

    Conditioning an ensemble gives each member a copy of the same data, which counts as one set.
    """
    y, runs = model.train_targets, run_shape(model)
    if y.shape[:-1] == runs:
        return True
    return y.shape[:-1] == (count_members(model), *runs) and bool((y == y[0]).all())


def training_inputs(model: Any) -> Tensor:
    """Return the `B x n x (d + 1)` inputs as the user gave them, before any input transform."""
    X = original_inputs(model)
    if _has_outputs_as_batch(model):
        X = X[..., 0, :, :]  # Every output has a copy.
    return X.reshape(-1, *run_shape(model), *X.shape[-2:])[0]


def training_targets(model: Any) -> Tensor:
    """Return the `B x n` targets after the outcome transform."""
    return model.train_targets.reshape(-1, *run_shape(model), model.train_targets.shape[-1])[0]


def training_outcomes(model: Any) -> Tensor:
    """Return the `n` targets as the user gave them."""
    Y = training_targets(model).unsqueeze(-1)
    if hasattr(model, "outcome_transform"):
        Y, _ = model.outcome_transform.untransform(Y, X=training_inputs(model))
    return Y.squeeze(-1)


def known_noise(model: Any) -> Tensor | None:
    """Return the `n` noise variances of the targets, unless the model learns them."""
    if not isinstance(model.likelihood, FixedNoiseGaussianLikelihood):
        return None
    noise = model.likelihood.noise_covar.noise
    return noise.reshape(-1, *run_shape(model), noise.shape[-1])[0]


def _has_outputs_as_batch(model: Any) -> bool:
    """Return whether the last batch dimension of the model's data is that of several outputs."""
    return isinstance(model, BatchedMultiOutputGPyTorchModel) and model.num_outputs > 1


def _unstacked_shapes(module: Module) -> dict[str, torch.Size]:
    """Return one member's shape of each of the module's stacked parameters, as `assign` noted."""
    return vars(module).get("unstacked_shapes", {})


def _keep_one_copy_of_data(model: Any) -> None:
    X, y, noise = training_inputs(model), training_targets(model), known_noise(model)
    model.train().set_train_data(X, y, strict=False)
    if noise is not None:
        model.likelihood.noise = noise
