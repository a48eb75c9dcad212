"""What the GPyTorch modules in s have in common."""

from functools import partial
from typing import NamedTuple

import torch
from gpytorch import Module
from gpytorch.priors import Prior
from torch import Tensor


def add_parameter(module: Module, name: str, shape: tuple[int, ...], prior: Prior | None) -> None:
    """Register an unconstrained parameter at zero. Unlike GPyTorch's closures, these pickle."""
    module.register_parameter(name, torch.nn.Parameter(torch.zeros(shape)))
    if prior is not None and shape[-1] > 0:
        module.register_prior(f"{name}_prior", prior, Getter(name), partial(_assign, name))


class Getter(NamedTuple):
    """The closure of a prior that is on a parameter itself."""

    name: str

    def __call__(self, module: Module) -> Tensor:
        return getattr(module, self.name)


def _assign(name: str, module: Module, value: Tensor) -> None:
    module.initialize(**{name: value})


def fractions(x: Tensor) -> Tensor:
    if x.shape[-1] != 1:
        raise ValueError(
            f"This kernel reads one column of fractions, but got {x.shape[-1]}: set active_dims."
        )
    return x.squeeze(-1)
