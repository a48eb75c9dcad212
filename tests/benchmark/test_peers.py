"""The peers' own fit and posterior, against BoTorch's."""

import copy
import math
import weakref
from functools import partial

import pytest
import torch
from botorch.acquisition.cost_aware import InverseCostWeightedUtility
from botorch.acquisition.max_value_entropy_search import qMultiFidelityLowerBoundMaxValueEntropy
from botorch.models import SingleTaskGP, SingleTaskMultiFidelityGP
from botorch.models.deterministic import GenericDeterministicModel
from botorch.optim.fit import fit_gpytorch_mll_scipy
from botorch.utils.transforms import standardize
from gpytorch.mlls import ExactMarginalLogLikelihood
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.speed import synthetic
from fabolas_botorch.benchmark import _peer_models, _peers
from fabolas_botorch.benchmark._lbfgs import minimise_each
from fabolas_botorch.benchmark._peer_models import PeerModel, fitted
from tests.benchmark.test_compare import BRANIN, quietly
from tests.pretend_gpu import pretend_gpu, tensors_in

KINDS = [
    SingleTaskGP,
    partial(SingleTaskMultiFidelityGP, data_fidelities=[2]),
    partial(SingleTaskMultiFidelityGP, data_fidelities=[1, 2], linear_truncated=False),
]
PEERS = [_peers.expected_improvement, _peers.gibbon]


def runs(count, trials):
    """Return the points, the losses and the costs of that many runs, and their bounds."""
    X = 0.1 + 0.9 * torch.rand(count, trials, 3, dtype=torch.float64)
    loss = (X[..., :2] - 0.4).square().sum(-1, keepdim=True) + 0.01 / X[..., 2:]
    return X, loss, X[..., 2:] + X[..., :1], X.new_tensor([[0, 0, 0.1], [1, 1, 1]])


@pytest.fixture
def short_fits(monkeypatch):
    monkeypatch.setattr(_peer_models, "EVALUATIONS", 4)


def test_each_problem_is_minimised_alone_beside_one_that_is_never_finite():
    def rosenbrock(x):
        assert x.isfinite().all()
        value = (x[:, 0] - centres) ** 2 + 10 * (x[:, 1] - x[:, 0] ** 2) ** 2
        return value + (x[:, 0] - edges).sqrt() * 0  # It is NaN to the left of the edge.

    centres, edges = torch.tensor([[1, -0.5, math.nan, 0], [-9, -0.51, -9, 9]]).double()
    found = minimise_each(rosenbrock, centres.new_tensor([[0.5, -1]] * 4), 60)
    assert_close(found, found.new_tensor([[1, 1], [-0.5, 0.25], [0.5, -1], [0.5, -1]]))


@pytest.mark.parametrize("kind", KINDS)
def test_the_fit_is_as_good_as_botorchs_and_the_posterior_is_its_own(kind):
    def log_density(gp, fit):
        mll = ExactMarginalLogLikelihood(gp.likelihood, gp)
        if fit:
            fit_gpytorch_mll_scipy(mll)
        return mll(gp(X), gp.train_targets)

    X, loss, *_ = runs(16, 14)
    ours = fitted(kind, X, loss)
    found = log_density(ours.gp, fit=False)
    # There can be several modes. Each run must be at one, and on average at one that is as high.
    assert (found > log_density(copy.deepcopy(ours.gp).requires_grad_(), fit=True) - 1e-4).all()
    assert found.mean() > log_density(kind(X, loss), fit=True).mean() - 1e-4
    points, stock = torch.rand(5, 16, 2, 3, dtype=torch.float64), copy.deepcopy(ours.gp)
    for noise in False, True:
        found, wanted = (m.posterior(points, observation_noise=noise) for m in (ours, stock))
        assert_close(found.mean, wanted.mean)
        assert_close(found.distribution.covariance_matrix, wanted.distribution.covariance_matrix)


def test_gibbon_with_pending_trials_is_botorchs():
    X, loss, cost = synthetic.observations(12, 2)
    # BoTorch's repulsion term mixes standardised and original units, so make those the same.
    loss = standardize(loss)
    points, pending = synthetic.points(30, 2, 1)[:, None], synthetic.points(3, 2, 2)
    points[:3, 0] = pending  # These have negative gains.
    log_cost = PeerModel(SingleTaskGP(X[None], cost.log()[None]), X[None], cost.log()[None])
    seconds = GenericDeterministicModel(lambda X: log_cost.posterior(X[:, None]).mean[:, 0].exp())
    theirs = qMultiFidelityLowerBoundMaxValueEntropy(
        KINDS[1](X, loss).eval(),
        X,
        project=lambda X: torch.cat([X[..., :2], torch.ones_like(X[..., 2:])], -1),
        cost_aware_utility=InverseCostWeightedUtility(seconds),
    )
    theirs.set_X_pending(pending)  # Its constructor ignores them.
    model = PeerModel(KINDS[1](X[None], loss[None]), X[None], loss[None])
    maxima = theirs.posterior_max_values.flatten()
    after = model.given_pending(pending[None], is_noisy=True)
    ours = _peers.Gibbon(model, maxima, log_cost, 1, after)(points[:, None])[:, 0]
    assert ours.min() < 0 < ours.max()
    assert_close(ours, theirs(points), rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("peer", PEERS)
def test_a_peer_does_not_repeat_a_running_trial(peer):
    def choose(pending):
        torch.manual_seed(1)
        return peer(*trials, 1, X_pending=pending)[0]

    trials = runs(4, 8)
    first = choose(None)
    assert ((choose(first) - first).norm(dim=-1) > 0.03).all()


@pytest.mark.parametrize("peer", PEERS)
@pytest.mark.parametrize("fault", ["loss", "cholesky"])
def test_a_run_that_fails_changes_no_other(peer, fault, short_fits, monkeypatch):
    def choose():
        torch.manual_seed(1)
        return tensors_in(peer(X, loss, cost, bounds, 1, X_pending=X[:, :2].flip(0)))

    X, loss, cost, bounds = runs(3, 8)
    healthy, noise = choose(), _peer_models._noise
    if fault == "loss":
        loss[0, 3] = cost[0, 2] = math.nan
    else:
        signs = X.new_tensor([-1e3, 1, 1])[:, None]
        monkeypatch.setattr(_peer_models, "_noise", lambda *both: signs * noise(*both))
    for found, wanted in zip(choose(), healthy, strict=True):
        assert found[1:].equal(wanted[1:])
        assert not found[0].equal(wanted[0])
        assert found.clamp(*bounds).allclose(found)


def test_the_peers_fit_on_the_device_and_wait_no_more_for_more_runs(short_fits):
    def waits(count):
        with pretend_gpu() as device:
            trials = [each.to("cuda") for each in runs(count, 5)]
            assert all(peer(*trials, 1)[0].is_cuda for peer in PEERS)
        return device.waits

    assert waits(2) == waits(9)


class PeakMemory(TorchDispatchMode):
    """Counts the most bytes that the tensors made inside it held at one time."""

    def __init__(self):
        super().__init__()
        self.sizes, self.held, self.peak = {}, 0, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        for storage in (tensor.untyped_storage() for tensor in tensors_in(result)):
            if id(storage) not in self.sizes:
                self.sizes[id(storage)] = storage.nbytes()
                self.held += storage.nbytes()
                weakref.finalize(storage, self.release, id(storage))
        self.peak = max(self.peak, self.held)
        return result

    def release(self, key):
        self.held -= self.sizes.pop(key)


@pytest.mark.parametrize(("count", "n"), [(2, 64), (4, 400)])
def test_gibbon_takes_no_more_memory_than_the_manual_gives(count, n, monkeypatch):
    monkeypatch.setattr(_peer_models, "EVALUATIONS", 2)
    optimize = partial(_peers.optimize_batched_acqf, steps=1)
    monkeypatch.setattr(_peers, "optimize_batched_acqf", optimize)
    X, loss, cost, bounds = runs(count, n)
    with PeakMemory() as memory:
        _peers.gibbon(X[:, 3:], loss[:, 3:], cost[:, 3:], bounds, 1, X_pending=X[:, :3])
    assert 0.2 < memory.peak / (8 * count * (40 * min(n, 256) ** 2 + 200_000)) < 1


def test_a_single_gp_that_is_too_large_is_refused(gpu):
    with pytest.raises(MemoryError, match="Lower max_trials"):
        quietly(BRANIN, ["ei"], 1, 50_000, device=gpu)
