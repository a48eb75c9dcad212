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
        """Return whether going on from a fit with fewer epochs gives the model of one long fit.

        That is so only for scikit-learn's ensembles, and only if they do not stop early. Linear
        models and networks restart their schedule, shuffling or optimiser at each fit.
        """
        owner, name = self._owner(estimator), self.name.rpartition("__")[2]
        params: dict[str, Any] = getattr(owner, "get_params", dict)()
        is_ensemble = any(c.__module__.startswith("sklearn.ensemble") for c in type(owner).__mro__)
        # Bagging refuses a warm start with `oob_score`, and forests warn of one with class weights.
        obstacles = "n_iter_no_change", "oob_score", "class_weight"
        if "early_stopping" in params:  # It then decides alone, and "auto" may turn it on.
            obstacles = "early_stopping", "oob_score", "class_weight"
        counts = name in ("n_estimators", "max_iter") and "warm_start" in params
        return is_ensemble and counts and not any(map(params.get, obstacles))

    def prepare(self, estimator: Any, epochs: int) -> Any:
        """Set the estimator to train up to `epochs`, going on from its last fit if it can."""
        if self.can_warm_start(estimator):
            self._owner(estimator).set_params(warm_start=True)
        return estimator.set_params(**{self.name: epochs})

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
