"""The part of a learning curve that no fixed basis can describe."""

from typing import Any

from gpytorch.kernels import Kernel
from gpytorch.priors import Prior
from torch import Tensor

from fabolas_botorch._engine.formulas import brownian
from fabolas_botorch.kernels._bases import AnyBasis, LossBasis
from fabolas_botorch.kernels._parameters import add_parameter, fractions


class ResidualKernel(Kernel):
    """k(s, s') = variance · min(u(s), u(s')): Brownian motion along the scale u of a basis.

    Under `SubsetKernel` alone, losses on k small subsets determine the full-data loss exactly.
    Adding this kernel leaves an uncertainty that only large subsets can remove.

    Args:
        basis: The basis whose `scale` gives u. By default, u is logarithmic in s.
        log_variance_prior: A prior over the log of the variance.
        kwargs: `batch_shape` and `active_dims`, as for any kernel.

    Example:
        >>> import torch
        >>> from fabolas_botorch.kernels import LossBasis, ResidualKernel
        >>> kernel = ResidualKernel(LossBasis(log_scale=False))
        >>> kernel(torch.tensor([[0.25], [1.0]])).to_dense().tolist()  # n x 1 to n x n
        [[0.25, 0.25], [0.25, 1.0]]
    """

    def __init__(
        self, basis: AnyBasis | None = None, log_variance_prior: Prior | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.basis = basis or LossBasis()
        add_parameter(self, "log_variance", (*self.batch_shape, 1), log_variance_prior)

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        """Return the covariances between `... x n x 1` and `... x m x 1` fractions."""
        u1, u2 = self.basis.scale(fractions(x1)), self.basis.scale(fractions(x2))
        return brownian(u1, u2, self.log_variance.exp(), diag)
