"""FABOLAS as an Optuna sampler and pruner. Needs the `optuna` extra."""

from fabolas_botorch.optuna._pruner import FabolasPruner
from fabolas_botorch.optuna._sampler import FabolasSampler

__all__ = ["FabolasPruner", "FabolasSampler"]
