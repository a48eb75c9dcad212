"""The step of the strategy that runs FABOLAS, and sees to it that Ax's best is on the full data.

Ax looks for the best parameterization in three places, in this order:

1. If the strategy's adapter is a `TorchAdapter`, it cross-validates the model. It asks the
   generator if that goes well, and otherwise skips to 3.
2. It takes the best arm that is noted on the latest trial's generator run.
3. It takes the best raw value, whatever the size. That is wrong wherever subsets flatter.

The node keeps Ax from reaching 3.
"""

from typing import Any

from ax.adapter.cross_validation import assess_model_fit, has_good_opt_config_model_fit
from ax.core.arm import Arm
from ax.core.generator_run import GeneratorRun
from ax.generation_strategy.generation_node import GenerationNode
from ax.service.utils.best_point import get_best_by_raw_objective_with_trial_index

from fabolas_botorch._private_api import ShowsAdapter, note_best_arm


class PoorlyFittedAdapter:
    """Does all that the adapter inside it does, but is no `TorchAdapter`, so Ax goes on to 2."""

    def __init__(self, adapter: Any) -> None:
        self.adapter = adapter

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "adapter"), name)


class FabolasNode(ShowsAdapter, GenerationNode):
    """A node whose best parameterization is on the full data, however short the run is."""

    def shown_adapter(self, adapter: Any) -> Any:
        """Return the adapter as the strategy shows it to the rest of Ax."""
        return adapter if self._passes_cross_validation(adapter) else PoorlyFittedAdapter(adapter)

    def gen(self, **options: Any) -> GeneratorRun | None:
        """Generate as Ax does, and note a best arm that does not rely on the model."""
        run = super().gen(**options)
        if run is not None and (best := self._best_measured() or self._under_way(run)):
            note_best_arm(run, best)
        return run

    def _passes_cross_validation(self, adapter: Any) -> bool:
        if len(adapter.get_training_data(filter_in_design=True).arm_data) < 4:
            return False  # Ax's test cannot be passed with so few, and may not even run.
        _, diagnostics = self.generator_spec_to_gen_from.cross_validate()  # Ax keeps it per fit.
        config = self.experiment.optimization_config
        if diagnostics is None or config is None:
            return False
        return has_good_opt_config_model_fit(config, assess_model_fit(diagnostics))

    def _best_measured(self) -> Arm | None:
        """Return the arm with the best raw value on the full data, if one has ended there."""
        experiment = self.experiment
        full = [t.index for t in experiment.completed_trials if all(map(self._is_full, t.arms))]
        best = full and get_best_by_raw_objective_with_trial_index(experiment, trial_indices=full)
        return experiment.arms_by_signature[Arm(best[1]).signature] if best else None

    def _under_way(self, run: GeneratorRun) -> Arm | None:
        """Return an arm on the full data that starts now, or else the one that was noted last."""
        if starting := [arm for arm in run.arms if self._is_full(arm)]:
            return starting[0]
        last = self.generation_strategy.last_generator_run
        return last.best_arm_predictions[0] if last and last.best_arm_predictions else None

    def _is_full(self, arm: Arm) -> bool:
        parameters = self.experiment.search_space.parameters.values()
        return all(arm.parameters.get(p.name) == 1 for p in parameters if p.is_fidelity)


def node_from_json(
    generator_spec_to_gen_from: Any, generation_pausing_criteria: Any, **fields: Any
) -> FabolasNode:
    """Build the node from its saved fields. Ax's own decoder would give a plain node."""
    return FabolasNode(pausing_criteria=generation_pausing_criteria, **fields)
