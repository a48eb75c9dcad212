"""Running the user's objective once. This part runs in the worker."""

import math
import pickle
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from fabolas_botorch._checks import as_number, check_seconds
from fabolas_botorch.tuning.records._history import Trial
from fabolas_botorch.tuning.space._space import Config

Objective = Callable[[Config, float], float | tuple[float, float]]


@dataclass
class Outcome:
    loss: float
    cost: float
    error: BaseException | None = None

    @classmethod
    def of(cls, objective: Objective, trial: Trial) -> Self:
        """It takes the whole trial because Dask merges calls whose arguments are equal."""
        start = time.perf_counter()
        try:
            returned = objective(trial.config, trial.fraction)
            paired = isinstance(returned, tuple | list) and len(returned) == 2
            loss, cost = returned if paired else (returned, time.perf_counter() - start)  # type: ignore[misc]
            cost = as_number("The objective's cost", cost)
            check_seconds("The objective's cost", cost)
            return cls(as_number("The objective's loss", loss), cost)
        except Exception as error:
            return cls(math.nan, time.perf_counter() - start, error)

    @property
    def reason(self) -> str | None:
        return None if self.error is None else f"{type(self.error).__name__}: {self.error}"

    def __reduce__(self) -> tuple[Any, ...]:
        """An error loses its traceback between processes, and may not survive the trip at all."""
        error = self.error
        if error is not None:
            where = "".join(traceback.format_exception(error))
            try:
                error = pickle.loads(pickle.dumps(error))
            except Exception:  # which would otherwise break a whole process pool
                error = RuntimeError(self.reason)
            error.add_note(f"In the worker:\n{where}")
        return type(self), (self.loss, self.cost, error)
