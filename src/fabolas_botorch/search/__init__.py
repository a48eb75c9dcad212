"""The search: three steps over an immutable table of observations. It knows tensors only.

    models = fit(setup, table, strategy, seed)
    ranking = rank(setup, table, models)
    proposal = propose(setup, table, models, ranking, strategy, budget, seed)

The steps keep no state. `Tuner`, `load` and the Optuna sampler all call them. Here, unlike in
BoTorch, lower is better. docs/glossary.md explains the words.
"""

from fabolas_botorch.search._candidates import Candidates, Proposal
from fabolas_botorch.search._fit import Models, fit, fit_outcome
from fabolas_botorch.search._predictor import Predictor
from fabolas_botorch.search._propose import overhead_for, propose, propose_size
from fabolas_botorch.search._rank import Ranking, rank, worth_resuming
from fabolas_botorch.search._selection import most_important
from fabolas_botorch.search._setup import Budget, MakeAcquisition, MakeModel, Setup, Strategy
from fabolas_botorch.search._table import Table
