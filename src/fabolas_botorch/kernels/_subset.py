"""FABOLAS's kernel in the subset fraction."""

from typing import Any

import torch
from gpytorch.kernels import Kernel
from gpytorch.priors import Prior
from torch import Tensor

from fabolas_botorch._engine.formulas import below_diagonal, cholesky_factor, subset_covariance
from fabolas_botorch.kernels._bases import BasisFunction, LossBasis, as_basis
from fabolas_botorch.kernels._parameters import add_parameter, fractions


class SubsetKernel(Kernel):
    """k(s, s') = φ(s)ᵀ Σ φ(s'), with a learned, full, positive definite Σ = FFᵀ.

    It reads one column of plain fractions; choose that with `active_dims`.

    Args:
        basis: `LossBasis()` (the default), `CostBasis()`, or a function from fractions `...` to
            features `... x k`. The parameters of a `torch.nn.Module` are learned with the kernel's.
        covariance_prior: A prior over Σ, such as `LKJCovariancePrior`.
        log_diagonal_prior: A prior over the log of F's diagonal.
        off_diagonal_prior: A prior over F's entries below the diagonal.
        kwargs: `batch_shape` and `active_dims`, as for any kernel.
    """

    def __init__(
        self,
        basis: BasisFunction | None = None,
        covariance_prior: Prior | None = None,
        log_diagonal_prior: Prior | None = None,
        off_diagonal_prior: Prior | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.basis = as_basis(LossBasis() if basis is None else basis)
        k = self.basis.size
        add_parameter(self, "log_diagonal", (*self.batch_shape, k), log_diagonal_prior)
        add_parameter(
            self, "off_diagonal", (*self.batch_shape, k * (k - 1) // 2), off_diagonal_prior
        )
        if covariance_prior is not None:
            self.register_prior("covariance_prior", covariance_prior, _covariance, _set_covariance)

    @property
    def covariance(self) -> Tensor:
        """Σ, `batch_shape x k x k`."""
        factor = cholesky_factor(self.log_diagonal, self.off_diagonal)
        return factor @ factor.mT

    @covariance.setter
    def covariance(self, value: Tensor) -> None:
        factor = torch.linalg.cholesky(value.to(self.log_diagonal))
        self.initialize(
            log_diagonal=factor.diagonal(dim1=-2, dim2=-1).log(),
            off_diagonal=below_diagonal(factor),
        )

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        phi1, phi2 = self.basis(fractions(x1)), self.basis(fractions(x2))
        factor = cholesky_factor(self.log_diagonal, self.off_diagonal)
        return subset_covariance(phi1, phi2, factor.to(phi1), diag)


def _covariance(kernel: SubsetKernel) -> Tensor:
    return kernel.covariance


def _set_covariance(kernel: SubsetKernel, value: Tensor) -> None:
    kernel.covariance = value
