"""Random numbers that leave the global generators alone, and are made on the right device."""

from functools import lru_cache

import torch
from botorch.utils.sampling import draw_sobol_normal_samples
from torch import Tensor


class Random:
    """A private stream of doubles. Without a seed, it takes one from torch's global generator."""

    def __init__(self, seed: int | None, device: torch.device) -> None:
        self.seed = int(torch.randint(2**31, (), device="cpu")) if seed is None else seed
        self.device = device
        self.generator = torch.Generator(device).manual_seed(self.seed)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.device, dtype=torch.float64)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device, dtype=torch.float64)

    def integers(self, end: int, *shape: int) -> Tensor:
        return torch.randint(end, shape, generator=self.generator, device=self.device)

    def choose(self, log_weights: Tensor, count: int) -> Tensor:
        """Distinct indices in proportion to their weights. Gumbel's trick never underflows."""
        keys = log_weights - self.uniform(len(log_weights)).log().neg().log()
        return keys.topk(min(count, len(keys))).indices


@lru_cache(maxsize=16)
def sobol_normal(count: int, dims: int, seed: int, device: torch.device) -> Tensor:
    """`count x dims` quasi-random draws of N(0, I). Cached, so do not write to them."""
    with torch.device("cpu"):  # where torch's Sobol engine lives
        return draw_sobol_normal_samples(dims, count, device, torch.float64, seed)
