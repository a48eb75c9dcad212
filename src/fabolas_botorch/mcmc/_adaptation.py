"""Tuning the step size and the mass of Hamiltonian chains, on a schedule that runs across fits."""

import copy
import itertools
from typing import Any, Self

import torch
from pyro.ops.dual_averaging import DualAveraging
from pyro.ops.welford import WelfordCovariance
from torch import Tensor

TARGET_ACCEPTANCE = 0.85
FIRST_STEP_SIZE = 0.1
WINDOWS = 4, 6, 10, 15, 15  # transitions between updates of the mass; then always `LATER_WINDOW`
LATER_WINDOW = 25
SHRINKAGE = 0.15  # γ, three times the paper's: a warm fit has few transitions in which to settle


class Adaptation:
    """All chains share one step size and one diagonal mass, so that each learns from all.

    The step size is found by dual averaging (Hoffman and Gelman, 2014). The mass comes from
    Welford's running variances of θ and of its gradient: for a Gaussian either gives it, and their
    ratio gives it after far fewer transitions.

    Attributes:
        scale: The root of the inverse mass.
        trial_step, settled_step: The step size during warm-up, and after it.
    """

    _averaging: DualAveraging
    _moments: WelfordCovariance

    def __init__(self, scale: Tensor) -> None:
        self.scale, self.transitions = scale, 0
        self.settled_step = scale.new_full((), FIRST_STEP_SIZE)
        self._start_window()

    def update(self, acceptance: Tensor, theta: Tensor, gradient: Tensor) -> None:
        self._averaging.step(TARGET_ACCEPTANCE - acceptance.mean())
        self.trial_step, self.settled_step = (x.exp() for x in self._averaging.get_state())
        self._moments.update(torch.stack([theta, gradient]))
        self.transitions += 1
        if self._window_is_over():
            of_theta, of_gradient = self._moments.get_covariance(regularize=False).nanmean(1)
            scale = (of_theta / of_gradient) ** 0.25
            self.scale = scale.where(scale.isfinite() & (scale > 0), self.scale)  # if any moved
            self._start_window()

    def fork(self) -> Self:
        """A copy that adapts on its own. `deepcopy` would take a twentieth of a tuner's step."""
        fork = copy.copy(self)
        fork._averaging, fork._moments = _cloned(self._averaging), _cloned(self._moments)
        return fork

    def _window_is_over(self) -> bool:
        if self.transitions <= sum(WINDOWS):
            return self.transitions in itertools.accumulate(WINDOWS)
        return (self.transitions - sum(WINDOWS)) % LATER_WINDOW == 0

    def _start_window(self) -> None:
        self.trial_step = self.settled_step
        self._averaging = DualAveraging(self.settled_step.log(), gamma=SHRINKAGE)
        self._moments = WelfordCovariance(diagonal=True)


def _cloned(state: Any) -> Any:
    clone = copy.copy(state)
    vars(clone).update((k, v.clone()) for k, v in vars(state).items() if isinstance(v, Tensor))
    return clone
