"""Checks of the arguments that only the tuner takes."""

import inspect
import math
import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import torch

from fabolas_botorch._checks import as_number, check_count, check_fraction, check_seconds
from fabolas_botorch._fidelities import Amount, Fidelities, Fidelity
from fabolas_botorch._scale import check_below_target, read_amount, read_scales
from fabolas_botorch._stored_sizes import fidelities_in
from fabolas_botorch.records import MAX_TRIALS
from fabolas_botorch.search import Limit, Strategy

MAX_EPOCHS = 10_000  # a documented limit
MAX_LIMITS = 8  # outcomes that may be limited; a documented limit


def as_strategy(strategy: Any, model: Any, acquisition: Any) -> Strategy:
    names = ["auto", "paper", "paper-short"]
    if not isinstance(strategy, Strategy) and strategy not in names:
        raise ValueError(f"strategy must be one of {names}, not {strategy!r}.")
    _check_builder("model", model, "train_X, train_loss")
    _check_builder("acquisition", acquisition, "model, cost_model, bounds, X_pending")
    chosen = strategy if isinstance(strategy, Strategy) else Strategy(strategy)
    return replace(chosen, model=model, acquisition=acquisition)


def check_strategy(strategy: Strategy, settings: Mapping[str, Any], earlier: Any) -> None:
    """Refuse a model or an acquisition that would ignore the earlier runs or the limits."""
    if earlier and (strategy.model is not None or strategy.name != "auto"):
        raise ValueError('earlier needs the strategy "auto", and no model of your own.')
    is_own = strategy.model is not None or strategy.acquisition is not None
    if (is_own or strategy.name != "auto") and fidelities_in(settings).needs_laws:
        raise ValueError(
            f"{'scales' if settings.get('scales') else 'max_fraction'} with a target that is not "
            'the largest size needs the strategy "auto", and no model or acquisition of your own.'
        )
    if settings.get("limits") and strategy.acquisition is not None:
        raise ValueError("limits cannot be combined with an acquisition of your own.")


def as_seed(seed: Any) -> int:
    check_count("seed", seed := secrets.randbits(63) if seed is None else seed, least=0)
    return int(seed)


def as_max_epochs(max_epochs: Any) -> int | None:
    if max_epochs is None:
        return None
    check_count("max_epochs", max_epochs, most=MAX_EPOCHS)
    return int(max_epochs)


def as_fidelities(least: Any, most: Any, scales: Any, max_epochs: Any) -> Fidelities:
    """Read `min_fraction`, `max_fraction`, `scales` and `max_epochs`, any of which may be None."""
    max_epochs = as_max_epochs(max_epochs)
    if scales is not None:
        if least is not None or most is not None:
            raise ValueError(
                f"{'max' if least is None else 'min'}_fraction cannot be combined with scales, "
                "which take the place of the fraction. Make the rows one more Scale."
            )
        epochs = None if max_epochs is None else Fidelity.epochs(max_epochs)
        return Fidelities(read_scales(scales, epochs is not None), epochs)
    check_fraction("max_fraction", most := 1.0 if most is None else most)
    check_fraction("min_fraction", least := min(1 / 64, most / 8) if least is None else least)
    if least >= most < 1:
        raise ValueError(
            f"min_fraction={least!r} must be below max_fraction={most!r}, since no law can be "
            "learnt from one size."
        )
    return Fidelities.of_rows(float(least), float(most), max_epochs)


def as_amount(
    fidelities: Fidelities, fraction: Any, scales: Mapping[str, Any], most: int
) -> Amount:
    """Read a user's `fraction`, which may be this `most`, or else the values of some scales."""
    if fidelities.scales or scales or isinstance(fraction, Mapping):
        return read_amount(fidelities, fraction, scales)
    check_fraction("fraction", fraction, most)
    return float(fraction)


def as_amount_to_run(fidelities: Fidelities, fraction: Any, scales: Mapping[str, Any]) -> Any:
    """Return the amount of a trial that a user asks for, or None if the search is to choose."""
    if fraction is None and not scales:
        return None
    amount, largest = as_amount(fidelities, fraction, scales, 1), fidelities.nearest_to_target
    if isinstance(amount, Mapping) and isinstance(largest, Mapping):
        targets = {scale.name: scale.target for scale in fidelities.scales}
        check_below_target(
            fidelities, amount := {**(targets if fraction == 1 else largest), **amount}
        )
    return amount


def as_limits(limits: Any) -> dict[str, list[float | None]]:
    """Return the lower and the upper end of each limit, with None for an open one."""
    if not isinstance(limits, Mapping) or not all(isinstance(name, str) for name in limits):
        raise TypeError(f'limits must be a dict by name, such as {{"ms": 8}}, not {limits!r}.')
    if len(limits) > MAX_LIMITS:
        raise ValueError(f"limits has {len(limits):,} names, but may have {MAX_LIMITS}.")
    ends = {}
    for name, limit in limits.items():
        argument = f"limits[{name!r}]"
        if name in ("loss", "score"):
            raise ValueError(f"{argument} is what the run optimises, and so cannot be limited.")
        pair = limit if isinstance(limit, tuple | list) else (None, limit)
        if len(pair) != 2:
            raise ValueError(f"{argument} must be an upper limit or (low, high), not {limit!r}.")
        _, low, high = Limit.of(name, [None if e is None else as_number(argument, e) for e in pair])
        if not low < high or not (math.isfinite(low) or math.isfinite(high)):
            raise ValueError(f"{argument} needs a finite end, and low below high, not {limit!r}.")
        if name == "cost" and high <= 0:
            raise ValueError(f"{argument} must be a positive number of seconds, not {limit!r}.")
        ends[name] = [end if math.isfinite(end) else None for end in (low, high)]
    return ends


def as_list(name: str, given: Any, of: str) -> list[Any]:
    if given is not None and (isinstance(given, str | Mapping) or not isinstance(given, Iterable)):
        raise TypeError(f"{name} must be a list of {of}, not {type(given)}.")
    return [] if given is None else list(given)


def as_callbacks(callbacks: Any) -> list[Callable[..., Any]]:
    callbacks = as_list("callbacks", callbacks, "functions")
    for callback in callbacks:
        check_function("Each of callbacks", callback, "tuner", "trial")
    return callbacks


def check_function(name: str, function: Any, *arguments: str) -> None:
    message = f"{name} must be a function of ({', '.join(arguments)}), not {function!r}."
    if not callable(function):
        raise TypeError(message)
    try:
        inspect.signature(function, follow_wrapped=False).bind(*arguments)
    except ValueError:  # It has no signature to check.
        pass
    except TypeError as error:
        raise TypeError(f"{message} It is called with those: {error}.") from None


def _check_builder(name: str, make: Any, arguments: str) -> None:
    if make is not None and (not callable(make) or isinstance(make, torch.nn.Module)):
        raise TypeError(
            f"{name} must be a function of ({arguments}) that builds a new one at each step, "
            f"not {type(make)}."
        )


def check_direction(direction: Any) -> None:
    if direction not in ("minimize", "maximize"):
        raise ValueError(f"direction must be one of ['minimize', 'maximize'], not {direction!r}.")


def check_epochs(epochs: Any, max_epochs: int | None) -> None:
    if epochs is None:
        return
    if max_epochs is None:
        raise ValueError("epochs needs a run with max_epochs.")
    check_count("epochs", epochs, most=max_epochs)


def check_ends(budget: Any, max_trials: Any, tolerance: Any, overhead: Any) -> None:
    if budget is not None:
        check_seconds("budget", budget, positive=True)
    if overhead is not None:
        check_seconds("overhead", overhead)
    if max_trials is not None:
        check_count("max_trials", max_trials, most=MAX_TRIALS)
    if tolerance is not None and not (
        isinstance(tolerance, Real) and 0 < float(tolerance) < math.inf
    ):
        raise ValueError(f"tolerance must be a positive difference in loss, not {tolerance!r}.")
