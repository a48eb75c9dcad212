"""The generation strategy, and what Ax needs to know in order to save and load it."""

from typing import Any

from ax.adapter.registry import (
    GENERATOR_KEY_TO_GENERATOR_SETUP,
    GeneratorRegistryBase,
    Generators,
    GeneratorSetup,
    MBM_X_trans,
)
from ax.adapter.torch import TorchAdapter
from ax.generation_strategy.generation_node import GenerationNode
from ax.generation_strategy.generation_strategy import GenerationStrategy
from ax.generation_strategy.generator_spec import GeneratorSpec
from ax.generation_strategy.transition_criterion import MinTrials
from ax.storage.botorch_modular_registry import register_acquisition_function, register_model
from ax.storage.json_store.encoders import generation_node_to_dict
from ax.storage.json_store.registry import CORE_DECODER_REGISTRY, CORE_ENCODER_REGISTRY

from fabolas_botorch._checks import check_count
from fabolas_botorch.acquisition._entropy_search import EntropySearchPerCost
from fabolas_botorch.ax._generator import FabolasGenerator
from fabolas_botorch.ax._node import FabolasNode, node_from_json
from fabolas_botorch.models._loss import FabolasModel


class FabolasGenerators(GeneratorRegistryBase):
    FABOLAS = "FABOLAS"


# Without Ax's transforms of the outcomes, so that costs arrive in seconds.
GENERATOR_KEY_TO_GENERATOR_SETUP["FABOLAS"] = GeneratorSetup(
    TorchAdapter, FabolasGenerator, MBM_X_trans
)
CORE_DECODER_REGISTRY[FabolasGenerators.__name__] = FabolasGenerators
CORE_ENCODER_REGISTRY[FabolasNode] = generation_node_to_dict
CORE_DECODER_REGISTRY[FabolasNode.__name__] = node_from_json
register_model(FabolasModel)
register_acquisition_function(EntropySearchPerCost)


def generation_strategy(
    initial_trials: int = 8, cost_metric: str | None = None, **options: Any
) -> GenerationStrategy:
    """Return an Ax strategy of Sobol trials, and then `FabolasModel` with `EntropySearchPerCost`.

    The experiment needs one parameter for the fraction, with `is_fidelity=True` and
    `target_value=1.0`.

    Ax only names a trial that has run as the best, so about a third of the seconds go to running
    the incumbent at s = 1, starting with the first trial after the Sobol ones. From then on,
    `get_best_parameterization` gives the best of those. Ax offers its plots of sensitivity once the
    model passes its cross-validation.

    A client can be saved as JSON, unless it has a `cost_model`. Import `fabolas_botorch.ax` before
    loading it.

    Args:
        initial_trials: The number of Sobol trials. Attached trials count towards it.
        cost_metric: The tracking metric that holds a trial's seconds. By default it is "cost" if
            there is one, and otherwise a trial is taken to cost 0.01 + s.
        options: `cost_model`, `overhead`, `num_representers`, `num_samples` and `num_fantasies`,
            as for `EntropySearchPerCost`.

    Returns:
        A strategy for `Client.set_generation_strategy`.

    Example:
        >>> from fabolas_botorch.ax import generation_strategy
        >>> generation_strategy(initial_trials=5).current_node_name
        'Sobol'
    """
    check_count("initial_trials", initial_trials)
    if cost_metric is not None and options.get("cost_model") is not None:
        raise ValueError("cost_metric and cost_model each give the costs: give one of them.")
    fabolas = GeneratorSpec(
        FabolasGenerators.FABOLAS,
        generator_kwargs={"cost_metric": cost_metric, "options": options},
        generator_gen_kwargs={
            "model_gen_options": {"optimizer_kwargs": {"num_restarts": 8, "raw_samples": 256}}
        },
    )
    enough = MinTrials(initial_trials, "FABOLAS", use_all_trials_in_exp=True)
    sobol = GenerationNode("Sobol", [GeneratorSpec(Generators.SOBOL)], [enough])
    return GenerationStrategy(name="FABOLAS", nodes=[sobol, FabolasNode("FABOLAS", [fabolas])])
