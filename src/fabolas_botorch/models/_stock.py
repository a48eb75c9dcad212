"""A plain refusal where BoTorch's own functions would misread an ensemble."""

import inspect
from typing import Any

from botorch.acquisition import qKnowledgeGradient
from botorch.acquisition.max_value_entropy_search import MaxValueBase
from botorch.exceptions import UnsupportedError

# They take the members for candidates or samples: an obscure error at best, and else wrong values.
POINT_ESTIMATES_ONLY = qKnowledgeGradient, MaxValueBase


def refuse_point_estimate_users() -> None:
    """BoTorch does not tell a model what it is used by, so look at who asked it for a property."""
    frame: Any = inspect.currentframe().f_back.f_back  # type: ignore[union-attr]
    if frame.f_code.co_name == "ensemble_loo_cv":  # it expects a copy of the data for each member
        raise UnsupportedError(
            "loo_cv cannot take this ensemble: use efficient_loo_cv, which gives each member's."
        )
    if isinstance(asker := frame.f_locals.get("self"), POINT_ESTIMATES_ONLY):
        raise UnsupportedError(
            f"{type(asker).__name__} cannot take an ensemble as its model: use "
            "EntropySearchPerCost, or fit a new model with fit_gpytorch_mll in place of fit_mcmc."
        )
