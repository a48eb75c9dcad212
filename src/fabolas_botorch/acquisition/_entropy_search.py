"""FABOLAS's acquisition function, for BoTorch's optimisers."""

import torch
from botorch.acquisition import AcquisitionFunction
from botorch.models.model import Model
from botorch.utils.transforms import is_ensemble
from torch import Tensor

from fabolas_botorch._checks import (
    check_columns,
    check_count,
    check_finite,
    check_fractions,
    check_seconds,
    check_tensor,
)
from fabolas_botorch._random import Random
from fabolas_botorch.acquisition._beliefs import belief_of, seconds_of
from fabolas_botorch.acquisition._gain import InformationGain, per_second
from fabolas_botorch.acquisition._representers import (
    log_expected_improvement,
    perturb,
    with_fraction,
)
from fabolas_botorch.models._cost import FabolasCostModel

POOL = 1024  # configurations from which the representers are drawn: as many uniform as local


class EntropySearchPerCost(AcquisitionFunction):
    """α(x, s) = E_y[KL(p_min after y at (x, s) ‖ p_min now)] / (c(x, s) + c_overhead).

    It reads both models when it is built, so build a new one after each fit.

    Args:
        model: Any single-output BoTorch GP over (x, s); a point estimate or an ensemble.
        cost_model: Any BoTorch model whose posterior mean is in seconds.
        bounds: `2 x (d + 1)`, including the range of s.
        overhead: c_overhead, the optimiser's own seconds per step.
        maximize: Whether larger values of the model are better.
        representers: `R x d` configurations, without s. By default `num_representers` are drawn,
            in proportion to their expected improvement at s = 1.
        num_samples: Posterior draws for each member of the ensemble.
        num_fantasies: Quadrature nodes for the expectation over y.
        X_pending: `m x (d + 1)` points whose results are awaited.
        fraction_dim: The column of s. By default a `FabolasModel`'s own, or else the last.
        seed: Repeats the draws. By default it comes from torch's global generator.
    """

    def __init__(
        self,
        model: Model,
        cost_model: Model,
        bounds: Tensor,
        overhead: float = 0.0,
        maximize: bool = True,
        *,
        representers: Tensor | None = None,
        num_representers: int = 50,
        num_samples: int = 1024,
        num_fantasies: int = 12,
        X_pending: Tensor | None = None,
        fraction_dim: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(model)
        if fraction_dim is None:
            fraction_dim = getattr(model, "fraction_dim", -1)
        _check_model_and_bounds(model, bounds, fraction_dim)
        check_seconds("overhead", overhead)
        check_count("num_representers", num_representers, least=2)
        check_count("num_samples", num_samples, least=2)
        check_count("num_fantasies", num_fantasies, least=2)
        self.cost_model, self.overhead, self.maximize = cost_model, overhead, maximize
        self._columns = bounds.shape[-1]
        self._column = fraction_dim % self._columns
        self._belief, self._seconds = belief_of(model), seconds_of(cost_model)
        self._random = Random(seed, bounds.device)
        self._num_samples, self._num_fantasies = num_samples, num_fantasies
        if representers is None:
            representers = self._draw_representers(bounds, num_representers)
        elif representers.ndim != 2 or len(representers) == 0:
            raise ValueError(f"representers must be R x d, not {tuple(representers.shape)}.")
        check_columns("representers (which leave out s)", representers, self._columns - 1)
        check_finite("representers", representers)
        self.representers = representers.detach().to(bounds)
        self.set_X_pending(X_pending)

    @property
    def p_min(self) -> Tensor:
        """The probability that each of the `representers` is the best on the full data."""
        return self._gain.p_min.mean(0).to(self.representers)

    def forward(self, X: Tensor) -> Tensor:
        """Nats per second: `batch_shape x 1 x (d + 1)` to `batch_shape`."""
        gain = self.information_gain(X)
        seconds = self._seconds(X.reshape(-1, self._columns))
        return per_second(gain, seconds.view_as(gain), self.overhead).to(X)

    def information_gain(self, X: Tensor) -> Tensor:
        """The numerator alone, in nats."""
        check_columns("X", X, self._columns)
        if X.ndim < 2 or X.shape[-2] != 1:
            raise ValueError(
                f"X must be batch_shape x 1 x (d + 1), but has shape {tuple(X.shape)}. "
                "For q > 1, call optimize_acqf with sequential=True."
            )
        return self._gain(X.reshape(-1, self._columns)).reshape(X.shape[:-2] or (1,)).to(X)

    def set_X_pending(self, X_pending: Tensor | None = None) -> None:
        if X_pending is not None:
            check_columns("X_pending", X_pending, self._columns)
            check_finite("X_pending", X_pending)
        super().set_X_pending(X_pending)
        self._gain = InformationGain(
            self._belief,
            with_fraction(self.representers, 1.0, self._column),
            None if X_pending is None else self.X_pending.reshape(-1, self._columns),
            maximize=self.maximize,
            num_samples=self._num_samples,
            num_fantasies=self._num_fantasies,
            seed=self._random.seed,
        )

    @torch.no_grad()
    def _draw_representers(self, bounds: Tensor, count: int) -> Tensor:
        low, high = bounds[:, torch.arange(self._columns, device=bounds.device) != self._column]

        def score(unit: Tensor) -> Tensor:
            x = low.lerp(high, unit.to(low))
            at = self._belief.marginals(with_fraction(x, 1.0, self._column))
            mean = at.mean if self.maximize else -at.mean
            return log_expected_improvement(mean - mean.amax(1, keepdim=True), at.variance)

        pool = self._random.uniform(max(POOL // 2, count), len(low))
        nearby = perturb(pool[score(pool).topk(16).indices], POOL // 2, self._random)
        pool = torch.cat([pool, nearby]).unique(dim=0)
        return low.lerp(high, pool[self._random.choose(score(pool), count)].to(low))


def _check_model_and_bounds(model: Model, bounds: Tensor, fraction_dim: int) -> None:
    if isinstance(model, FabolasCostModel):
        raise TypeError("model must be the model of the loss: the cost model comes second.")
    if model.num_outputs != 1:
        raise ValueError(f"model must have one output, but has {model.num_outputs}.")
    if len(model.batch_shape) > is_ensemble(model):
        raise ValueError(f"model must not be batched, but has batch shape {model.batch_shape}.")
    check_tensor("bounds", bounds)
    if bounds.ndim != 2 or len(bounds) != 2 or bounds.shape[1] < 2:
        raise ValueError(f"bounds must be 2 x (d + 1), but has shape {tuple(bounds.shape)}.")
    if hasattr(model, "_architecture"):
        check_columns("bounds", bounds, model._architecture.dims + 1)
    check_finite("bounds", bounds)
    if (bounds[0] > bounds[1]).any():
        raise ValueError("bounds are reversed: the first row must hold the lower ones.")
    check_count("fraction_dim", fraction_dim, -bounds.shape[1], bounds.shape[1] - 1)
    check_fractions("The fraction's column of bounds", bounds[:, fraction_dim])
