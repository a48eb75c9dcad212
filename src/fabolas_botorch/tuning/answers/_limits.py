"""Whether a configuration meets the limits on the full data, after a given number of epochs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fabolas_botorch.search import Limit, excess_of, standing_at
from fabolas_botorch.tuning._measurements import at_epochs, outcome_curve, within_limits
from fabolas_botorch.tuning._run import Run
from fabolas_botorch.tuning.answers._bands import Bands


@dataclass(frozen=True)
class LimitedOutcome:
    """A limited outcome of the answer, on the full data and at the recommended epoch.

    Attributes:
        limit: The lowest and the highest value that the limit allows. An open end is infinite.
        value: What was measured, or else the median forecast, or NaN if nothing is known.
        measured: Whether `value` was measured.
        interval: A 90% interval for a forecast. Both ends of a measured value are that value.
        chance: The probability that the limit is met, which is 0 or 1 once that is measured.

    Example:
        >>> from fabolas_botorch import Tuner
        >>> tuner = Tuner({"rate": (0.0, 1.0)}, min_fraction=1, limits={"ms": 8})
        >>> tuner.tell(tuner.ask(), loss=0.25, attrs={"ms": 5})
        >>> tuner.result.answer.limits["ms"]
        LimitedOutcome(limit=(-inf, 8.0), value=5.0, measured=True, interval=(5.0, 5.0), chance=1.0)
    """

    limit: tuple[float, float]
    value: float
    measured: bool
    interval: tuple[float, float]
    chance: float


@torch.inference_mode()
def limited_outcome(
    bands: Bands, config: Tensor, limit: Limit, epochs: int | None
) -> LimitedOutcome:
    """Return how a `1 x p` configuration stands with one limit."""
    run, (name, *ends) = bands.run, limit
    value = float(at_epochs(outcome_curve(run.results_of(config), name), [epochs])[0])
    is_measured, interval = not math.isnan(value), (value, value)
    if not is_measured and run.models is not None and run.predictor().knows(limit):
        value, lower, upper = bands.of_trial(config, 1.0, epochs, name)
        interval = lower, upper
    (chance,), _ = _standing_with(run, config, limit, [epochs])
    return LimitedOutcome((ends[0], ends[1]), value, is_measured, interval, float(chance))


def limit_standing(
    run: Run, config: Tensor, epochs: Sequence[int | None]
) -> tuple[list[float], list[float]]:
    """Return the chance to meet all limits after each of these epochs, and the excess over them."""
    each = np.array([_standing_with(run, config, limit, epochs) for limit in run.setup.limits])
    return each[:, 0].prod(0).tolist(), each[:, 1].sum(0).tolist()


def _standing_with(
    run: Run, config: Tensor, limit: Limit, epochs: Sequence[int | None]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the same for one limit. A forecast serves only where nothing was measured."""
    sizes, predict = run.sizes_of(config, 1.0, epochs), run.predictor() if run.models else None
    setup, configs = run.setup.with_limits([limit]), config.expand(len(sizes), -1)
    forecast = standing_at(setup, run.table, predict, configs, sizes)
    chance, excess = forecast.chance.cpu().numpy(), forecast.excess.cpu().numpy()
    results = run.results_of(config)
    values = at_epochs(outcome_curve(results, limit.name), epochs)
    is_within = at_epochs(within_limits(results, [limit]), epochs) == 1
    is_known = is_within | ~np.isnan(values)
    past = excess_of(limit, torch.from_numpy(values)).nan_to_num(0.0, 1e300).clamp_min(0).numpy()
    return np.where(is_known, is_within, chance), np.where(is_known, past, excess)
