"""A plain refusal where BoTorch's own acquisition functions would misread an ensemble."""

import inspect

from botorch.acquisition import qKnowledgeGradient
from botorch.acquisition.max_value_entropy_search import MaxValueBase
from botorch.exceptions import UnsupportedError

# They take the members for candidates or samples: an obscure error at best, and else wrong values.
POINT_ESTIMATES_ONLY = qKnowledgeGradient, MaxValueBase


def refuse_point_estimate_users() -> None:
    """BoTorch does not tell a model what it is used by, so look at who asked it for a property."""
    asker = inspect.currentframe().f_back.f_back.f_locals.get("self")  # type: ignore[union-attr]
    if isinstance(asker, POINT_ESTIMATES_ONLY):
        raise UnsupportedError(
            f"{type(asker).__name__} cannot take an ensemble as its model: use "
            "EntropySearchPerCost, or fit a new model with fit_gpytorch_mll in place of fit_mcmc."
        )
