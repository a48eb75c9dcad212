"""Checks of the arguments that only the tuner takes."""

import inspect
import math
import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import torch

from fabolas_botorch._checks import check_count, check_seconds
from fabolas_botorch.records import MAX_TRIALS
from fabolas_botorch.search import Strategy

MAX_EPOCHS = 10_000  # a documented limit


def as_strategy(strategy: Any, model: Any, acquisition: Any) -> Strategy:
    names = ["auto", "paper", "paper-short"]
    if not isinstance(strategy, Strategy) and strategy not in names:
        raise ValueError(f"strategy must be one of {names}, not {strategy!r}.")
    _check_builder("model", model, "train_X, train_loss")
    _check_builder("acquisition", acquisition, "model, cost_model, bounds, X_pending")
    chosen = strategy if isinstance(strategy, Strategy) else Strategy(strategy)
    return replace(chosen, model=model, acquisition=acquisition)


def as_seed(seed: Any) -> int:
    check_count("seed", seed := secrets.randbits(63) if seed is None else seed, least=0)
    return int(seed)


def as_max_epochs(max_epochs: Any) -> int | None:
    if max_epochs is None:
        return None
    check_count("max_epochs", max_epochs, most=MAX_EPOCHS)
    return int(max_epochs)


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


def check_limits(budget: Any, max_trials: Any, tolerance: Any, overhead: Any) -> None:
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
