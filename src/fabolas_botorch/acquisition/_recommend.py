"""The incumbent: the evaluated configuration that is best on the full data."""

from typing import Any

import torch
from botorch.models.model import Model
from torch import Tensor

from fabolas_botorch._engine.belief import Belief
from fabolas_botorch._fidelities import Columns, FractionDim
from fabolas_botorch.models._beliefs import belief_of
from fabolas_botorch.models._members import has_one_data_set, training_inputs, training_outcomes

WORTH_HAVING = 0.05  # of the spread between configurations: less is not worth losing a measurement


@torch.no_grad()
def recommend(
    model: Model, maximize: bool = True, *, fraction_dim: FractionDim | None = None
) -> tuple[Tensor, Tensor]:
    """The best of the model's training configurations, on the full data.

    One that has run on the full data counts with what was measured there. The others count with
    their prediction, less about one standard deviation if there is such a measurement to beat.

    Args:
        model: A fitted GP over (x, s), with one output.
        maximize: Whether larger values of the model are better.
        fraction_dim: The column of s. By default a `FabolasModel`'s own, or else the last.

    Returns:
        Its row of `train_X` with s set to 1, of shape `d + 1`, and the posterior mean there.
    """
    if not hasattr(model, "train_targets") or not has_one_data_set(model):
        raise ValueError("model must be an exact GP with one output, and no batch or fantasies.")
    X = training_inputs(model)
    columns = columns_of(model, fraction_dim, X.shape[-1])
    merits, _ = full_data_merits(belief_of(model), X, training_outcomes(model), columns, maximize)
    best = columns.at_target(columns.config_of(X[merits.argmax()]))
    return best, model.posterior(best[None]).mean.mean()


def full_data_merits(
    belief: Belief, X: Tensor, y: Tensor, columns: Columns, maximize: bool
) -> tuple[Tensor, Tensor]:
    """For each observation's configuration on the full data: a merit, and the median prediction.

    A larger merit is better.
    """
    sign, x = 1.0 if maximize else -1.0, columns.config_of(X)
    targets = columns.at_target(x)
    mean, sd = belief.marginals(targets).mixture()
    if not (mean + sd).isfinite().all():
        raise FloatingPointError("The model's predictions are not finite.")
    full, median = columns.size_of(X) == 1, belief.outcome(mean, targets)
    if not full.any():
        return sign * median, median
    # The best of many predictions is too hopeful, so it must beat a measurement clearly.
    cautious = belief.outcome(mean - sign * (sd + WORTH_HAVING * mean.std(correction=0)), targets)
    same = torch.cdist(x, x[full], p=1) == 0
    measured = y[full].double().where(same, torch.nan).nanmean(1)
    return sign * measured.where(same.any(1), cautious), median


def columns_of(model: Any, fraction_dim: FractionDim | None, count: int) -> Columns:
    """Where the fidelities are: as given, or as the model has them, or else last."""
    own = getattr(model, "fraction_dim", None)
    columns = Columns.of(next(d for d in (fraction_dim, own, -1) if d is not None), count)
    if own is not None and set(Columns.of(own, count).fidelities) != set(columns.fidelities):
        raise ValueError(
            f"{type(model).__name__} has fraction_dim={own}, but here it is {fraction_dim}: "
            "the models and the acquisition read the same points."
        )
    return columns
