"""FABOLAS as an Optuna sampler. Needs the `optuna` extra."""

from fabolas_botorch.optuna._sampler import FabolasSampler

__all__ = ["FabolasSampler"]
