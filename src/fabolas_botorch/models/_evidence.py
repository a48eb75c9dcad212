"""The marginal likelihood p(y | θ), and its gradient in closed form."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fabolas_botorch.kernels._formulas import below_diagonal, brownian, matern52
from fabolas_botorch.models._prior import NOISE_FLOOR, Architecture, Prior


class Factors(NamedTuple):
    """K = correlation ∘ size_covariance + diag(noise) = LLᵀ, and what is found on the way."""

    prior: Prior
    correlation: Tensor
    slope: Tensor
    size_covariance: Tensor
    noise: Tensor
    cholesky: Tensor
    whitened: Tensor  # L⁻¹(y − mean), H x n x 1
    log_likelihood: Tensor  # −∞ where K would not factorise


class Evidence:
    """Observations of one process: X is `n x (d + 1)`, and y and a known `noise` are `n`.

    `slack` is a variance that is added to each observation's noise, and to no prediction's.
    """

    def __init__(
        self,
        architecture: Architecture,
        X: Tensor,
        y: Tensor,
        noise: Tensor | None = None,
        slack: Tensor | None = None,
    ) -> None:
        # Factorisations need double precision, whatever the caller works in.
        self.architecture = architecture
        self.X, self.y = X.detach().double(), y.detach().double()
        self.points = architecture.points(self.X)
        self.slack = torch.zeros_like(self.y) if slack is None else slack
        self.noise = None if noise is None else noise.detach().double()

    def factorise(self, theta: Tensor) -> Factors:
        prior, points = Prior(self.architecture, theta), self.points
        correlation, slope = matern52(points.x, points.x, prior.lengthscale)
        size_covariance = prior.size_covariance(points, points)
        noise = prior.noise(points) if self.noise is None else self.noise
        covariance = correlation * size_covariance
        covariance.diagonal(dim1=-2, dim2=-1).add_(noise + self.slack)
        cholesky, failed = torch.linalg.cholesky_ex(covariance)
        centred = (self.y - prior.mean(points)).unsqueeze(-1)
        whitened = torch.linalg.solve_triangular(cholesky, centred, upper=False)
        value = (
            -0.5 * whitened.square().sum((-2, -1))
            - cholesky.diagonal(dim1=-2, dim2=-1).log().sum(-1)
            - 0.5 * len(self.y) * math.log(2 * math.pi)
        )
        value = value.where((failed == 0) & value.isfinite(), -math.inf)
        return Factors(prior, correlation, slope, size_covariance, noise, cholesky, whitened, value)

    def log_likelihood_and_gradient(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """Each derivative is ½ tr(W ∂K), with W = ααᵀ − K⁻¹ and α = K⁻¹(y − mean)."""
        f = self.factorise(theta)
        prior, (x, phi, u) = f.prior, self.points
        inverse = invert_triangular(f.cholesky)
        alpha = inverse.mT @ f.whitened
        W = torch.baddbmm(alpha * alpha.mT, inverse.mT, inverse, alpha=-1)

        # Σᵢⱼ Gᵢⱼ (xᵢ − xⱼ)² without the n x n x d differences.
        G = f.slope.mul_(f.size_covariance).mul_(W)
        spread = G.sum(-1) @ x.square() - (G @ x * x).sum(-2)
        by_size = f.correlation.mul_(W)
        by_factor = phi.mT @ (by_size @ phi) @ prior.factor
        rows, columns = below_diagonal(by_factor)
        gradient = {
            "log_lengthscale": 5 / 3 * spread / prior.lengthscale.square(),
            "log_diagonal": (by_factor * prior.factor).diagonal(dim1=-2, dim2=-1),
            "off_diagonal": by_factor[..., rows, columns],
            "mean_weights": alpha.squeeze(-1) @ phi,
        }
        if prior.residual is not None:
            shape = brownian(u, u, u.new_ones(1)).reshape(-1, 1)
            gradient["log_residual"] = 0.5 * prior.residual * (by_size.flatten(-2) @ shape)
        if self.noise is None:
            by_noise = 0.5 * W.diagonal(dim1=-2, dim2=-1) * (f.noise - NOISE_FLOOR)
            gradient["noise_weights"] = torch.stack([by_noise.sum(-1), by_noise @ (1 - u)], -1)
        return f.log_likelihood, self.architecture.join(gradient)


def invert_triangular(lower: Tensor) -> Tensor:
    identity = torch.eye(lower.shape[-1], dtype=lower.dtype, device=lower.device)
    return torch.linalg.solve_triangular(lower, identity, upper=False)
