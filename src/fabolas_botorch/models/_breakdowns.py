"""Configurations that do well on few rows, and diverge on many.

A smooth process can explain one such trial only by condemning every good configuration at that
size. So each gets a bump of its own to explain it, which reaches as far as its neighbours.
"""

from typing import Any

import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from fabolas_botorch._fidelities import Columns
from fabolas_botorch.kernels._bases import SMALLEST_FRACTION

HEIGHT = 3.0  # the prior standard deviation of a bump, in those of the targets
WIDTH = 0.04  # of the unit cube's diagonal, for each breakdown: the more, the wider their region


class BreakdownKernel(Kernel):
    """k(a, b) = g(a)ᵀg(b), with a bump in g for each of the trials X that is `broken`.

    A bump is Gaussian in x, and rises over the last doubling of the size.
    """

    centres: Tensor
    sizes: Tensor
    widths: Tensor

    def __init__(self, X: Tensor, broken: Tensor, columns: Columns) -> None:
        super().__init__()
        self.columns = columns
        x, size = columns.config_of(X).detach(), self._size(X).detach()
        healthy = ~broken & (size >= size[broken, None])
        room = torch.cdist(x[broken], x).where(healthy, torch.inf).amin(1)
        width = WIDTH * x.shape[-1] ** 0.5
        widths = (room / 2).clamp(width / 2, width * int(broken.sum()))
        for name, value in {"centres": x[broken], "sizes": size[broken], "widths": widths}.items():
            self.register_buffer(name, value, persistent=False)  # they follow from the data

    def features(self, X: Tensor) -> Tensor:
        squares = (self.columns.config_of(X).unsqueeze(-2) - self.centres).square().sum(-1)
        onset = (1 + (self._size(X).unsqueeze(-1) / self.sizes).log2()).clamp(0, 1)
        return HEIGHT * onset * (-squares / (2 * self.widths.square())).exp()

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        a, b = self.features(x1), self.features(x2)
        return (a * b).sum(-1) if diag else a @ b.mT

    def _size(self, X: Tensor) -> Tensor:
        return self.columns.size_of(X).clamp_min(SMALLEST_FRACTION)


def rise(
    X: Tensor, columns: Columns, values: Tensor, among: Tensor | bool = True
) -> tuple[Tensor, Tensor]:
    """For each trial: how far it is above the nearest smaller one, and how far away that is."""
    x, size, each = columns.config_of(X), columns.size_of(X), columns.fidelities_of(X)
    smaller = (size < size[:, None]) & (each <= each[:, None]).all(-1)
    distances = torch.cdist(x, x, p=1).where(smaller & among, torch.inf)
    nearest = distances.amin(1, keepdim=True)
    before = values.where((distances == nearest) & nearest.isfinite(), torch.inf).amin(1)
    return values - before, nearest[:, 0]
