"""A run's options as one checked object."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from fabolas_botorch._stored_sizes import describe_scales
from fabolas_botorch._tensor_checks import as_device
from fabolas_botorch.records import Direction, Location, by_name
from fabolas_botorch.search import Strategy
from fabolas_botorch.space import Space, read_config
from fabolas_botorch.tuning import _arguments


class Terms(NamedTuple):
    """The words in which a front end's users know a run."""

    cost_unit: str = "seconds"
    min_fraction: str = "min_fraction"  # The argument that sets the smallest subset.


@dataclass(frozen=True)
class Options:
    """The arguments of `Tuner`, which explains them. None leaves a stored run's value as it is.

    Attributes:
        space: It holds the fidelities, `allowed` and the `device` too.
        initial: The numbers of each configuration.
        has_untuned_baseline: Whether the baseline is the `outside` configuration of the space.
        limits: The two ends of each, with None for an open one.
        strategy: It holds the `model` and the `acquisition` too.
        command: What the command line keeps in the store for its later calls.
    """

    space: Space
    max_fraction: float | None
    budget: float | None
    max_trials: int | None
    tolerance: float | None
    direction: Direction
    initial: list[tuple[float, ...]] | None
    earlier: Any
    limits: dict[str, list[float | None]] | None
    callbacks: list[Callable[..., Any]]
    seed: int
    strategy: Strategy
    storage: Location | None
    overhead: float | None
    trial_timeout: float | None = None
    has_untuned_baseline: bool = False
    terms: Terms = field(default_factory=Terms)
    command: dict[str, Any] | None = None

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """Check a user's arguments, given by name. Any but `space` may be left out."""
        get = arguments.get
        _arguments.check_ends(get("budget"), get("max_trials"), get("tolerance"), get("overhead"))
        _arguments.check_direction(direction := get("direction", "minimize"))
        if (allowed := get("allowed")) is not None:
            _arguments.check_function("allowed", allowed, "config")
        sizes = "min_fraction", "max_fraction", "scales", "max_epochs"
        fidelities = _arguments.as_fidelities(*map(get, sizes))
        space = Space(arguments["space"], as_device(get("device")), fidelities, allowed)
        given = enumerate(_arguments.as_list("initial", get("initial"), "configurations"))
        initial = [read_config(each, space, f"initial[{i}]", partial=True) for i, each in given]
        strategy = get("strategy", "auto"), get("model"), get("acquisition")
        return cls(
            space=space,
            max_fraction=get("max_fraction") and float(arguments["max_fraction"]),
            budget=get("budget"),
            max_trials=get("max_trials"),
            tolerance=get("tolerance"),
            direction=direction,
            initial=None if get("initial") is None else initial,
            earlier=get("earlier"),
            limits=None if get("limits") is None else _arguments.as_limits(get("limits")),
            callbacks=_arguments.as_callbacks(get("callbacks")),
            seed=_arguments.as_seed(get("seed")),
            strategy=_arguments.as_strategy(*strategy),
            storage=get("storage"),
            overhead=get("overhead"),
            trial_timeout=get("trial_timeout"),
        )

    def settings(self) -> dict[str, Any]:
        """Return what a store keeps of the options."""
        (rows, *_), scales = self.space.fidelities, self.space.fidelities.scales
        settings: dict[str, Any] = {
            "direction": self.direction,
            "min_fraction": None if scales else rows.values[0],
            "max_fraction": self.max_fraction,
            "scales": describe_scales(scales),
            "seed": self.seed,
            "max_epochs": self.space.max_epochs,
            "strategy": self.strategy.name,
            "terms": self.terms._asdict(),
        }
        # The baseline is the first of `initial`. An empty one stands for the untuned estimator,
        # and None removes a stored one.
        if self.has_untuned_baseline:
            settings["baseline"] = {}
        elif self.initial is not None:
            settings["baseline"] = by_name(self.initial[0], self.space) if self.initial else None
        if self.limits is not None:
            settings["limits"] = self.limits
        if self.command is not None:
            settings["command"] = self.command
        return settings
