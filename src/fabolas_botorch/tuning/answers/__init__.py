"""What a run's models say: intervals, the best epochs, the regret, the importances and advice."""

from fabolas_botorch.tuning.answers._advice import advice
from fabolas_botorch.tuning.answers._bands import Bands
from fabolas_botorch.tuning.answers._earlier import earlier_runs
from fabolas_botorch.tuning.answers._epochs import best_epochs
from fabolas_botorch.tuning.answers._importances import importances
from fabolas_botorch.tuning.answers._limits import (
    full_data_values,
    incumbent_sizes,
    incumbent_standing,
    trade_off,
)
from fabolas_botorch.tuning.answers._regret import regret
