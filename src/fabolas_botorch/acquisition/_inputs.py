"""Registers `EntropySearchPerCost` with BoTorch's input constructors, which Ax calls."""

from typing import Any

import torch
from botorch.acquisition.input_constructors import acqf_input_constructor
from botorch.acquisition.objective import PosteriorTransform, ScalarizedPosteriorTransform
from botorch.models.cost import AffineFidelityCostModel
from botorch.models.model import Model
from torch import Tensor

from fabolas_botorch.acquisition._entropy_search import EntropySearchPerCost


@acqf_input_constructor(EntropySearchPerCost)
def construct_inputs(
    model: Model,
    bounds: list[tuple[float, float]],
    target_fidelities: dict[int, float] | None = None,
    posterior_transform: PosteriorTransform | None = None,
    X_pending: Tensor | None = None,
    constraints: Any = None,
    cost_model: Model | None = None,
    overhead: float = 0.0,
    num_representers: int = 50,
    num_samples: int = 1024,
    num_fantasies: int = 12,
) -> dict[str, Any]:
    """Without a `cost_model`, a trial costs 0.01 + s."""
    if not target_fidelities or list(target_fidelities.values()) != [1]:
        raise ValueError(
            "target_fidelities must name one column, the plain fraction, with the target 1: in Ax, "
            f"set is_fidelity=True and target_value=1.0 on a linear range. Got {target_fidelities}."
        )
    scalarized = isinstance(posterior_transform, ScalarizedPosteriorTransform)
    if constraints or (posterior_transform is not None and not scalarized):
        raise ValueError("EntropySearchPerCost takes one objective and no outcome constraints.")
    (column,) = target_fidelities
    like = next(model.parameters())
    return {
        "model": model,
        "cost_model": cost_model or AffineFidelityCostModel({column: 1.0}).to(like),
        "bounds": torch.as_tensor(bounds, dtype=like.dtype, device=like.device).T,
        "overhead": overhead,
        "maximize": posterior_transform is None or bool(posterior_transform.weights.sum() > 0),
        "X_pending": X_pending,
        "fraction_dim": column,
        "num_representers": num_representers,
        "num_samples": num_samples,
        "num_fantasies": num_fantasies,
    }
