"""The priors that the models start with. They assume the unit cube and standardised targets."""

import math
from collections.abc import Sequence
from typing import Any

from gpytorch.priors import LogNormalPrior, NormalPrior
from torch import Tensor


def centred(module: Any, **priors: Any) -> Any:
    """The module, with each named parameter at the centre of its prior."""
    for name, prior in priors.items():
        parameter = getattr(module, name)
        parameter.data = prior.loc.expand_as(parameter).clone()
    return module


class DefaultPriors:
    """Each is Normal in an unconstrained parameter, and made in the dtype and device of `like`."""

    def __init__(self, like: Tensor) -> None:
        self.like = like

    def lengthscale(self, dims: int) -> LogNormalPrior:
        """Distances in the unit cube grow like √d, so lengthscales must too."""
        return LogNormalPrior(*self._moments([math.log(0.35 * math.sqrt(dims))] * dims, 1.0))

    def log_diagonal(self, features: int) -> NormalPrior:
        """The first feature carries most of the signal: subsets resemble the full data."""
        return NormalPrior(*self._moments([0.0] + [-1.0] * (features - 1), 0.75))

    def off_diagonal(self, features: int) -> NormalPrior:
        return NormalPrior(*self._moments([0.0] * math.comb(features, 2), 0.5))

    def log_residual(self) -> NormalPrior:
        return NormalPrior(*self._moments([-2.0], 1.0))

    def log_own_effect(self, fidelities: int) -> NormalPrior:
        """For each fidelity's factor, so that their product has the same prior however many."""
        return NormalPrior(*self._moments([-2.5 / fidelities], 1.5 / fidelities**0.5))

    def mean_weights(self, count: int) -> NormalPrior:
        return NormalPrior(*self._moments([0.0] * count, 3.0))

    def bowl_weights(self, fidelities: int) -> NormalPrior:
        """Any level, little trend in s beyond the frontier's, and edges that are likely worse."""
        means, sds = [0.0, *[0.0] * fidelities, 0.3], [3.0, *[1.0] * fidelities, 0.2]
        return NormalPrior(self.like.new_tensor(means), self.like.new_tensor(sds))

    def noise_weights(self, fidelities: int) -> NormalPrior:
        """A full run is nearly exact, and the smallest is a few times noisier."""
        return NormalPrior(*self._moments([-5.5] + [1.5] * fidelities, 1.5))

    def _moments(self, means: Sequence[float], sd: float) -> tuple[Tensor, Tensor]:
        return self.like.new_tensor(means), self.like.new_full((len(means),), sd)
