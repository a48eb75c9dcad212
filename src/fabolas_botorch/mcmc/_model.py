"""The posterior over θ, as a Pyro model and as a potential for batched chains."""

from collections.abc import Callable

import pyro
from pyro.distributions import Normal
from torch import Tensor

from fabolas_botorch.models._evidence import Evidence

Potential = Callable[[Tensor], tuple[Tensor, Tensor]]  # θ → −log density, and its gradient


def pyro_model(evidence: Evidence) -> None:
    mean, sd = evidence.architecture.prior_moments(evidence.y)
    theta = pyro.sample("theta", Normal(mean, sd).to_event(1))
    pyro.factor("y", evidence.factorise(theta).log_likelihood)


def potential(evidence: Evidence) -> Potential:
    """The potential of `pyro_model` up to a constant, for each row of θ, with no trace or graph."""
    mean, sd = evidence.architecture.prior_moments(evidence.y)

    def energy_and_gradient(theta: Tensor) -> tuple[Tensor, Tensor]:
        log_likelihood, gradient = evidence.log_likelihood_and_gradient(theta)
        z = (theta - mean) / sd
        return 0.5 * z.square().sum(-1) - log_likelihood, z / sd - gradient

    return energy_and_gradient
