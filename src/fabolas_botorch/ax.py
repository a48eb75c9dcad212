"""FABOLAS in Ax's modular BoTorch generator. Needs the `ax` extra."""

from typing import Any

from ax.adapter.registry import Generators
from ax.generation_strategy.generation_node import GenerationNode
from ax.generation_strategy.generation_strategy import GenerationStrategy
from ax.generation_strategy.generator_spec import GeneratorSpec
from ax.generation_strategy.transition_criterion import MinTrials
from ax.generators.torch.botorch_modular.surrogate import ModelConfig, SurrogateSpec

from fabolas_botorch._checks import check_count
from fabolas_botorch.acquisition._entropy_search import EntropySearchPerCost
from fabolas_botorch.models._loss import FabolasModel

__all__ = ["generation_strategy"]


def generation_strategy(initial_trials: int = 8, **options: Any) -> GenerationStrategy:
    """Sobol trials, then `FabolasModel` with `EntropySearchPerCost`.

    The experiment needs one parameter for the fraction, with `is_fidelity=True` and
    `target_value=1.0`.

    Args:
        initial_trials: The number of Sobol trials. Attached trials count towards it.
        options: `cost_model`, `overhead`, `num_representers`, `num_samples` and `num_fantasies`,
            as for `EntropySearchPerCost`. Without a `cost_model`, a trial costs 0.01 + s.
    """
    check_count("initial_trials", initial_trials)
    fabolas = GeneratorSpec(
        Generators.BOTORCH_MODULAR,
        generator_kwargs={
            "surrogate_spec": SurrogateSpec([ModelConfig(botorch_model_class=FabolasModel)]),
            "botorch_acqf_class": EntropySearchPerCost,
            "botorch_acqf_options": options,
        },
        generator_gen_kwargs={
            "model_gen_options": {"optimizer_kwargs": {"num_restarts": 8, "raw_samples": 256}}
        },
    )
    enough = MinTrials(initial_trials, "FABOLAS", use_all_trials_in_exp=True)
    sobol = GenerationNode("Sobol", [GeneratorSpec(Generators.SOBOL)], [enough])
    return GenerationStrategy(name="FABOLAS", nodes=[sobol, GenerationNode("FABOLAS", [fabolas])])
