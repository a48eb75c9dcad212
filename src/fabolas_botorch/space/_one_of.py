"""A choice among families of models, each with parameters of its own."""

from collections.abc import Mapping
from typing import Any

KEY = "name"  # under which a configuration holds the family that was chosen


class OneOf:
    """An entry of a space that chooses one family, and then searches that family's parameters.

    In a configuration it is a dict, with the family as its "name" beside that family's values.
    Families may be nested, and may use the same names for their parameters, but not "name".

    Args:
        families: The space of each family, as a dict or a `ConfigurationSpace`. It may be empty.

    Example:
        >>> from fabolas_botorch import OneOf, Tuner
        >>> model = OneOf(forest={"depth": (4, 30)}, linear={"alpha": (0.0, 1.0)}, baseline={})
        >>> Tuner({"model": model}).ask().config
        {'model': {'name': 'linear', 'alpha': 0.5}}
    """

    def __init__(self, /, **families: Mapping[str, Any]) -> None:
        if not families:
            raise ValueError("OneOf needs a family, such as OneOf(forest={'depth': (4, 30)}).")
        for name, space in families.items():
            if not isinstance(space, Mapping):
                raise TypeError(
                    f"OneOf's family {name!r} must be a dict of parameters, not {type(space)}."
                )
            if KEY in space:
                raise ValueError(
                    f"OneOf's family {name!r} cannot have a parameter {KEY!r}, which holds the "
                    "family's own name."
                )
        self.families = families

    def __repr__(self) -> str:
        return f"OneOf({', '.join(f'{k}={v!r}' for k, v in self.families.items())})"
