"""The pruner."""

from optuna import Study
from optuna.pruners import BasePruner
from optuna.trial import FrozenTrial


class FabolasPruner(BasePruner):
    """Stops a trial once its study's `FabolasSampler` finds another more telling per second.

    Each value given to `trial.report` counts as one epoch, whatever its step.
    """

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        if not hasattr(study.sampler, "_should_stop"):
            raise TypeError(
                f"FabolasPruner needs a study with a FabolasSampler, not {type(study.sampler)}."
            )
        return study.sampler._should_stop(study, trial)
