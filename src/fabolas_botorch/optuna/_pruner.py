"""The pruner."""

from optuna import Study
from optuna.pruners import BasePruner
from optuna.trial import FrozenTrial


class FabolasPruner(BasePruner):
    """Stops a trial once its study's `FabolasSampler` would rather run another.

    Each value given to `trial.report` counts as one epoch, whatever its step.

    If the sampler has `max_fraction`, or neither `budget` nor `max_trials`, nothing is pruned until
    a trial has completed.

    Example:
        >>> import optuna
        >>> from fabolas_botorch.optuna import FabolasPruner, FabolasSampler
        >>> def objective(trial):
        ...     rate = trial.suggest_float("rate", 0, 1)
        ...     for epoch in range(1, 9):
        ...         trial.report(loss := (rate - 0.3) ** 2 + 1 / epoch, epoch)
        ...         if trial.should_prune():
        ...             raise optuna.TrialPruned
        ...     return loss
        >>> sampler = FabolasSampler(max_trials=6, max_epochs=8)
        >>> study = optuna.create_study(sampler=sampler, pruner=FabolasPruner())
        >>> study.optimize(objective)
        >>> study.trials[0].state.name
        'PRUNED'
    """

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        """Return whether the trial should stop. Optuna calls this from `trial.should_prune`."""
        # A sampler such as Optuna's `PartialFixedSampler` holds ours as one of its attributes.
        for sampler in study.sampler, *vars(study.sampler).values():
            if hasattr(sampler, "_should_stop"):
                return sampler._should_stop(study, trial)
        raise TypeError(
            f"FabolasPruner needs a study with a FabolasSampler, not {type(study.sampler)}."
        )
