"""Tuning the step size and the mass of Hamiltonian chains, on a schedule that runs across fits."""

import copy
from collections.abc import Callable
from typing import Any, Self

import torch
from pyro.ops.dual_averaging import DualAveraging
from pyro.ops.welford import WelfordCovariance
from torch import Tensor

TARGET_ACCEPTANCE = 0.85  # a probability, a little above Stan's default of 0.8
MASS_UPDATES = 4, 10, 20, 35  # after these transitions, and after every 25th from the 50th on


class Adaptation:
    """A run's chains share one step size and one diagonal mass, so that each learns from all.

    The step size is found by dual averaging (Hoffman and Gelman, 2014). The mass comes from
    Welford's running variances of θ and of its gradient: for a Gaussian either gives it, and their
    ratio gives it after far fewer transitions.

    Attributes:
        scale: The square root of the inverse mass.
        trial_step: The step size during warm-up.
        settled_step: The step size after warm-up.
    """

    _averaging: DualAveraging
    _moments: WelfordCovariance

    def __init__(self, scale: Tensor) -> None:
        self.scale, self.transitions = scale, 0
        self.settled_step = scale.new_full(scale.shape[:-1], 0.1)
        self._start_window()

    def update(self, acceptance: Tensor, theta: Tensor, gradient: Tensor) -> None:
        """Learn from one transition of all chains."""
        self._averaging.step(TARGET_ACCEPTANCE - acceptance.mean(0))
        self.trial_step, self.settled_step = (x.exp() for x in self._averaging.get_state())
        self._moments.update(torch.stack([theta, gradient]))
        self.transitions += 1
        if self.transitions in MASS_UPDATES or (
            self.transitions >= 50 and not self.transitions % 25
        ):
            of_theta, of_gradient = self._moments.get_covariance(regularize=False).nanmean(1)
            scale = (of_theta / of_gradient) ** 0.25
            self.scale = scale.where(scale.isfinite() & (scale > 0), self.scale)  # NaN: none moved.
            self._start_window()

    def fork(self) -> Self:
        """Return a copy that adapts on its own. It is much quicker than `deepcopy`."""
        fork = copy.copy(self)
        fork._averaging, fork._moments = _cloned(self._averaging), _cloned(self._moments)
        return fork

    def for_chains(self, index: Tensor) -> Self:
        """Return a copy for some of the chains."""
        part = self.fork()
        part._moments = _cloned(self._moments, lambda state: state[:, index])
        return part

    def for_runs(self, index: Tensor) -> Self:
        """Return a copy for some runs of a batch."""
        part = copy.copy(self)
        part.scale, part.settled_step = self.scale[index], self.settled_step[index]
        part.trial_step = self.trial_step[index]
        part._averaging = _cloned(self._averaging, lambda state: state[index])
        part._moments = _cloned(self._moments, lambda state: state[:, :, index])
        return part

    def _start_window(self) -> None:
        self.trial_step = self.settled_step
        # γ is three times the paper's, because a warm fit has few transitions in which to settle.
        self._averaging = DualAveraging(self.settled_step.log(), gamma=0.15)
        self._moments = WelfordCovariance(diagonal=True)


def _cloned(state: Any, change: Callable[[Tensor], Tensor] = Tensor.clone) -> Any:
    clone = copy.copy(state)
    vars(clone).update((k, change(v)) for k, v in vars(state).items() if isinstance(v, Tensor))
    return clone
