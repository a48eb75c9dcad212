"""FABOLAS's kernel in the subset fraction."""

from typing import Any

import torch
from gpytorch.kernels import Kernel
from gpytorch.priors import Prior
from torch import Tensor

from fabolas_botorch._engine.formulas import below_diagonal, cholesky_factor, subset_covariance
from fabolas_botorch.kernels._bases import BasisFunction, LossBasis, as_basis
from fabolas_botorch.kernels._parameters import add_parameter, add_prior, fractions


class SubsetKernel(Kernel):
    """k(s, s') = φ(s)ᵀ Σ φ(s'), with a learned, full, positive definite Σ = FFᵀ.

    It reads one column of plain fractions; choose that with `active_dims`.

    Args:
        basis: `LossBasis()` (the default), `CostBasis()`, or a function from fractions `...` to
            features `... x k`. The parameters of a `torch.nn.Module` are learned with the kernel's.
        covariance_prior: A prior over Σ, such as `LKJCovariancePrior`.
        log_diagonal_prior: A prior over the log of F's diagonal.
        off_diagonal_prior: A prior over F's entries below the diagonal.
        num_features: k. By default it is found by calling `basis` with a tensor on the CPU.
        kwargs: `batch_shape` and `active_dims`, as for any kernel.

    Example:
        >>> import torch
        >>> from gpytorch.kernels import RBFKernel
        >>> from fabolas_botorch.kernels import SubsetKernel
        >>> kernel = RBFKernel(active_dims=[0, 1]) * SubsetKernel(active_dims=[2])
        >>> kernel(torch.rand(5, 3)).shape
        torch.Size([5, 5])
    """

    def __init__(
        self,
        basis: BasisFunction | None = None,
        covariance_prior: Prior | None = None,
        log_diagonal_prior: Prior | None = None,
        off_diagonal_prior: Prior | None = None,
        num_features: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.basis = as_basis(LossBasis() if basis is None else basis)
        k = num_features or self.basis.size
        add_parameter(self, "log_diagonal", (*self.batch_shape, k), log_diagonal_prior)
        below = k * (k - 1) // 2
        add_parameter(self, "off_diagonal", (*self.batch_shape, below), off_diagonal_prior)
        add_prior(self, "covariance", covariance_prior)

    @property
    def covariance(self) -> Tensor:
        """Σ, of shape `batch_shape x k x k`. It can be assigned to."""
        factor = cholesky_factor(self.log_diagonal, self.off_diagonal)
        return factor @ factor.mT

    @covariance.setter
    def covariance(self, value: Tensor) -> None:
        factor = torch.linalg.cholesky(value.to(self.log_diagonal))
        diagonal = factor.diagonal(dim1=-2, dim2=-1)
        self.initialize(log_diagonal=diagonal.log(), off_diagonal=below_diagonal(factor))

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        """Return the covariances between `... x n x 1` and `... x m x 1` fractions."""
        phi1, phi2 = self.basis(fractions(x1)), self.basis(fractions(x2))
        factor = cholesky_factor(self.log_diagonal, self.off_diagonal)
        return subset_covariance(phi1, phi2, factor.to(phi1), diag)
