"""How much better than the incumbent anything in the space could still be."""

import math

import torch
from linear_operator.utils.cholesky import psd_safe_cholesky

from fabolas_botorch.tuning._run import RunState, Stream
from fabolas_botorch.tuning._threads import one_thread
from fabolas_botorch.tuning.strategies._candidates import Candidates

CONFIDENCE = 0.9
PROMISING, STRANGERS = 128, 128  # the rivals: by expected improvement, and at random
DRAWS = 64  # for each member of the ensemble
FEWEST = 10  # configurations, below which the model has not seen how much they differ


@torch.inference_mode()
@one_thread()
def regret(run: RunState) -> float:
    """A quantile, over joint posterior draws on the full data, of the best rival's lead."""
    history, space, random = run.history, run.history.space, run.random(Stream.ANSWERS)
    if run.models is None:
        return math.inf
    candidates = Candidates.of(run)
    rivals = candidates.promising.representers(PROMISING, random), space.sample(STRANGERS, random)
    rows = torch.cat([candidates.best_row, *rivals])
    seen = history.done & (history.fraction > run.models.blind_size)
    if len(history.keys[seen].unique()) < min(FEWEST, len(space.keys(rows).unique())):
        return math.inf
    keys = space.keys(rows)
    rows = rows[~(keys[:, None] == keys).tril(-1).any(1)]  # the first of each
    X = space.points(rows, 1.0)
    belief = run.models.loss_belief
    at = belief.at(X)
    covariance = belief.covariance(at, at) + at.noise.diag_embed()
    noise = psd_safe_cholesky(covariance) @ random.normal(len(at.mean), len(X), DRAWS)
    losses = belief.outcome((at.mean[..., None] + noise).mT.flatten(0, 1), X)
    worked = history.largest_tried(rows, history.done) == 1
    measured = history.done & (history.fraction == 1)
    same = space.keys(rows)[:, None] == history.keys[measured]
    losses = history.loss[measured].where(same, torch.nan).nanmean(1).where(worked, losses)
    trainable = worked | (run.models.chance(X) > 0.5)
    best = losses.where(trainable, torch.inf).amin(1)
    return float((losses[:, 0] - best).clamp_min(0).quantile(CONFIDENCE))
