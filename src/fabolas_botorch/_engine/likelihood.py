"""The marginal likelihood p(y | θ), and its gradient in closed form."""

import torch
from torch import Tensor

from fabolas_botorch._engine.formulas import NOISE_FLOOR, factorise, invert_triangular
from fabolas_botorch._engine.process import Features, Observations, Process


class MarginalLikelihood:
    """Factorises K + noise for each of a process's H members."""

    def __init__(self, process: Process, data: Observations, features: Features) -> None:
        covariance, self._pullback = process.kernel.gram(features.kernel)
        self._features, self._noise = features, process.noise_at(features)
        noise = data.fixed_noise if self._noise is None else data.fixed_noise + self._noise
        covariance.diagonal(dim1=-2, dim2=-1).add_(noise)
        centred = data.y - process.mean_at(features)
        self.cholesky, self.whitened, self.log_density = factorise(covariance, centred)

    def gradient(self) -> Tensor:
        """Of the log density, `H x D`: by the kernel's parameters, the mean's, and the noise's.

        Each derivative of K gives ½ tr(W ∂K), with W = ααᵀ − K⁻¹ and α = K⁻¹(y − mean).
        """
        inverse = invert_triangular(self.cholesky)
        alpha = inverse.mT @ self.whitened
        W = torch.baddbmm(alpha * alpha.mT, inverse.mT, inverse, alpha=-1)
        blocks = [*self._pullback(W), alpha.squeeze(-1) @ self._features.mean]
        if self._noise is not None and self._features.noise is not None:
            by_log_noise = 0.5 * W.diagonal(dim1=-2, dim2=-1) * (self._noise - NOISE_FLOOR)
            blocks.append(by_log_noise @ self._features.noise)
        return torch.cat(blocks, dim=-1)
