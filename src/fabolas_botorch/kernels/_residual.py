"""The part of a learning curve that no fixed basis foresees."""

from typing import Any

from gpytorch.kernels import Kernel
from gpytorch.priors import Prior
from torch import Tensor

from fabolas_botorch._engine.formulas import brownian
from fabolas_botorch.kernels._bases import AnyBasis, LossBasis
from fabolas_botorch.kernels._parameters import add_parameter, fractions


class ResidualKernel(Kernel):
    """k(s, s') = variance · min(u(s), u(s')): Brownian motion along the scale u of a basis.

    Under `SubsetKernel` alone, k small subsets pin down the full-data loss exactly. Adding this
    kernel leaves a doubt that only large subsets remove.

    Args:
        basis: Gives the scale; logarithmic by default.
        log_variance_prior: A prior over the log of the variance.
        kwargs: `batch_shape` and `active_dims`, as for any kernel.
    """

    def __init__(
        self, basis: AnyBasis | None = None, log_variance_prior: Prior | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.basis = basis or LossBasis()
        add_parameter(self, "log_variance", (*self.batch_shape, 1), log_variance_prior)

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        u1, u2 = self.basis.scale(fractions(x1)), self.basis.scale(fractions(x2))
        return brownian(u1, u2, self.log_variance.exp(), diag)
