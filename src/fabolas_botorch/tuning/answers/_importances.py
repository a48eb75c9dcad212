"""Which parameters matter on the full data.

The search's model would not do for this. It has one lengthscale for each parameter at all sizes, so
it credits the full data with much of any effect that it has seen on subsets. So there is
another process, of the plain loss. It is the sum of a full-data part and an excess that vanishes at
s = 1, each with its own lengthscales. Where the sorted losses jump more than tenfold, as to a
penalty, those above count as ten times further from the lowest than the last one below.
"""

from typing import Any

import pandas as pd
import torch
from torch import Tensor

from fabolas_botorch._columns import Columns
from fabolas_botorch._random import Random
from fabolas_botorch._threads import one_thread
from fabolas_botorch.kernels._bases import Basis, CostBasis, epsilon_for
from fabolas_botorch.models._defaults import Defaults
from fabolas_botorch.models._latent import latent_posterior
from fabolas_botorch.models._loss import FabolasModel
from fabolas_botorch.records._headers import dtype_for
from fabolas_botorch.search import fit_outcome, most_important
from fabolas_botorch.search._fit import FOR_LOSS
from fabolas_botorch.tuning._run import Run

EVALUATIONS = 2**14  # of the model in all, which take about a second


@torch.inference_mode(False)
@torch.no_grad()
@one_thread()
def importances(run: Run) -> pd.Series:
    """Return Sobol's total effects on the predicted loss, by Jansen's estimator, as shares."""
    run.predictor()  # It refuses a run without a result.
    space, table, d = run.history.space, run.table.within_space(), len(run.history.space.parameters)
    entries = most_important(table, "loss", FOR_LOSS.entries)
    # Where the target cannot run, the effects are those at the size that is nearest to it.
    sizes = (table.share[entries, None] / run.setup.shares[-1]).clamp_max(1)
    gaps = _tamed_gaps(table.loss[entries])
    X = torch.cat([space.features(table.configs[entries]), sizes], dim=-1)
    posterior = latent_posterior(fit_outcome(_model(X, gaps[:, None]), 0, FOR_LOSS))

    def loss(points: Tensor) -> Tensor:  # It is NaN where the space forbids the configuration.
        numbers, allowed = space.constrain(space.numbers(points).cpu().numpy())
        X = Columns.of(-1, space.dims + 1).at_target(
            space.features(space.unit(space.tensor(numbers)))
        )
        return posterior.marginals(X).mean.mean(0).where(space.tensor(allowed) > 0, torch.nan)

    first, second = Random(0, space.device).uniform(2, max(EVALUATIONS // (d + 1), 256), d)
    before, columns = loss(first), torch.arange(d, device=space.device)
    changes = (loss(second.where(columns == i, first)) - before for i in range(d))
    effects = torch.stack([change.square().nanmean() for change in changes]).nan_to_num(0)
    only_size_matters = len(gaps.unique()) <= len(sizes.unique()) <= len(gaps) / 2
    varies = space.tensor([p.lower < p.upper for p in space.parameters])
    effects = effects * varies  # Rounding could give a constant a tiny effect.
    if only_size_matters or not (effects.any() and gaps.any()):
        effects = varies
    shares = (effects / effects.sum()).nan_to_num(0).tolist()  # All may be constants.
    labels = [p.label for p in space.parameters]
    series = pd.Series(shares, pd.Index(labels, dtype_for(labels)), name="importance")
    return series.sort_values(ascending=False, kind="stable")


def _tamed_gaps(losses: Tensor) -> Tensor:
    """Return the gaps above the lowest loss, as shares of the widest.

    Where the sorted gaps jump more than tenfold, those above count as just ten times wider. So the
    size of a penalty for a bad configuration makes no difference.
    """
    gaps = losses / 2 - losses.min() / 2  # Halving keeps the difference of two doubles finite.
    ordered = gaps[gaps > 0].sort().values
    ordered = ordered[len(ordered) // 4 :]  # The narrowest are far apart in ratio by chance.
    before_jumps = ordered[:-1][ordered[1:] > 10 * ordered[:-1]]
    if len(before_jumps):
        gaps = gaps.clamp_max(10 * before_jumps[0])
    return gaps / gaps.max() if len(ordered) else gaps


class _Shortfall(Basis):
    """Has the one feature 1 − u, which is also its scale, and so vanishes on the full data."""

    def scale(self, s: Tensor) -> Tensor:
        return 1 - super().scale(s)

    def __call__(self, s: Tensor) -> Tensor:
        return self.scale(s).unsqueeze(-1)


class _Constant(Basis):
    def __call__(self, s: Tensor) -> Tensor:
        return torch.ones_like(s).unsqueeze(-1)


def _model(X: Tensor, y: Tensor) -> Any:
    """Build a model of the full-data loss, plus a subset's excess with lengthscales of its own."""
    columns, epsilon = Columns.of(-1, X.shape[-1]), epsilon_for(X[:, -1:])
    (column,), bases = columns.fidelities, (CostBasis, _Constant, _Shortfall)
    usual, full, excess = (Defaults(X, columns, basis(epsilon=epsilon)) for basis in bases)
    model = FabolasModel(X, y, mean_module=usual.basis_mean(), likelihood=usual.likelihood())
    model.covar_module = (
        full.matern() * full.subset_kernel(column, residual=False)
        + excess.matern() * excess.subset_kernel(column, residual=True)
        + excess.subset_kernel(column, residual=True)  # All configurations share this part.
    )
    return model
