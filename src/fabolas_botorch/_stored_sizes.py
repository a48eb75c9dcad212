"""A run's rows, epochs and scales as a store holds them, and which of them may change later."""

from collections.abc import Mapping, Sequence
from typing import Any

from fabolas_botorch._fidelities import Fidelities
from fabolas_botorch._scale import Scale


def fidelities_in(settings: Mapping[str, Any]) -> Fidelities:
    """Return the fidelities that a store's settings describe."""
    ends = settings.get("min_fraction") or 1.0, settings.get("max_fraction") or 1.0
    rows = Fidelities.of_rows(*ends, settings.get("max_epochs"))
    scales = tuple(
        Scale(each.get("values") or tuple(each["range"]), each["target"]).named(name)
        for name, each in (settings.get("scales") or {}).items()
    )
    return Fidelities(scales or rows.amounts, rows.epochs)


def changed_sizes(stored: Mapping[str, Any], given: Mapping[str, Any]) -> str | None:
    """Say why a run with the `stored` settings cannot go on with the `given` ones, if it cannot."""
    then, now = (fidelities_in(settings).scales for settings in (stored, given))
    if {s.name: s.target for s in then} != {s.name: s.target for s in now}:
        targets = {scale.name: scale.target for scale in then} or "none"
        return f"whose scales and targets are {targets}. Only their values can be changed."
    if any(s.values[-1] > s.target for s in then) and not fidelities_in(given).needs_laws:
        return "with values above a target, so scales must still have one."
    if (most := stored.get("max_fraction") or 1) < 1 and given.get("max_fraction") is None:
        return f"with max_fraction={most:g}. Give that again, or max_fraction=1 to allow all rows."
    return None


def describe_scales(scales: Sequence[Any]) -> dict[str, Any]:
    """Return the scales as a store's JSON holds them."""
    kinds: dict[type, str] = {tuple: "range", list: "values"}
    return {s.name: {kinds[type(s.given)]: list(s.given), "target": s.target} for s in scales}
