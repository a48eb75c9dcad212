"""How much better than the incumbent anything in the space could still be."""

import math

import torch
from linear_operator.utils.cholesky import psd_safe_cholesky
from torch import Tensor

from fabolas_botorch._random import Random
from fabolas_botorch.tuning._run import RunState, Stream
from fabolas_botorch.tuning._threads import one_thread
from fabolas_botorch.tuning.strategies._candidates import LIKELY, Candidates

CONFIDENCE = 0.9
RIVALS = 128  # by expected improvement, and as many again at random
DRAWS = 64  # for each member of the ensemble
FEWEST = 10  # configurations, below which the model has not seen how much they differ
# The model alone is far too sure that no rival overtakes on the full data: its bound held half of
# the time. So each rival gets a further doubt, of this many spreads between the trials, over the
# root of the full runs' worth of rows that the run has seen.
UNFORESEEN = 6.0


@torch.inference_mode()
@one_thread()
def regret(run: RunState) -> float:
    """A quantile, over joint draws of the full-data losses, of the best rival's lead."""
    if run.models is None:
        return math.inf
    history, space, random = run.history, run.history.space, run.random(Stream.ANSWERS)
    candidates = Candidates.of(run)
    rivals = candidates.promising.representers(RIVALS, random), space.sample(RIVALS, random)
    rows = torch.cat([history.rows[run.ranking[:1]], *rivals])
    keys = space.keys(rows)
    rows = rows[~(keys[:, None] == keys).tril(-1).any(1)]  # the first of each
    seen = history.done & (history.share > run.models.blind_size)
    if len(history.keys[seen].unique()) < min(FEWEST, len(rows)):
        return math.inf
    X, measured = space.points(rows, 1.0), history.measured(rows)
    draws = _draws(run, X, random).minimum(history.lowest(rows, history.ceiling))
    losses = measured.where(~measured.isnan(), draws)
    trainable = ~measured.isnan() | (run.models.chance(X) > LIKELY)
    if not trainable[0]:
        return math.inf
    leads = losses[:, 0] - losses.where(trainable, torch.inf).amin(1)
    return float(leads.clamp_min(0).quantile(CONFIDENCE))


def _draws(run: RunState, X: Tensor, random: Random) -> Tensor:
    """Of the losses at X, one to a row."""
    assert run.models is not None
    history, belief = run.history, run.models.loss_belief
    spread = run.models.spread(history.points(run.models.trial_ids))
    full_runs = history.share[history.done & history.is_longest].sum()
    unforeseen = (UNFORESEEN * spread) ** 2 / (1 + full_runs)
    at = belief.at(X)
    covariance = belief.covariance(at, at) + (at.noise + unforeseen).diag_embed()
    deviations = psd_safe_cholesky(covariance) @ random.normal(*at.mean.shape, DRAWS)
    return belief.outcome((at.mean[..., None] + deviations).mT.flatten(0, 1), X)
