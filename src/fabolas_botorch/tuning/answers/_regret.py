"""How much better than the incumbent anything in the space could still be.

The bound comes from joint draws of the full-data losses of the incumbent and its rivals. A measured
loss counts as it is. Every other gets its noise and `UNFORESEEN_SD`, on the model's Gaussian scale.
The frontier is taken to fall as expected.
"""

import math

import torch
from linear_operator.utils.cholesky import psd_safe_cholesky
from torch import Tensor

from fabolas_botorch._groups import config_keys, is_repeat
from fabolas_botorch._threads import one_thread
from fabolas_botorch.acquisition._optimum import SAFE_CHANCE
from fabolas_botorch.search import Candidates, standing
from fabolas_botorch.tuning._run import Run

RIVALS = 128  # configurations by expected improvement, and as many again at random
# The model alone is too sure that no rival overtakes on the full data, so each rival's loss gets a
# further standard deviation. This is it before any trial, in units of the spread between trials. It
# shrinks with the root of the full runs' worth of training, and was set on the development tables.
UNFORESEEN_SD = 6.0


@torch.inference_mode()
@one_thread()
def regret(run: Run) -> float:
    """Return the 90% quantile of the best rival's lead, in joint draws of the full-data losses."""
    if run.models is None or run.best is None or run.best.is_outside:
        return math.inf
    table, candidates = run.table, run.candidates("regret")
    random, best = candidates.random, run.best_unit
    rivals = (
        candidates.promising.representers(RIVALS, random),
        run.history.space.sample(RIVALS, random),
    )
    configs = torch.cat([best, *rivals])
    configs = configs[~is_repeat(config_keys(configs))]
    seen = table.keys[table.has("loss") & (table.share > run.models.blind_share)]
    X, measured = run.setup.points(configs), table.measured(configs)
    trainable = ~measured.isnan() | (candidates.predict.chance(X) > 0.5)
    trainable &= candidates.may_run(configs)
    if run.setup.limits:  # A rival counts unless it is all but sure to break them.
        trainable &= (
            standing(run.setup, table, candidates.predict, configs).chance > 1 - SAFE_CHANCE
        )
    # With fewer than ten configurations, the model has not seen how much they differ.
    if len(seen.unique()) < min(10, len(configs)) or not trainable[0]:
        return math.inf
    # More epochs cannot undo a loss that was measured on all rows.
    ceilings = table.mean_of(configs, table.feasible_loss).nan_to_num(math.inf, math.inf)
    losses = measured.where(~measured.isnan(), _draws(run, candidates, X).minimum(ceilings))
    leads = losses[:, 0] - losses.where(trainable, torch.inf).amin(1)
    return float(leads.clamp_min(0).quantile(0.9))


def _draws(run: Run, candidates: Candidates, X: Tensor) -> Tensor:
    """Return 64 joint draws of the losses at X for each member, as `draws x C`."""
    posterior, trials = candidates.predict.loss, slice(len(run.history))
    spread = candidates.predict.spread(run.points(candidates.models.trials))
    full_runs = (run.table.share * run.table.has("loss"))[trials].sum() / run.setup.shares[-1]
    at, unforeseen = posterior.at(X), (UNFORESEEN_SD * spread) ** 2 / (1 + full_runs)
    covariance = posterior.covariance(at, at) + (at.noise + unforeseen).diag_embed()
    deviations = psd_safe_cholesky(covariance) @ candidates.random.normal(*at.mean.shape, 64)
    return posterior.outcome((at.mean[..., None] + deviations).mT.flatten(0, 1), X)
