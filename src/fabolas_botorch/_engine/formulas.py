"""The formulas that the GPyTorch modules, the engine and the sampler share."""

import math
from functools import cache

import torch
from torch import Tensor

NEAR = 0.05  # of the unit cube's diagonal
NOISE_FLOOR = 1e-6  # of the standardised targets' variance; keeps repeated points factorisable


def cholesky_factor(log_diagonal: Tensor, off_diagonal: Tensor) -> Tensor:
    """The lower-triangular F of Σ = FFᵀ, from unconstrained entries."""
    places = _places_below(log_diagonal.shape[-1], log_diagonal.dtype, log_diagonal.device)
    below = (off_diagonal @ places.flatten(1)).unflatten(-1, places.shape[1:])
    return log_diagonal.exp().diag_embed() + below


def below_diagonal(matrix: Tensor) -> Tensor:
    """`... x k x k` to the entries that `cholesky_factor` takes."""
    places = _places_below(matrix.shape[-1], matrix.dtype, matrix.device)
    return matrix.flatten(-2) @ places.flatten(1).T


@cache
@torch.inference_mode(False)  # or autograd could not use what was cached
def _places_below(k: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A `k x k` indicator for each entry below the diagonal. Products are quicker than indexing."""
    rows, columns = torch.tril_indices(k, k, offset=-1, device=device)
    return torch.eye(k * k, dtype=dtype, device=device)[k * rows + columns].view(-1, k, k)


def subset_covariance(phi1: Tensor, phi2: Tensor, factor: Tensor, diag: bool = False) -> Tensor:
    """φ(s)ᵀ Σ φ(s')."""
    a = phi1 @ factor
    b = a if phi2 is phi1 else phi2 @ factor
    return (a * b).sum(-1) if diag else a @ b.mT


def brownian(u1: Tensor, u2: Tensor, variance: Tensor, diag: bool = False) -> Tensor:
    """variance · min(u, u'), for a `variance` of shape `... x 1`."""
    if diag:
        return variance * torch.minimum(u1, u2)
    return variance.unsqueeze(-1) * torch.minimum(u1.unsqueeze(-1), u2.unsqueeze(-2))


def nearness(x1: Tensor, x2: Tensor) -> Tensor:
    """A squared exponential of fixed, short reach: `... x A x B`."""
    squares = x1.square().sum(-1, keepdim=True) + x2.square().sum(-1).unsqueeze(-2)
    return ((2 * x1 @ x2.mT - squares) / (2 * NEAR**2 * x1.shape[-1])).clamp_min(-50).exp()


def linear(features: Tensor, weights: Tensor) -> Tensor:
    """`... x n x k` features and `... x k` weights, to `... x n`."""
    return (weights.unsqueeze(-2).to(features) @ features.mT).squeeze(-2)


def log_linear_noise(features: Tensor, weights: Tensor) -> Tensor:
    return NOISE_FLOOR + linear(features, weights).exp()


def factorise(covariance: Tensor, centred: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """L with LLᵀ = covariance, L⁻¹·centred as a column, and log N(centred | 0, covariance).

    The log density is −∞ where the covariance is not positive definite.
    """
    cholesky, failed = torch.linalg.cholesky_ex(covariance)
    whitened = torch.linalg.solve_triangular(cholesky, centred.unsqueeze(-1), upper=False)
    log_density = (
        -0.5 * whitened.square().sum((-2, -1))
        - cholesky.diagonal(dim1=-2, dim2=-1).log().sum(-1)
        - 0.5 * centred.shape[-1] * math.log(2 * math.pi)
    )
    return cholesky, whitened, log_density.where((failed == 0) & log_density.isfinite(), -math.inf)


def invert_triangular(lower: Tensor) -> Tensor:
    identity = torch.eye(lower.shape[-1], dtype=lower.dtype, device=lower.device)
    return torch.linalg.solve_triangular(lower, identity, upper=False)
