"""Registering parameters and priors on the GPyTorch modules of this package."""

import inspect
from functools import partial
from typing import NamedTuple

import torch
from gpytorch import Module
from gpytorch.priors import Prior
from torch import Tensor


def add_parameter(module: Module, name: str, shape: tuple[int, ...], prior: Prior | None) -> None:
    """Register an unconstrained parameter that starts at zero, and its prior."""
    module.register_parameter(name, torch.nn.Parameter(torch.zeros(shape)))
    if shape[-1] > 0:
        add_prior(module, name, prior)


def add_prior(module: Module, name: str, prior: Prior | None) -> None:
    """Register a prior on an attribute, with closures that can be pickled, unlike GPyTorch's."""
    if prior is not None:
        module.register_prior(f"{name}_prior", prior, Getter(name), partial(_assign, name))


class Getter(NamedTuple):
    """The closure of a prior: it returns the attribute of a module that the prior is on."""

    name: str

    def __call__(self, module: Module) -> Tensor:
        return getattr(module, self.name)


# GPyTorch inspects each closure, which is slow unless the answer is given.
Getter.__signature__ = inspect.signature(lambda module: None)  # type: ignore[attr-defined]


def _assign(name: str, module: Module, value: Tensor) -> None:
    module.initialize(**{name: value})


def fractions(x: Tensor) -> Tensor:
    """Return the one column of a kernel's input."""
    if x.shape[-1] != 1:
        raise ValueError(
            f"This kernel reads one column of fractions, but got {x.shape[-1]}: set active_dims."
        )
    return x.squeeze(-1)
