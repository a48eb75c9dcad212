"""The user's function `allowed`, which says which configurations may run."""

from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np


class Rule:
    """Calls the function, and can be pickled even if that is a lambda, so that a result can."""

    def __init__(self, function: Callable[[dict[str, Any]], Any]) -> None:
        self.function = function

    def __call__(self, config: dict[str, Any]) -> bool:
        verdict = self.function(config)
        if not isinstance(verdict, bool | np.bool_):
            raise TypeError(f"allowed must return True or False, not {verdict!r} for {config}.")
        return bool(verdict)

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(self.function)

    def __setstate__(self, state: bytes) -> None:
        self.function = cloudpickle.loads(state)
