"""A parameter such as `n_estimators` as the second resource."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

from sklearn.pipeline import Pipeline

from fabolas_botorch.tuning._arguments import as_max_epochs


@dataclass(frozen=True)
class Epochs:
    """The name of that parameter, and its largest value."""

    name: str
    most: int

    @classmethod
    def of(cls, search: Any) -> Self | None:
        if (search.epochs is None) != (search.max_epochs is None):
            raise ValueError("epochs and max_epochs go together: give both, or neither.")
        if (most := as_max_epochs(search.max_epochs)) is None:
            return None
        if not isinstance(search.epochs, str) or search.epochs not in search.estimator.get_params():
            raise ValueError(f"epochs must name a parameter of estimator, not {search.epochs!r}.")
        return cls(search.epochs, most)

    def can_warm_start(self, estimator: Any) -> bool:
        """Return whether the estimator can go on from an earlier fit with fewer epochs."""
        params: dict[str, Any] = getattr(self._owner(estimator), "get_params", dict)()
        counts = self.name.rpartition("__")[2] in ("n_estimators", "max_iter")
        return counts and "warm_start" in params and params.get("solver") != "liblinear"

    def prepare(self, estimator: Any, done: int, epochs: int) -> None:
        """Set an estimator that has been fitted for `done` epochs to go on to `epochs`."""
        if self.can_warm_start(estimator):
            owner = self._owner(estimator).set_params(warm_start=True)
            # Under a warm start, ensembles count all their members, and others the new passes.
            ensemble = any(c.__module__.startswith("sklearn.ensemble") for c in type(owner).__mro__)
            epochs -= 0 if ensemble or self.name.endswith("n_estimators") else done
        estimator.set_params(**{self.name: epochs})

    def _owner(self, estimator: Any) -> Any:
        """Return the estimator that has the parameter, or None if a wrapper would clone it."""
        for step in self.name.split("__")[:-1]:
            if not isinstance(estimator, Pipeline) or estimator.steps[-1][0] != step:
                return None
            # The earlier steps are fitted again, and must then give the same features.
            earlier = Pipeline(estimator.steps[:-1]).get_params() if len(estimator) > 1 else {}
            seeds = (seed for name, seed in earlier.items() if name.endswith("random_state"))
            if not all(isinstance(seed, Integral) for seed in seeds):
                return None
            estimator = estimator.steps[-1][1]
        return estimator
