"""The formulas that the GPyTorch modules, the closed-form code and the sampler share."""

import math
from functools import cache

import torch
from torch import Tensor

# The lengthscale of `short_range_correlation`, in diagonals of the unit cube. Saved models need it.
SHORT_LENGTHSCALE = 0.05
NOISE_FLOOR = 1e-6  # of the targets' variance; it keeps K positive definite if a point repeats
SMALLEST_SCALE = 1e-9  # as a share of its target; a documented limit
JITTER = 1e-8  # of a variance: about the rounding error of a posterior in double precision


def cholesky_factor(log_diagonal: Tensor, off_diagonal: Tensor) -> Tensor:
    """Return the lower-triangular F of Σ = FFᵀ, from its unconstrained entries."""
    places = _places_below(log_diagonal.shape[-1], log_diagonal.dtype, log_diagonal.device)
    below = (off_diagonal @ places.flatten(1)).unflatten(-1, places.shape[1:])
    return log_diagonal.exp().diag_embed() + below


def below_diagonal(matrix: Tensor) -> Tensor:
    """Return the entries of `... x k x k` matrices that `cholesky_factor` calls `off_diagonal`."""
    places = _places_below(matrix.shape[-1], matrix.dtype, matrix.device)
    return matrix.flatten(-2) @ places.flatten(1).T


@cache
@torch.inference_mode(False)  # Autograd could not use a tensor that was cached in inference mode.
def _places_below(k: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return a `k x k` indicator of each entry below the diagonal. Products beat indexing."""
    rows, columns = torch.tril_indices(k, k, offset=-1, device=device)
    return torch.eye(k * k, dtype=dtype, device=device)[k * rows + columns].view(-1, k, k)


def subset_covariance(phi1: Tensor, phi2: Tensor, factor: Tensor, diag: bool = False) -> Tensor:
    """Return φ(s)ᵀ Σ φ(s'), where Σ is `factor` times its transpose."""
    a = phi1 @ factor
    return inner_products(a, a if phi2 is phi1 else phi2 @ factor, diag)


def inner_products(a: Tensor, b: Tensor, diag: bool = False) -> Tensor:
    """Return aᵢᵀbⱼ for all i and j, or with `diag` for i = j alone."""
    return (a * b).sum(-1) if diag else a @ b.mT


def brownian(u1: Tensor, u2: Tensor, variance: Tensor, diag: bool = False) -> Tensor:
    """Return variance · min(u, u'), for a `variance` of shape `... x 1`."""
    if diag:
        return variance * torch.minimum(u1, u2)
    return variance.unsqueeze(-1) * torch.minimum(u1.unsqueeze(-1), u2.unsqueeze(-2))


def distances(a: Tensor, b: Tensor) -> Tensor:
    """Return |aᵢ − bⱼ| for all i and j, by one matrix product."""
    return torch.cdist(a, b, compute_mode="use_mm_for_euclid_dist")


def short_range_correlation(x1: Tensor, x2: Tensor, diag: bool = False) -> Tensor:
    """Return a squared exponential kernel whose lengthscale is short and fixed."""
    squares = (x1 - x2).square().sum(-1) if diag else distances(x1, x2).square()
    return (squares / (-2 * SHORT_LENGTHSCALE**2 * x1.shape[-1])).clamp_min(-50).exp()


def linear(features: Tensor, weights: Tensor) -> Tensor:
    """Multiply `... x n x k` features by `... x k` weights, to give `... x n`."""
    return (weights.unsqueeze(-2).to(features) @ features.mT).squeeze(-2)


def log_linear_noise(features: Tensor, weights: Tensor) -> Tensor:
    """Return a noise variance whose log is linear in the features."""
    return NOISE_FLOOR + linear(features, weights).exp()


def inverse_of(cholesky: Tensor) -> Tensor:
    """Return the inverse of a lower-triangular matrix."""
    identity = torch.eye(cholesky.shape[-1], dtype=cholesky.dtype, device=cholesky.device)
    return torch.linalg.solve_triangular(cholesky, identity, upper=False)


def factorise(covariance: Tensor, centred: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return L with LLᵀ = covariance, L⁻¹·centred as a column, and log N(centred | 0, covariance).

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


def log_scales(s: Tensor) -> Tensor:
    """Return the logs of sizes, which stay finite where BoTorch passes 0."""
    return s.clamp_min(SMALLEST_SCALE).log()


def moved(points: Tensor, exponents: Tensor, widths: Tensor) -> Tensor:
    """Carry `n x (d + F)` points (x, log s) to where x would lie at s = 1, and keep log s.

    The `d · F` exponents go by parameter, and `widths` has the d lengths of the unit cube's sides
    in the parameters' own logs. The result is (x − exponents · log s / widths, log s).
    """
    shifts = exponents.unflatten(-1, (len(widths), -1)) / widths[:, None]
    count = shifts.shape[-1]
    return points - torch.nn.functional.pad(points[..., -count:] @ shifts.mT, (0, count))
