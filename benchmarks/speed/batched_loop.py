"""The README's loop on a batch of runs, one step at a time."""

import copy

import torch

from benchmarks.speed import synthetic
from benchmarks.tuners import loops
from fabolas_botorch import EntropySearchPerCost, FabolasCostModel, FabolasModel, fit_mcmc

FIRST_TRANSITIONS = 12
SECONDS_LEFT = 1e4  # which is enough for the timed steps not to be the last ones


def warm_step(runs, dims, trials, device, dtype=torch.float64):
    """Return a function that takes the next step, the first time with that many trials a run.

    The fits before it are brief, since they are not timed. One run is no batch.
    """
    observed = synthetic.observations(runs * (trials - 1), dims)
    data = [part.view(runs, trials - 1, -1).squeeze(0).to(device, dtype) for part in observed]
    bounds = synthetic.bounds(dims).to(device, dtype)
    last = FabolasModel.for_losses(*data[:2]), FabolasCostModel(data[0], data[2])
    for model in last:
        fit_mcmc(model, num_samples=6, num_chains=6, warmup_steps=FIRST_TRANSITIONS, num_draws=0)

    def step():
        nonlocal data, last
        candidate, _, last = loops.step(*data, bounds, SECONDS_LEFT, last)
        new = candidate, *synthetic.loss_and_cost(candidate)
        data = [torch.cat(both, dim=-2) for both in zip(data, new, strict=True)]

    step()
    return step


def float32_error(dims, trials, device):
    """Return the largest change that float32 makes to the acquisition, over its highest value."""
    models, X = synthetic.ensembles(trials, dims, 8, device), synthetic.points(280, dims, seed=1)

    def values(dtype):
        known, candidates = X.to(device, dtype).split([24, 256])
        acqf = EntropySearchPerCost(
            *(copy.deepcopy(model).to(dtype) for model in models),
            synthetic.bounds(dims).to(known),
            representers=0.6 * known[:, :-1],  # These lie around the optimum.
            seed=0,
        )
        return acqf(candidates[:, None]).detach()

    exact = values(torch.float64)
    return float((values(torch.float32) - exact).abs().max() / exact.max())
