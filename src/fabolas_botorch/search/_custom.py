"""Choosing a trial with a user's acquisition function."""

import math
from collections.abc import Callable
from functools import partial

import torch
from botorch.acquisition import AcquisitionFunction, OneShotAcquisitionFunction
from botorch.optim import optimize_acqf
from torch import Tensor

from fabolas_botorch._chunks import map_chunks
from fabolas_botorch.models._latent import GenericPosterior
from fabolas_botorch.search._candidates import Candidates
from fabolas_botorch.search._proposal import Proposal, highest
from fabolas_botorch.search._setup import MakeAcquisition


@torch.inference_mode(False)  # The user's code may need autograd.
@torch.no_grad()
def maximise(make: MakeAcquisition, candidates: Candidates, seconds: float) -> Proposal:
    """Return the new trial with the highest value among those that take at most these seconds."""

    def values(configs: Tensor) -> Tensor:
        costs = candidates.seconds(configs)
        return candidates.values(acquisition, configs, (costs < math.inf) & (costs <= seconds))

    with candidates.random.as_global():  # BoTorch's samplers draw their seeds from it.
        acquisition = _build(make, candidates)
        pool = candidates.search(lambda configs: values(configs).amax(1))
        best = pool.configs[pool.scores.argmax(0, keepdim=True)]
        return highest(best, candidates.setup.sizes, values(best), "explore")


@torch.enable_grad()  # Building an acquisition can take an optimisation of its own.
def _build(make: MakeAcquisition, candidates: Candidates) -> Callable[[Tensor], Tensor]:
    models, bounds, pending = candidates.models, candidates.setup.bounds, candidates.pending
    acqf = make(models.loss, models.cost, bounds, None if pending is None else pending.clone())
    if not isinstance(acqf, AcquisitionFunction):
        raise TypeError(f"acquisition must return an AcquisitionFunction, not {type(acqf)}.")
    if not isinstance(acqf, OneShotAcquisitionFunction):
        return partial(map_chunks, acqf, point_size=GenericPosterior.point_size, dim=0)
    # Only `optimize_acqf` can maximise this kind, so the trial nearest to its answer is taken.
    wanted, _ = optimize_acqf(acqf, bounds, q=1, num_restarts=4, raw_samples=64)
    return lambda X: -(X - wanted).square().sum((-2, -1))
