"""The textbook estimator of the information gain, batched: update, redraw, and count winners.

It reads the model through `posterior` alone, so the tests also use it as an independent reference.
"""

import numpy as np
import torch
from botorch.posteriors import TransformedPosterior
from botorch.utils.sampling import draw_sobol_normal_samples


def gaussian(posterior):
    while isinstance(posterior, TransformedPosterior):
        posterior = posterior._posterior
    return posterior.distribution


@torch.no_grad()
def recount(model, representers, X, draws, fantasies, chunk=4, maximize=True):
    """The mutual information between y at each row of X and the best representer, in nats.

    The fidelities are the last columns. An outcome transform must be increasing.
    """
    R = len(representers)
    anchors = torch.cat([representers, X.new_ones(R, X.shape[1] - representers.shape[1])], dim=-1)
    both = torch.cat([anchors, X])
    posterior = gaussian(model.posterior(both))
    mean = posterior.mean.reshape(-1, len(both))[:, :R] * (1 if maximize else -1)
    covariance = posterior.covariance_matrix.reshape(-1, len(both), len(both))
    noisy = gaussian(model.posterior(X, observation_noise=True)).variance.reshape(-1, len(X))
    shifts = covariance[:, R:, :R] / noisy.sqrt()[..., None]  # H x C x R
    before = covariance[:, None, :R, :R]
    before = before + 1e-8 * before.mean().abs() * torch.eye(R).to(X)
    z = draw_sobol_normal_samples(R, draws, X.device, X.dtype, seed=1)
    y, weights = map(X.new_tensor, np.polynomial.hermite_e.hermegauss(fantasies))
    weights = weights / weights.sum()
    gains = []
    for shift in shifts.split(chunk, dim=1):
        after = torch.linalg.cholesky(before - shift[..., None] * shift[..., None, :])
        spread = z @ after.mT  # H x C x M x R
        means = mean[:, None, None] + y[:, None] * shift[:, :, None]  # H x C x P x R
        winners = (means[..., None, :] + spread[:, :, None]).argmax(-1)
        counts = torch.zeros_like(means).scatter_add_(-1, winners, torch.ones_like(winners).to(X))
        q = counts / draws
        p = (weights[:, None] * q).sum(-2)
        entropy_now, entropy_after = (torch.special.entr(v).sum(-1) for v in (p, q))
        gains.append((entropy_now - entropy_after @ weights).mean(0))
    return torch.cat(gains)
