"""A plain refusal where BoTorch's multi-fidelity acquisitions would misread an ensemble."""

from botorch.acquisition import (
    qMultiFidelityKnowledgeGradient,
    qMultiFidelityLowerBoundMaxValueEntropy,
    qMultiFidelityMaxValueEntropy,
)
from botorch.exceptions import UnsupportedError
from torch.nn import Module
from torch.nn.modules.module import register_module_module_registration_hook

from fabolas_botorch.models._loss import FabolasModel

POINT_ESTIMATES_ONLY = (
    qMultiFidelityKnowledgeGradient,
    qMultiFidelityLowerBoundMaxValueEntropy,
    qMultiFidelityMaxValueEntropy,
)


def _refuse_ensemble(owner: Module, name: str, model: Module | None) -> None:
    ensemble = isinstance(model, FabolasModel) and model._is_ensemble
    if ensemble and isinstance(owner, POINT_ESTIMATES_ONLY):
        raise UnsupportedError(
            f"{type(owner).__name__} cannot take an ensemble as its {name}: use "
            "EntropySearchPerCost, or fit a new model with fit_gpytorch_mll in place of fit_mcmc."
        )


# Becoming their submodule is the only moment at which a model learns what it is used by.
register_module_module_registration_hook(_refuse_ensemble)
