"""Registers `EntropySearchPerCost` with BoTorch's input constructors, which Ax calls."""

from typing import Any, Literal

import torch
from botorch.acquisition.input_constructors import acqf_input_constructor
from botorch.acquisition.objective import PosteriorTransform, ScalarizedPosteriorTransform
from botorch.models.cost import AffineFidelityCostModel
from botorch.models.model import Model
from torch import Tensor

from fabolas_botorch.acquisition._cost import CostModel
from fabolas_botorch.acquisition._entropy_search import EntropySearchPerCost


@acqf_input_constructor(EntropySearchPerCost)
def construct_inputs(
    model: Model,
    bounds: list[tuple[float, float]],
    target_fidelities: dict[int, float] | None = None,
    posterior_transform: PosteriorTransform | None = None,
    X_pending: Tensor | None = None,
    constraints: Any = None,
    cost_model: CostModel = None,
    overhead: float | Literal["auto"] = "auto",
    num_representers: int = 50,
    num_samples: int | None = None,
    num_fantasies: int | None = None,
) -> dict[str, Any]:
    """Return the acquisition's arguments. Without a `cost_model`, a trial costs 0.01 + s."""
    if not target_fidelities or set(target_fidelities.values()) != {1}:
        raise ValueError(
            "target_fidelities must name the plain fraction's column, with the target 1: in Ax, "
            f"set is_fidelity=True and target_value=1.0 on a linear range. Got {target_fidelities}."
        )
    scalarized = isinstance(posterior_transform, ScalarizedPosteriorTransform)
    if constraints or (posterior_transform is not None and not scalarized):
        raise ValueError(
            "In Ax, EntropySearchPerCost takes one objective and no outcome constraints."
        )
    like = next(model.parameters())
    return {
        "model": model,
        "cost_model": cost_model or AffineFidelityCostModel(target_fidelities).to(like),
        "bounds": torch.as_tensor(bounds, dtype=like.dtype, device=like.device).T,
        "overhead": overhead,
        "maximize": True,  # To minimise, Ax passes a posterior transform.
        "posterior_transform": posterior_transform,
        "X_pending": X_pending,
        "fraction_dim": list(target_fidelities),
        "num_representers": num_representers,
        "num_samples": num_samples,
        "num_fantasies": num_fantasies,
    }
