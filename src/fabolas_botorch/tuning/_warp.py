"""The scale on which losses are modelled."""

import torch
from torch import Tensor

CEILING = 30  # typical gaps; a loss beyond this has exploded, and is squeezed by a second log
SQUEEZE = 0.25


class Warp:
    """log(1 + (loss − lowest) / δ), which spends the model's resolution on the good configurations.

    For losses that behave like error rates, δ is the lowest loss. This is then the plain log, on
    which a power law in s is a line. For losses that are negative, or far from zero for their
    spread, δ comes from the typical gap to the lowest, and the scale is linear below the lowest.
    """

    def __init__(self, losses: Tensor) -> None:
        self.lowest = lowest = losses.min()
        gaps = losses - lowest
        # With no gap to go by, the loss's own size is the only hint of a scale.
        typical = gaps.where(gaps > 0, torch.nan).nanmedian()
        typical = typical.where(~typical.isnan(), lowest.abs().where(lowest != 0, 1.0))
        self.plain = (lowest >= 0) & (lowest <= 30 * typical)
        self.delta = lowest.maximum(0.01 * typical).where(self.plain, 0.3 * typical)
        self.ceiling = (CEILING * typical / self.delta).log1p()

    def __call__(self, loss: Tensor) -> Tensor:
        warped = ((loss - self.lowest) / self.delta).log1p().clamp_max(700)
        beyond = (warped - self.ceiling).clamp_min(0)
        return warped.minimum(self.ceiling) + SQUEEZE * (beyond / SQUEEZE).log1p()

    def inverse(self, warped: Tensor) -> Tensor:
        beyond = (warped - self.ceiling).clamp_min(0)
        warped = warped.minimum(self.ceiling) + SQUEEZE * (beyond / SQUEEZE).expm1()
        return self.lowest + self.delta * warped.expm1().where(self.plain | (warped > 0), warped)
