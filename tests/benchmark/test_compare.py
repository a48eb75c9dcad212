import pandas as pd
import pytest
import torch
from botorch.acquisition.cost_aware import GenericCostAwareUtility
from botorch.acquisition.max_value_entropy_search import qMultiFidelityLowerBoundMaxValueEntropy
from botorch.models import SingleTaskGP, SingleTaskMultiFidelityGP
from botorch.test_functions.multi_fidelity import AugmentedBranin
from matplotlib.figure import Figure
from scipy.stats import ks_2samp

from benchmarks.speed import synthetic
from fabolas_botorch import Tuner
from fabolas_botorch.__main__ import main
from fabolas_botorch.benchmark import Problem, compare
from fabolas_botorch.benchmark._peers import Gibbon
from tests.benchmark.test_problems import table
from tests.pretend_gpu import pretend_gpu

BRANIN = Problem.from_function(AugmentedBranin(), lambda X: 0.1 + X[..., -1], budget=8)


def quietly(*arguments, **options):
    return compare(*arguments, **options, progress=False)


def test_the_search_beats_random_search_and_its_runs_end_at_their_own_times():
    results = quietly(
        Problem.from_table(table(), budget=60), {"$ours{": "fabolas", "random": "random"}, 12
    )
    summary, ours = results.summary(), results.trials.query("method != 'random'").groupby("seed")
    assert summary.place.iloc[0] + 2 * summary.place_se.iloc[0] < summary.place["random"]
    assert ours.size().nunique() > 1
    assert ours.clock.max().between(50, 66).all()
    assert summary.regret.iloc[0] == pytest.approx(ours.regret.last().mean())
    assert summary.regret_se.iloc[0] == pytest.approx(ours.regret.last().sem())
    ax = results.plot(Figure().subplots())
    ax.figure.draw_without_rendering()
    assert [line.get_ydata()[-1] for line in ax.lines] == pytest.approx(summary.regret.tolist())


def test_runs_in_a_batch_end_as_the_tuners_do():
    def tuned(seed):
        space, function = {"a": (-5.0, 10.0), "b": (0.0, 15.0)}, AugmentedBranin()
        tuner = Tuner(space, max_trials=8, budget=8, overhead=0, seed=seed)
        while not tuner.finished:
            X = torch.tensor([*(trial := tuner.ask()).config.values(), trial.fraction])
            tuner.tell(trial, function(X), 0.1 + trial.fraction)
        return float(function(torch.tensor([*tuner.best_config.values(), 1]))) - BRANIN.best_loss

    batched = quietly(BRANIN, ["fabolas"], 48, 8).scores().regret
    assert ks_2samp(list(map(tuned, range(12))), batched).pvalue > 0.05


def test_every_method_runs_and_a_seed_repeats():
    methods = ["fabolas", "paper", "paper-short", "ei", "gibbon"]
    assert quietly(BRANIN, methods[1:], 2, 9).summary().trials.between(8, 9).all()
    first, again, other = (quietly(BRANIN, methods[:1], 3, 5, seed=s).trials for s in (0, 0, 1))
    assert first.equals(again)
    assert not first.equals(other)


class Counting:
    """It stays at the centre, and remembers how often it was called."""

    calls = 0

    def __call__(self, X, loss, cost, bounds):
        self.calls += 1
        assert (X.shape[1], loss.shape, cost.shape) == (3 + self.calls, *[(*X.shape[:2], 1)] * 2)
        if Counting.calls == len(X):
            raise KeyboardInterrupt
        return torch.full_like(X[:, :1], 0.5), torch.zeros_like(X[:, 0]) + bounds[0]


def test_a_users_method_gets_its_own_copy_and_an_interrupted_comparison_resumes(
    tmp_path, monkeypatch
):
    options = {"seeds": 5, "max_trials": 6, "batch_size": 3, "storage": tmp_path}
    expected = quietly(BRANIN, [Counting()], **options | {"storage": None}).trials
    corner = float(AugmentedBranin()(torch.tensor([-5.0, 0, 1]))) - BRANIN.best_loss
    assert expected.query("trial >= 3").regret.tolist() == pytest.approx([corner] * 15)
    monkeypatch.setattr(Counting, "calls", 2)  # The second batch has two runs, and is cut off.
    monkeypatch.setattr(Counting, "__init__", lambda self: setattr(self, "calls", 0))
    with pytest.raises(KeyboardInterrupt):
        quietly(BRANIN, [Counting()], **options)
    monkeypatch.setattr(Counting, "calls", 3)  # The first batch must not run again.
    pd.testing.assert_frame_equal(quietly(BRANIN, [Counting()], **options).trials, expected)
    with pytest.raises(ValueError, match="another problem"):
        quietly(Problem.from_table(table()), ["random"], **options)


def test_gibbon_is_botorchs():
    X, loss, cost = synthetic.observations(12, 2)
    model, points = (
        SingleTaskMultiFidelityGP(X, loss, data_fidelities=[2]).eval(),
        synthetic.points(9, 2, 1)[:, None],
    )
    theirs = qMultiFidelityLowerBoundMaxValueEntropy(
        model,
        X,
        project=lambda X: torch.cat([X[..., :2], torch.ones_like(X[..., 2:])], -1),
        cost_aware_utility=GenericCostAwareUtility(lambda X, deltas, **_: deltas),
    )
    log_cost = SingleTaskGP(X, cost.log()).eval()
    seconds = log_cost.posterior(points).mean.flatten().exp()
    ours = Gibbon(model, theirs.posterior_max_values.flatten(), log_cost)
    torch.testing.assert_close(ours(points) * seconds, theirs(points), rtol=1e-3, atol=1e-6)


def test_a_comparison_runs_on_the_device_and_waits_no_more_for_more_runs():
    def waits(seeds):
        with pretend_gpu() as device:
            results = quietly(
                Problem.from_table(table(), 1e4), ["fabolas", "random"], seeds, 7, device="cuda"
            )
        assert len(results.trials) == 14 * seeds
        return device.waits

    waits(2)  # This fills the caches.
    assert waits(24) < 1.1 * waits(6)


def test_the_command_line(tmp_path, capsys):
    table().to_csv(file := tmp_path / "runs.csv")
    plot = ["--plot", str(tmp_path / "regret.pdf"), "-o", str(tmp_path / "out")]
    main(["benchmark", str(file), "--seeds", "2", "--max-trials", "3", *plot])
    assert "fabolas" in capsys.readouterr().out
    assert len(pd.read_csv(tmp_path / "out/trials.csv")) == 12
    assert (tmp_path / "regret.pdf").stat().st_size > 0


@pytest.mark.parametrize(
    ("methods", "options", "error", "message"),
    [
        (["tpe"], {}, ValueError, "methods must be"),
        (["random"] * 2, {}, ValueError, "name twice"),
        (["fabolas"], {"seeds": 10**7, "batch_size": 10**7}, MemoryError, "batch_size"),
        (["fabolas"], {"seeds": 10**10}, MemoryError, "fewer seeds"),
        ([lambda X, *_: X], {}, ValueError, "a point for each run"),
        ([lambda X, *_: X[:, :1] + 2], {}, ValueError, "in bounds"),
    ],
)
def test_mistakes_are_named(methods, options, error, message):
    with pytest.raises(error, match=message):
        quietly(BRANIN, methods, **options)
