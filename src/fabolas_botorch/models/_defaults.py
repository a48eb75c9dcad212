"""The default modules and their priors, which assume the unit cube and standardised targets.

Each prior is Normal in an unconstrained parameter, and each parameter starts at its prior's mean.
The numbers were set by hand, and checked on the development tables of docs/benchmarks.md.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from gpytorch.constraints import Positive
from gpytorch.kernels import AdditiveKernel, Kernel, MaternKernel, ProductKernel
from gpytorch.priors import LogNormalPrior, NormalPrior, Prior
from torch import Tensor

from fabolas_botorch._columns import Columns, as_index
from fabolas_botorch.kernels import MovingOptimumKernel, ResidualKernel, SubsetKernel
from fabolas_botorch.kernels._bases import AnyBasis
from fabolas_botorch.kernels._parameters import add_prior
from fabolas_botorch.models import _modules

EXPONENT_SD = 0.5  # Published scaling laws of hyperparameters lie between −1 and 1.
SCALE_LENGTHSCALE = 12.0  # in the log of a scale, over which the landscape changes its shape


class Defaults:
    """Makes modules for points with these columns, in the dtype and on the device of `like`."""

    def __init__(self, like: Tensor, columns: Columns, basis: AnyBasis, batch: Any = ()) -> None:
        self.like, self.columns, self.basis, self.batch = like, columns, basis, torch.Size(batch)
        self.features, self.fidelities = basis(like.new_ones(1)).shape[-1], len(columns.fidelities)

    def matern(self) -> Kernel:
        options = self._reading(self.columns.config) | {"ard_num_dims": len(self.columns.config)}
        return self._with_lengthscales(partial(MaternKernel, 2.5, **options))

    def moving_optimum(self, widths: Sequence[float]) -> Kernel:
        """Return a landscape that shifts with the scales, plus a level that wanders along each."""
        count, columns = len(widths) * self.fidelities, self.columns
        prior = self._prior([0.0] * count, [EXPONENT_SD] * count)
        reading = self._reading(columns.config + columns.fidelities)
        given = _filled(self.like, list(widths)), self.fidelities, prior
        moving = partial(MovingOptimumKernel, *given, **reading)
        kernel = _started(self._with_lengthscales(moving, self.fidelities), raw_exponents=prior)
        scaled = _modules.ScaledKernel(kernel, self._prior([0.5], [1.0]), self.batch)
        return AdditiveKernel(scaled, *(self._residual(c, -1.0, 1.5) for c in columns.fidelities))

    def subset_kernel(self, column: int, residual: bool) -> Kernel:
        """The first feature has the largest variance, because subsets resemble the full data."""
        k, below = self.features, math.comb(self.features, 2)
        diagonal = self._prior([0.0] + [-1.0] * (k - 1), [0.75] * k)
        off_diagonal = self._prior([0.0] * below, [0.5] * below)
        kernel = SubsetKernel(
            self.basis, None, diagonal, off_diagonal, k, **self._reading([column])
        )
        kernel = _started(kernel, log_diagonal=diagonal, off_diagonal=off_diagonal)
        return kernel + self._residual(column, -2.0, 1.0) if residual else kernel

    def short_range_kernel(self) -> Kernel:
        """Return the part of a learning curve that only very close configurations share.

        Without it, a neighbour's full run would remove all doubt about a configuration. The product
        of the fidelities' factors has the same prior however many they are.
        """
        mean, sd = -2.5 / self.fidelities, 1.5 / self.fidelities**0.5
        in_s = (self._residual(column, mean, sd) for column in self.columns.fidelities)
        return ProductKernel(_modules.ShortRangeKernel(**self._reading(self.columns.config)), *in_s)

    def shared_growth(self, column: int, spread: Tensor) -> Kernel:
        """Return a curve over the size that all configurations share, for targets with this spread.

        Its prior is on the log of the outcome before that was standardised, since outcomes that
        are all alike on one small subset may still grow by any factor.
        """
        prior = self._prior([0.0, 0.0], [0.1, 1.5])
        rise = -spread[..., 0].clamp_max(1).log()
        prior.loc = torch.cat([torch.zeros_like(rise), rise], dim=-1)
        tied = self._prior([0.0], [0.1])
        kernel = SubsetKernel(self.basis, None, prior, tied, 2, **self._reading([column]))
        bend = self._prior([0.0], [2.0])
        bend.loc = 2 * rise - 2.5
        bends = ResidualKernel(self.basis, bend, **self._reading([column]))
        trend = _started(kernel, log_diagonal=prior, off_diagonal=tied)
        return trend + _started(bends, log_variance=bend)

    def basis_mean(self) -> Any:
        count = self.features * self.fidelities
        prior = self._prior([0.0] * count, [3.0] * count)
        mean = _modules.BasisMean(self.basis, self.columns.fidelities, prior, self.batch)
        return _started(mean, weights=prior)

    def level_mean(self) -> Any:
        """It may have any level, but little trend in the scales, which the warp has taken out."""
        prior = self._prior([0.0, 0.0] * self.fidelities, [2.0, 0.3] * self.fidelities)
        mean = _modules.BasisMean(self.basis, self.columns.fidelities, prior, self.batch)
        return _started(mean, weights=prior)

    def bowl_mean(self, X: Tensor) -> Any:
        """It may have any level, has little trend in s, and is likely to rise towards the edges."""
        trends = self.fidelities
        prior = self._prior([0.0, *[0.0] * trends, 0.3], [3.0, *[1.0] * trends, 0.2])
        return _started(_modules.BowlMean(self.basis, self.columns, X, prior), weights=prior)

    def likelihood(self) -> Any:
        """A full run is nearly free of noise, and the smallest has a few times its variance."""
        prior = self._prior([-5.5] + [1.5] * self.fidelities, [1.5] * (1 + self.fidelities))
        noise = _modules.SubsetNoise(self.basis, self.columns.fidelities, prior, self.batch)
        return _modules.SubsetLikelihood(_started(noise, weights=prior))

    def _with_lengthscales(self, make: Callable[..., Kernel], log_scales: int = 0) -> Kernel:
        """Make a kernel with lengthscales for the parameters, and then for any `log_scales`.

        Distances in the unit cube grow like √d, so the parameters' lengthscales do too.
        """
        d, positive = len(self.columns.config), Positive(torch.exp, torch.log)
        # Its bounds start on the CPU, and copying them to a GPU would wait for that.
        positive.lower_bound = self.like.new_zeros(())
        positive.upper_bound = self.like.new_full((), math.inf)
        means = [math.log(0.35 * math.sqrt(d))] * d + [math.log(SCALE_LENGTHSCALE)] * log_scales
        prior = self._prior(means, [1.0] * len(means), LogNormalPrior)
        kernel = _started(make(lengthscale_constraint=positive), raw_lengthscale=prior)
        add_prior(kernel, "lengthscale", prior)
        return kernel

    def _residual(self, column: int, mean: float, sd: float) -> Kernel:
        prior = self._prior([mean], [sd])
        kernel = ResidualKernel(self.basis, prior, **self._reading([column]))
        return _started(kernel, log_variance=prior)

    def _reading(self, columns: Sequence[int]) -> dict[str, Any]:
        """Return the arguments of a kernel that reads these columns."""
        return {"active_dims": as_index(columns, self.like), "batch_shape": self.batch}

    def _prior(self, means: list[float], sds: list[float], kind: Any = NormalPrior) -> Prior:
        return kind(_filled(self.like, means), _filled(self.like, sds), validate_args=False)


def _filled(like: Tensor, values: list[float]) -> Tensor:
    """Return the values as a tensor, without copying the list to a GPU, which would wait for it."""
    runs = [like.new_full((len([*run]),), value) for value, run in itertools.groupby(values)]
    return runs[0] if len(runs) == 1 else torch.cat([like.new_empty(0), *runs])


def _started(module: Any, **priors: Prior) -> Any:
    """Set each named parameter of the module to the mean of its prior, and return the module."""
    for name, prior in priors.items():
        parameter = getattr(module, name)
        parameter.data = prior.loc.expand_as(parameter).clone()
    return module
