"""Random numbers that leave the global generators alone, and are made on the right device."""

import contextlib
from collections.abc import Iterator
from functools import lru_cache

import torch
from botorch.utils.sampling import draw_sobol_normal_samples
from torch import Tensor

from fabolas_botorch._checks import check_count


class Random:
    """A private stream of doubles. Without a seed, it takes one from torch's global generator."""

    def __init__(self, seed: int | None, device: torch.device) -> None:
        if seed is not None:
            check_count("seed", seed, least=-(2**63), most=2**64 - 1)  # what torch takes
        self.seed = int(torch.randint(2**31, (), device="cpu") if seed is None else seed)
        self.device = device
        self.generator = torch.Generator(device).manual_seed(self.seed)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.device, dtype=torch.float64)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device, dtype=torch.float64)

    def integers(self, end: int, *shape: int) -> Tensor:
        return torch.randint(end, shape, generator=self.generator, device=self.device)

    def next_seed(self) -> int:
        return int(self.integers(2**62))

    def choose(self, log_weights: Tensor, count: int) -> Tensor:
        """Distinct indices in proportion to their weights. Gumbel's trick never underflows."""
        keys = log_weights - self.uniform(len(log_weights)).log().neg().log()
        return keys.topk(min(count, len(keys))).indices

    @contextlib.contextmanager
    def as_global(self) -> Iterator[None]:
        """For code that draws from torch's global generators: seed them, and restore them after."""
        gpus = [self.device] if self.device.type == "cuda" else []
        with torch.random.fork_rng(gpus):
            # `torch.manual_seed` would also reseed the GPUs that were not forked.
            on_gpu = [torch.cuda.default_generators[gpu.index] for gpu in gpus]
            for generator in (torch.default_generator, *on_gpu):
                generator.manual_seed(self.seed)
            yield


@lru_cache(maxsize=16)
def sobol_normal(count: int, dims: int, seed: int, device: torch.device) -> Tensor:
    """`count x dims` quasi-random draws of N(0, I). Cached, so do not write to them."""
    with torch.device("cpu"):  # where torch's Sobol engine lives
        return draw_sobol_normal_samples(dims, count, device, torch.float64, seed)
