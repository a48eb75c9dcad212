import pytest
from ax.api.client import Client
from ax.core import (
    Experiment,
    ParameterType,
    RangeParameter,
    SearchSpace,
)

from fabolas_botorch import EntropySearchPerCost, FabolasModel
from fabolas_botorch.ax import generation_strategy


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("sign", [1, -1])
def test_an_experiment_with_a_fidelity_parameter(sign):
    parameters = [
        RangeParameter("s", ParameterType.FLOAT, 1 / 64, 1, is_fidelity=True, target_value=1.0),
        RangeParameter("x", ParameterType.FLOAT, -5, 5),
    ]
    client = Client(random_seed=0)
    client.set_experiment(Experiment(SearchSpace(parameters), name="bowl"))
    client.configure_optimization(objective="-y" if sign > 0 else "y")
    client.set_generation_strategy(generation_strategy(5, num_samples=128, num_representers=16))
    asked = []
    for _ in range(8):
        ((index, p),) = client.get_next_trials(1).items()
        client.complete_trial(index, {"y": sign * ((p["x"] - 2) ** 2 + (1 - p["s"]) ** 2)})
        asked.append(p)
    generator = client._generation_strategy.adapter.generator
    assert generator.botorch_acqf_class is EntropySearchPerCost
    model = generator.surrogate.model
    assert isinstance(model, FabolasModel)
    seen = model.train_inputs[0][:, model.fraction_dim].tolist()
    assert sorted(seen) == pytest.approx(sorted(p["s"] for p in asked[:-1]))
    assert all(p["s"] < 0.5 and p["x"] > -1 for p in asked[5:])
    assert len(client.get_next_trials(2)) == 2
