"""The formulas that the GPyTorch modules, the engine and the sampler share."""

import math

import torch
from torch import Tensor

NOISE_FLOOR = 1e-6  # of the standardised targets' variance; keeps repeated points factorisable


def cholesky_factor(log_diagonal: Tensor, off_diagonal: Tensor) -> Tensor:
    """The lower-triangular F of Σ = FFᵀ, from unconstrained entries."""
    batch_shape = torch.broadcast_shapes(log_diagonal.shape[:-1], off_diagonal.shape[:-1])
    factor = torch.diag_embed(log_diagonal.exp().expand(*batch_shape, -1))
    rows, columns = below_diagonal(factor)
    factor[..., rows, columns] = off_diagonal
    return factor


def below_diagonal(matrix: Tensor) -> Tensor:
    k = matrix.shape[-1]
    return torch.tril_indices(k, k, offset=-1, device=matrix.device)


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


def linear(features: Tensor, weights: Tensor) -> Tensor:
    """`... x n x k` features and `... x k` weights, to `... x n`."""
    return (features * weights.unsqueeze(-2)).sum(-1)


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
