"""Random numbers that leave the global generators alone, and are made on the right device."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import lru_cache

import torch
from botorch.utils.sampling import draw_sobol_normal_samples
from torch import Tensor

from fabolas_botorch._checks import check_count
from fabolas_botorch._groups import take

# The shortest and longest step to a neighbour, in sides of the unit cube. They were chosen by hand
# to reach from fine tuning to another region.
STEP_RANGE = 0.01, 0.4


class Random:
    """A private stream of doubles. Without a seed, it takes one from torch's global generator.

    Attributes:
        runs: The batch shape for which a domain draws its configurations.
    """

    def __init__(self, seed: int | None, device: torch.device, runs: Sequence[int] = ()) -> None:
        self.runs = torch.Size(runs)
        if seed is not None:
            check_count("seed", seed, least=-(2**63), most=2**64 - 1)  # the range that torch takes
        self.seed = int(torch.randint(2**31, (), device="cpu") if seed is None else seed)
        self.device, self.generator = device, torch.Generator(device).manual_seed(self.seed)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.device, dtype=torch.float64)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device, dtype=torch.float64)

    def integers(self, end: int, *shape: int) -> Tensor:
        return torch.randint(end, shape, generator=self.generator, device=self.device)

    def choose(self, log_weights: Tensor, count: int) -> Tensor:
        """Draw distinct indices in proportion to their weights, by the Gumbel top-k method."""
        keys = log_weights - self.uniform(*log_weights.shape).log().neg().log()
        return keys.topk(min(count, keys.shape[-1])).indices

    def neighbours(self, centres: Tensor, count: int) -> Tensor:
        """Draw points of the unit cube near the `centres`, at distances even on a log scale.

        Each step changes only some coordinates, because in many dimensions a step that changes all
        of them is nearly always for the worse.
        """
        (*runs, known, d), (shortest, longest) = centres.shape, STEP_RANGE
        radius = shortest * (longest / shortest) ** self.uniform(*runs, count, 1)
        rank = self.uniform(*runs, count, d)
        changes = rank < d ** -self.uniform(*runs, count, 1)
        changes |= rank == rank.amin(-1, keepdim=True)
        chosen = take(centres, self.integers(known, *runs, count))
        return (chosen + radius * self.normal(*runs, count, d) * changes).clamp(0, 1)

    @contextlib.contextmanager
    def as_global(self) -> Iterator[None]:
        """Seed torch's global generators for code that draws from them, and restore them after."""
        gpus = [self.device] if self.device.type == "cuda" else []
        with torch.random.fork_rng(gpus):
            # `torch.manual_seed` would also reseed the GPUs whose state was not saved.
            on_gpu = [torch.cuda.default_generators[gpu.index] for gpu in gpus]
            for generator in (torch.default_generator, *on_gpu):
                generator.manual_seed(self.seed)
            yield


@lru_cache(maxsize=16)
def sobol_normal(count: int, dims: int, seed: int, device: torch.device) -> Tensor:
    """Return `count x dims` quasi-random draws of N(0, I). They are cached: do not change them."""
    with torch.device("cpu"):  # Torch's Sobol engine only works there.
        return draw_sobol_normal_samples(dims, count, device, torch.float64, seed)
