"""Covariances as functions of tensors, shared by the GPyTorch modules and the sampler."""

import math

import torch
from torch import Tensor


def matern52(x1: Tensor, x2: Tensor, lengthscale: Tensor) -> tuple[Tensor, Tensor]:
    """The Matérn 5/2 correlation (1 + r + r²/3)·exp(−r), with r = √5 · scaled distance.

    Also returns (1 + r)·exp(−r), which is −6 times its derivative by r².
    """
    scale = math.sqrt(5) / lengthscale.unsqueeze(-2)
    a, b = (x1 - 0.5) * scale, (x2 - 0.5) * scale  # centred, so that less cancels below
    r2 = (a @ (-2 * b).mT).add_(a.square().sum(-1, keepdim=True))
    r2 = r2.add_(b.square().sum(-1).unsqueeze(-2)).clamp_min_(1e-30)
    r = r2.sqrt()
    decay = r.neg().exp_()
    slope = torch.addcmul(decay, r, decay)
    return torch.addcmul(slope, r2, decay, value=1 / 3), slope


def cholesky_factor(log_diagonal: Tensor, off_diagonal: Tensor) -> Tensor:
    """The lower-triangular F of Σ = FFᵀ, from unconstrained entries."""
    factor = torch.diag_embed(log_diagonal.exp())
    rows, columns = below_diagonal(factor)
    factor[..., rows, columns] = off_diagonal
    return factor


def below_diagonal(matrix: Tensor) -> Tensor:
    k = matrix.shape[-1]
    return torch.tril_indices(k, k, offset=-1, device=matrix.device)


def subset_covariance(phi1: Tensor, phi2: Tensor, factor: Tensor, diag: bool = False) -> Tensor:
    """φ(s)ᵀ Σ φ(s')."""
    a, b = phi1 @ factor, phi2 @ factor
    return (a * b).sum(-1) if diag else a @ b.mT


def brownian(u1: Tensor, u2: Tensor, variance: Tensor, diag: bool = False) -> Tensor:
    """variance · min(u, u'), for a `variance` of shape `... x 1`."""
    if diag:
        return variance * torch.minimum(u1, u2)
    return variance.unsqueeze(-1) * torch.minimum(u1.unsqueeze(-1), u2.unsqueeze(-2))
