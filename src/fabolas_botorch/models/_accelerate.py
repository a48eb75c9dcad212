"""From a model's modules to the engine's terms, or to None if they might differ in any way.

Types are matched exactly, since a subclass can override anything.
"""

from functools import partial, reduce
from typing import Any, NamedTuple

import torch
from botorch.models.transforms import ChainedOutcomeTransform, Standardize
from gpytorch.constraints import Positive
from gpytorch.kernels import AdditiveKernel, Kernel, MaternKernel, ProductKernel
from gpytorch.likelihoods import FixedNoiseGaussianLikelihood
from gpytorch.likelihoods.noise_models import FixedGaussianNoise
from gpytorch.priors import LogNormalPrior, NormalPrior
from torch import Tensor
from torch.nn import Module

from fabolas_botorch._engine import terms
from fabolas_botorch._engine.posterior import ClosedFormBelief, Transforms
from fabolas_botorch._engine.process import Linear, Observations, Process, Recipe
from fabolas_botorch.kernels import Basis, ResidualKernel, SubsetKernel
from fabolas_botorch.kernels._parameters import Getter
from fabolas_botorch.models._breakdowns import BreakdownKernel
from fabolas_botorch.models._frontier import FrontierWarp
from fabolas_botorch.models._members import (
    Slot,
    has_one_data_set,
    known_noise,
    training_inputs,
    training_targets,
)
from fabolas_botorch.models._modules import (
    BasisMean,
    BowlMean,
    NearbyKernel,
    SubsetLikelihood,
    SubsetNoise,
)
from fabolas_botorch.models._warp import LossWarp, StandardizeLog

COMBINATIONS = {AdditiveKernel: terms.Sum, ProductKernel: terms.Product}


class Untranslatable(Exception):
    """The engine has no exact counterpart."""


class Translation(NamedTuple):
    recipe: Recipe  # of a `Process`, with a `Slot` for each block of θ
    data: Observations


def translate(model: Any) -> Translation | None:
    try:
        _require(type(model).__module__.startswith(f"{__package__}.") and has_one_data_set(model))
        _require(not any(_is_tampered_with(module) for module in model.modules()))
        recipe = Recipe(Process, (_kernel(model.covar_module), *_mean_and_noise(model)))
        slots = list(recipe.parameters())
        _require(len({id(slot.parameter) for slot in slots}) == len(slots))
        if hasattr(model, "input_transform"):
            _require(not list(model.input_transform.parameters()))
            _require(not model.input_transform.is_one_to_many)
        return Translation(recipe, _observations(model))
    except Untranslatable:
        return None


def closed_form_belief(model: Any) -> ClosedFormBelief | None:
    """The model's posterior as it stands now."""
    transforms = _transforms(model)
    if transforms is None or (translation := translate(model)) is None:
        return None
    blocks = [slot.rows().double() for slot in translation.recipe.parameters()]
    members = max(map(len, blocks))
    process = translation.recipe.build(block.expand(members, -1) for block in blocks)
    return ClosedFormBelief(process, translation.data, transforms)


def normal_priors(model: Any, slots: list[Slot]) -> tuple[Tensor, Tensor] | None:
    """The mean and standard deviation of θ, if the priors come to one Normal on each slot."""
    normals = {}
    for _, owner, prior, closure, _ in model.named_priors():
        if type(prior) is NormalPrior and isinstance(closure, Getter):
            slot = Slot(owner, closure.name)
            if hasattr(owner, f"{slot.name}_constraint"):
                return None
        elif type(prior) is LogNormalPrior and _reads_lengthscale(closure, owner):
            slot = Slot(owner, "raw_lengthscale")  # its log, or `translate` would have refused
        else:
            return None
        loc, scale = prior.loc, prior.scale
        if slot in normals or prior.transform(loc) is not loc or loc.ndim > 1 or scale.ndim > 1:
            return None
        moments = torch.stack([part.expand(slot.shape[-1]) for part in (loc, scale)])
        normals[slot] = moments.to(slot.parameter.device)  # `LogNormalPrior` ignores `model.to`
    slots = [slot for slot in slots if slot.shape.numel()]
    if set(normals) != set(slots):
        return None
    mean, sd = torch.cat([normals[slot] for slot in slots], dim=-1).detach().double()
    return mean, sd


def _require(condition: bool) -> None:
    if not condition:
        raise Untranslatable


def _is_tampered_with(module: Module) -> bool:
    """Hooks, added loss terms and replaced methods change a module without changing its type."""
    own = vars(module)
    if own["_forward_hooks"] or own["_forward_pre_hooks"] or own.get("_added_loss_terms"):
        return True
    return any(callable(value) and hasattr(type(module), name) for name, value in own.items())


def _kernel(kernel: Kernel) -> Recipe:
    kind, columns = type(kernel), kernel.active_dims
    if kind in COMBINATIONS and columns is None:
        parts = map(_kernel, kernel.kernels)
        # Terms are combined in place, which needs a matrix for each member on the left of a sum.
        _require(kind is ProductKernel or NearbyKernel not in map(type, kernel.kernels))
        _require(type(kernel.kernels[0]) is not BreakdownKernel)
        return reduce(lambda *pair: Recipe(COMBINATIONS[kind], pair), parts)
    if kind is BreakdownKernel and columns is None:
        return Recipe(partial(terms.Features, kernel.features), ())
    _require(columns is not None)
    if kind is NearbyKernel:
        return Recipe(partial(terms.Nearby, columns), ())
    if kind is MaternKernel:
        lengthscale = Slot(kernel, "raw_lengthscale")
        _require(kernel.nu == 2.5 and _is_exp(kernel.raw_lengthscale_constraint))
        _require(lengthscale.shape == (1, len(columns)))
        return Recipe(partial(terms.Matern52, columns), (lengthscale,))
    _require(kind in (SubsetKernel, ResidualKernel) and len(columns) == 1)
    _require(isinstance(kernel.basis, Basis))
    if kind is SubsetKernel:
        make = partial(terms.Subset, partial(_on_column, kernel.basis, int(columns)))
        return Recipe(make, (_vector(kernel, "log_diagonal"), _vector(kernel, "off_diagonal")))
    read = partial(_on_column, kernel.basis.scale, int(columns))
    return Recipe(partial(terms.Brownian, read), (_vector(kernel, "log_variance"),))


def _mean_and_noise(model: Any) -> list[Recipe]:
    likelihood, linear_modules = model.likelihood, [model.mean_module]
    _require(type(model.mean_module) in (BasisMean, BowlMean))
    if type(likelihood) is FixedNoiseGaussianLikelihood:
        _require(type(likelihood.noise_covar) is FixedGaussianNoise)
        _require(likelihood.second_noise_covar is None)
    else:
        _require(type(likelihood) is SubsetLikelihood)
        _require(type(likelihood.noise_covar) is SubsetNoise)
        linear_modules.append(likelihood.noise_covar)
    _require(all(isinstance(module.basis, Basis) for module in linear_modules))
    return [Recipe(partial(Linear, m.features), (_vector(m, "weights"),)) for m in linear_modules]


def _observations(model: Any) -> Observations:
    X, y, noise = training_inputs(model), training_targets(model), known_noise(model)
    if hasattr(model, "input_transform"):
        X = model.input_transform.preprocess_transform(X)
    noise = torch.zeros_like(y) if noise is None else noise
    # Factorisations need double precision, whatever the caller works in.
    return Observations(*(part.detach().double() for part in (X, y, noise)))


def _transforms(model: Any) -> Transforms | None:
    inputs = model.eval().transform_inputs if hasattr(model, "input_transform") else None
    outcome: Any = getattr(model, "outcome_transform", None)
    steps = list(outcome.values()) if type(outcome) is ChainedOutcomeTransform else [outcome]
    unwarp = partial(_undo, steps.pop(0)) if type(steps[0]) in (LossWarp, FrontierWarp) else None
    if steps in ([], [None]):
        return Transforms(inputs, unwarp=unwarp)
    if [type(step) for step in steps] not in ([Standardize], [StandardizeLog]):
        return None
    return Transforms(inputs, steps[0].means.squeeze(), steps[0].stdvs.squeeze(), unwarp)


def _undo(warp: LossWarp | FrontierWarp, latent: Tensor, X: Tensor) -> Tensor:
    return warp.untransform(latent.unsqueeze(-1), X=X)[0].squeeze(-1)


def _vector(owner: Module, name: str) -> Slot:
    slot = Slot(owner, name)
    _require(len(slot.shape) == 1)
    return slot


def _on_column(function: terms.Reader, column: int, X: Tensor) -> Tensor:
    return function(X[..., column])


def _is_exp(constraint: Any) -> bool:
    """GPyTorch has no public way to ask for a constraint's transform."""
    return type(constraint) is Positive and constraint._transform is torch.exp


def _reads_lengthscale(closure: Any, owner: Module) -> bool:
    """Whether this is the closure that a kernel's constructor registers."""
    getter = getattr(closure, "__func__", None)
    return type(owner) is MaternKernel and getter is Kernel._lengthscale_param
