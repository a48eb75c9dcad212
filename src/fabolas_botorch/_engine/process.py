"""A Gaussian process before it has seen data, and the data."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch import Tensor

from fabolas_botorch._engine.formulas import linear, log_linear_noise
from fabolas_botorch._engine.terms import Reader, Term


class Observations(NamedTuple):
    """After the model's transforms, in double precision."""

    X: Tensor
    y: Tensor
    fixed_noise: Tensor  # a variance for each, on top of the noise that the process learns

    def first(self, rows: int | None) -> "Observations":
        return Observations(*(part[:rows] for part in self))


class Linear(NamedTuple):
    read: Reader  # gives the features
    weights: Tensor


class Features(NamedTuple):
    """What each part of a process reads of some points."""

    kernel: Any
    mean: Tensor
    noise: Tensor | None


class Process(NamedTuple):
    """H processes. Each has a linear mean and, unless all noise is fixed, a log-linear noise."""

    kernel: Term
    mean: Linear
    log_noise: Linear | None = None

    def read(self, X: Tensor) -> Features:
        noise = None if self.log_noise is None else self.log_noise.read(X)
        return Features(self.kernel.read(X), self.mean.read(X), noise)

    def mean_at(self, features: Features) -> Tensor:
        return linear(features.mean, self.mean.weights)

    def noise_at(self, features: Features) -> Tensor | None:
        if self.log_noise is None or features.noise is None:
            return None
        return log_linear_noise(features.noise, self.log_noise.weights)


class Recipe(NamedTuple):
    """How to make a process, or a part of one, from any values of its parameters.

    Each of the `arguments` is another recipe, or else stands for one block of θ.
    """

    make: Callable[..., Any]
    arguments: tuple[Any, ...]

    def parameters(self) -> Iterator[Any]:
        """The arguments that stand for blocks of θ, in the order of θ."""
        for argument in self.arguments:
            yield from argument.parameters() if isinstance(argument, Recipe) else [argument]

    def build(self, blocks: Iterator[Tensor]) -> Any:
        return self.make(
            *[a.build(blocks) if isinstance(a, Recipe) else next(blocks) for a in self.arguments]
        )
