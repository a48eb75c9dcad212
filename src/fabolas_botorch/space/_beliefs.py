"""What a user believes about where the best value of a parameter lies."""

import math
from typing import Any, NamedTuple

import numpy as np
from ConfigSpace import hyperparameters as kinds

from fabolas_botorch.space._parameter import Distribution, Parameter

BINS = 512  # of equal width in the unit interval, on each of which a belief is constant
DEFAULT_SD = 0.25  # of the Normal around a default, in the unit interval, as in PriorBand
SHAPED = (
    kinds.NormalFloatHyperparameter,
    kinds.NormalIntegerHyperparameter,
    kinds.BetaFloatHyperparameter,
    kinds.BetaIntegerHyperparameter,
)


class Belief(NamedTuple):
    """The number that is thought likeliest, and the log density in each bin, with its peak at 0."""

    likeliest: float
    log_density: np.ndarray


def belief_of(source: Any, p: Parameter) -> Belief | None:
    """Read a distribution, weights or a default. Return None if they favour no value."""
    if p.lower == p.upper:
        return None
    scaled = np.interp((np.arange(BINS) + 0.5) / BINS, (0, 1), p.span)
    numbers = np.exp(scaled) if p.log else scaled
    numbers = (numbers.round().astype(np.int64) if p.whole else numbers).clip(p.lower, p.upper)
    if stated := (source.meta or {}).get(Distribution):
        density = stated.density([p.shown(number) for number in numbers], p.log)
        likeliest = numbers[density.argmax()]
    else:
        likeliest = source.to_vector(source.default_value) if p.choices else source.default_value
        density = _density(source, p, numbers, likeliest)
    if density is None or density.min() >= 0.99 * density.max() > 0:
        return None
    # A belief may be so narrow that every bin's centre misses it.
    density[np.abs(numbers - likeliest).argmin()] = density.max() or 1.0
    return Belief(float(likeliest), np.log((density / density.max()).clip(1e-100)))


def _density(source: Any, p: Parameter, numbers: np.ndarray, default: float) -> Any:
    if isinstance(source, SHAPED):
        return source.pdf_values(numbers)
    if len(set(getattr(source, "weights", None) or ())) > 1:
        return source.probabilities[numbers]
    # ConfigSpace gives every parameter a default: its first choice, or its middle.
    plain = None if p.choices else type(source)(p.name, source.lower, source.upper, log=p.log)
    if math.isclose(default, 0 if plain is None else plain.default_value):
        return None
    if not p.ordered:
        return np.where(numbers == default, 3.0, 1.0)
    distance = np.log(numbers / default) if p.log else numbers - default
    return np.exp(-0.5 * (distance / (DEFAULT_SD * (p.span[1] - p.span[0]))) ** 2)
