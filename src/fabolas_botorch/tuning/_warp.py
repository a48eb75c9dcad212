"""The scale on which losses are modelled."""

import torch
from torch import Tensor

CEILING = 30  # typical gaps; a loss beyond this has exploded, and its size means nothing more


class Warp:
    """log(1 + (loss − lowest) / δ), continued linearly below the lowest loss.

    The log spends the model's resolution on the good configurations. δ is a share of the typical
    gap to the lowest loss, so shifting or scaling all losses changes nothing.
    """

    def __init__(self, losses: Tensor, share: float) -> None:
        self.lowest = losses.min()
        gaps = losses - self.lowest
        # With no gap to go by, the loss's own size is the only hint of a scale.
        fallback = self.lowest.abs().where(self.lowest != 0, 1.0)
        typical = gaps.where(gaps > 0, torch.nan).nanmedian()
        typical = typical.where(~typical.isnan(), fallback)
        self.delta, self.ceiling = share * typical, CEILING / share

    def __call__(self, loss: Tensor) -> Tensor:
        return ((loss - self.lowest) / self.delta).clamp_max(self.ceiling).log1p()

    def inverse(self, warped: Tensor) -> Tensor:
        return self.lowest + self.delta * warped.expm1().where(warped > 0, warped)
