"""Tune hyperparameters for the full training set while mostly training on small subsets."""

from fabolas_botorch._subsample import subsample
from fabolas_botorch.acquisition._entropy_search import EntropySearchPerCost
from fabolas_botorch.acquisition._optimize import optimize_batched_acqf
from fabolas_botorch.acquisition._recommend import recommend
from fabolas_botorch.mcmc._fit import fit_mcmc
from fabolas_botorch.mcmc._report import MCMCReport
from fabolas_botorch.models._cost import FabolasCostModel
from fabolas_botorch.models._earlier_models import EarlierModels
from fabolas_botorch.models._loss import FabolasModel
from fabolas_botorch.records._format import StorageError
from fabolas_botorch.records._record import Trial
from fabolas_botorch.search._next_trials import next_trials
from fabolas_botorch.space._one_of import OneOf
from fabolas_botorch.tuning._earlier_sources import EarlierRun
from fabolas_botorch.tuning._load import load
from fabolas_botorch.tuning._minimize import maximize, minimize
from fabolas_botorch.tuning._outcome import current_trial
from fabolas_botorch.tuning._result import Prediction, Result
from fabolas_botorch.tuning._tuner import Tuner, TuningFinished
from fabolas_botorch.tuning.answers import Answer, LimitedOutcome

__version__ = "0.3.0"

__all__ = [
    "Answer",
    "EarlierModels",
    "EarlierRun",
    "EntropySearchPerCost",
    "FabolasCostModel",
    "FabolasModel",
    "LimitedOutcome",
    "MCMCReport",
    "OneOf",
    "Prediction",
    "Result",
    "StorageError",
    "Trial",
    "Tuner",
    "TuningFinished",
    "current_trial",
    "fit_mcmc",
    "load",
    "maximize",
    "minimize",
    "next_trials",
    "optimize_batched_acqf",
    "recommend",
    "subsample",
]
