import math

import pytest
from ax.adapter.torch import TorchAdapter
from ax.api.client import Client
from ax.core import Experiment, ParameterType, RangeParameter, SearchSpace

from fabolas_botorch import EntropySearchPerCost, FabolasModel
from fabolas_botorch._private_api import last_acquisition
from fabolas_botorch.ax import generation_strategy

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def client_for(sign=1, tracking=(), **options):
    parameters = [
        RangeParameter("s", ParameterType.FLOAT, 1 / 64, 1, is_fidelity=True, target_value=1.0),
        RangeParameter("x", ParameterType.FLOAT, -5, 5),
    ]
    client = Client(random_seed=0)
    client.set_experiment(Experiment(SearchSpace(parameters), name="bowl"))
    client.configure_optimization(objective="-y" if sign > 0 else "y")
    client.configure_tracking_metrics(tracking)
    quick = {"num_samples": 128, "num_representers": 16}
    client.set_generation_strategy(generation_strategy(5, **quick | options))
    return client


def advance(client, steps, sign=1, cost=None):
    asked = []
    for _ in range(steps):
        ((index, p),) = client.get_next_trials(1).items()
        data = {"y": sign * ((p["x"] - 2) ** 2 - (1 - p["s"]) ** 2)}  # subsets flatter
        client.complete_trial(index, data | ({cost: 100 * p["s"] ** 2} if cost else {}))
        asked.append(p)
    return asked


@pytest.mark.parametrize("sign", [1, -1])
def test_it_searches_on_subsets_and_names_a_best_on_the_full_data(sign):
    client = client_for(sign)
    asked = advance(client, 16, sign)
    # Ax's plots of sensitivity need this class.
    assert isinstance(client._generation_strategy.adapter, TorchAdapter)
    generator = client._generation_strategy.adapter.generator
    assert generator.botorch_acqf_class is EntropySearchPerCost
    model = generator.surrogate.model
    assert isinstance(model, FabolasModel)
    seen = model.train_inputs[0][:, model.fraction_dim].tolist()
    assert sorted(seen) == pytest.approx(sorted(p["s"] for p in asked[:-1]))
    assert all((p["s"] < 0.5 or p["s"] == 1) and p["x"] > -1 for p in asked[5:])
    assert sum(p["s"] == 1 for p in asked) <= 2
    best, *_ = client.get_best_parameterization()
    assert best["s"] == 1
    assert best["x"] == pytest.approx(2, abs=1)
    assert len(client.get_next_trials(2)) == 2


def test_a_tracking_metric_gives_the_costs_also_after_saving_and_loading(tmp_path):
    client = client_for(tracking=["seconds"], cost_metric="seconds")
    advance(client, 7, cost="seconds")
    client.save_to_json_file(str(tmp_path / "client.json"))
    client = Client.load_from_json_file(str(tmp_path / "client.json"))
    advance(client, 1, cost="seconds")
    generator = client._generation_strategy.adapter.generator
    X = generator.surrogate.training_data[0].X
    seconds = last_acquisition(generator).acqf.cost_model.expected_cost(X)
    assert seconds == pytest.approx(
        100 * X[:, generator.search_space_digest.fidelity_features[0]] ** 2, rel=0.3
    )
    assert client.get_best_parameterization()[0]["s"] == 1


def test_a_cost_metric_without_data_is_named():
    with pytest.raises(ValueError, match="cost_metric is 'seconds'"):
        advance(client_for(cost_metric="seconds"), 6)


def advance_on_noise(client, count=1):
    """No model predicts these losses, and each subset looks better than any full run."""
    for index, p in client.get_next_trials(count).items():
        client.complete_trial(index, {"y": math.sin(1000 * p["x"]) + 3 * (p["s"] == 1)})


def test_a_short_run_names_a_best_on_the_full_data(tmp_path):
    client, file = client_for(), str(tmp_path / "client.json")
    advance_on_noise(client, 5)
    for step in range(4):
        advance_on_noise(client)
        best, values, *_ = client.get_best_parameterization()
        assert best["s"] == 1
        assert values["y"][0] > 1.5  # No subset's loss is that high.
        assert math.isfinite(client.predict([{"x": 0.0, "s": 1.0}])[0]["y"][0])
        if step % 2 == 0:
            client.save_to_json_file(file)
            client = Client.load_from_json_file(file)
            assert client.get_best_parameterization()[0]["s"] == 1


def test_so_does_one_whose_trials_ran_side_by_side():
    client = client_for()
    advance_on_noise(client, 5)
    advance_on_noise(client, 2)
    assert client.get_best_parameterization()[0]["s"] == 1
