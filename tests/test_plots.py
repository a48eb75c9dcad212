import matplotlib.pyplot as plt
import pytest
from matplotlib.figure import Figure

from fabolas_botorch import Tuner, plots
from tests.tuning.toys import SQUARE, awkward, awkward_space, distance, run

plt.switch_backend("agg")


@pytest.fixture(scope="module")
def results():
    hostile = {"$\\bad{$": ["$\\worse{$", "b"]}
    return [
        run(max_trials=30),
        run(awkward, awkward_space(), max_trials=12),
        run(lambda config, fraction: (-1.0, 0.0), hostile, max_trials=1),
    ]


@pytest.mark.parametrize("name", plots.__all__)
def test_each_draws_any_run_on_the_given_axes(name, results):
    for result in results:
        ax = Figure().subplots()
        assert getattr(plots, name)(result, ax=ax) is ax
        ax.figure.draw_without_rendering()
        assert ax.has_data()
    with pytest.raises(ValueError, match="no result"):
        getattr(plots, name)(Tuner(SQUARE))


def test_the_curves_end_at_the_prediction(results):
    result = results[0]
    prediction = result.predict(result.best_config)
    (loss,), (cost,) = plots.plot_loss_curve(result).lines, plots.plot_cost_curve(result).lines
    assert list(loss.get_xydata()[-1]) == pytest.approx([1, prediction.loss])
    assert cost.get_ydata()[-1] == pytest.approx(prediction.seconds, rel=0.05)
    plt.close("all")


def test_the_landscape_is_lowest_at_the_optimum(results):
    loss = plots.plot_landscape(results[0], ax=Figure().subplots()).collections[0].get_array()
    y, x = divmod(loss.argmin(), loss.shape[1])
    assert distance({"x": x / (loss.shape[1] - 1), "y": y / (loss.shape[0] - 1)}) < 0.1
    (curve,) = plots.plot_landscape(results[0], "y", ax=Figure().subplots()).lines
    assert curve.get_xdata()[curve.get_ydata().argmin()] == pytest.approx(0.7, abs=0.1)
    with pytest.raises(ValueError, match="x must be one of"):
        plots.plot_landscape(results[0], x="z", ax=Figure().subplots())
