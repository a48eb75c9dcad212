"""Strategies: how the loss is modelled, which trials come first, and which comes next."""

from fabolas_botorch.tuning.strategies._auto import Auto
from fabolas_botorch.tuning.strategies._base import Strategy
from fabolas_botorch.tuning.strategies._paper import Paper

STRATEGIES: dict[str, Strategy] = {
    "auto": Auto(),
    "paper": Paper(),
    "paper-short": Paper(rotate=True),
}
