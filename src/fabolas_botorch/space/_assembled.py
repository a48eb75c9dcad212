"""Parameters and their rules, held without a `ConfigurationSpace`."""

import graphlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ConfigSpace.hyperparameters import Hyperparameter


class AssembledSpace(Mapping[str, Hyperparameter]):
    """Offers what `Space` reads of a `ConfigurationSpace`, under the same names and in its order.

    A `ConfigurationSpace` builds tables for sampling, which we never use. The time for those more
    than doubles with each level of conditions.
    """

    def __init__(
        self,
        parameters: Iterable[Hyperparameter],
        conditions: Iterable[Any],
        forbidden_clauses: Iterable[Any] = (),
    ) -> None:
        by_name = {parameter.name: parameter for parameter in parameters}
        self.conditions, self.forbidden_clauses = list(conditions), list(forbidden_clauses)
        self.parent_conditions_of: dict[str, list[Any]] = {name: [] for name in by_name}
        parents: dict[str, list[str]] = {name: [] for name in by_name}
        for condition in self.conditions:
            self.parent_conditions_of[condition.child.name].append(condition)
            parts = getattr(condition, "dlcs", [condition])  # A conjunction has several.
            parents[condition.child.name] += [part.parent.name for part in parts]
        depths: dict[str, int] = {}
        for name in graphlib.TopologicalSorter(parents).static_order():
            depths[name] = 1 + max((depths[parent] for parent in parents[name]), default=0)
        names = sorted(by_name, key=lambda name: (depths[name], name))
        self._parameters = {name: by_name[name] for name in names}
        positions = {name: position for position, name in enumerate(names)}
        for rule in *self.conditions, *self.forbidden_clauses:
            rule.set_vector_idx(positions)

    def __getitem__(self, name: str) -> Hyperparameter:
        return self._parameters[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)
