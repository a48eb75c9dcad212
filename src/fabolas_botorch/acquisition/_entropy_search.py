"""FABOLAS's acquisition function, for BoTorch's optimisers."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import torch
from botorch.acquisition import AcquisitionFunction
from botorch.acquisition.objective import PosteriorTransform, ScalarizedPosteriorTransform
from botorch.models.model import Model
from torch import Tensor

from fabolas_botorch._checks import check_count, check_seconds
from fabolas_botorch._chunks import check_memory, over_runs, with_runs
from fabolas_botorch._columns import FractionDim
from fabolas_botorch._engine.latent import LatentPosterior
from fabolas_botorch._groups import take
from fabolas_botorch._random import Random
from fabolas_botorch._tensor_checks import check_all, check_columns, finite
from fabolas_botorch.acquisition import _cost
from fabolas_botorch.acquisition._arguments import as_configurations, check_model, columns_of
from fabolas_botorch.acquisition._constrained_gain import ConstrainedGain
from fabolas_botorch.acquisition._domain import Box, Constraint, Listed
from fabolas_botorch.acquisition._gain import InformationGain
from fabolas_botorch.acquisition._improvement import improvement_over
from fabolas_botorch.acquisition._outputs import OutcomeConstraint, Outputs
from fabolas_botorch.acquisition._representers import search_pool
from fabolas_botorch.models._latent import GenericPosterior, latent_posterior
from fabolas_botorch.models._loss import moving_optimum_of
from fabolas_botorch.models._members import run_shape, training_inputs
from fabolas_botorch.models._translate import behaves_as
from fabolas_botorch.models._warp import is_of_losses


class EntropySearchPerCost(AcquisitionFunction):
    """α(x, s) = E_y[KL(p_min after y at (x, s) ‖ p_min now)] / (c(x, s) + c_overhead).

    This is the information that a trial gives about the best configuration on the full data, for
    each second that it takes (Klein et al., 2017). p_min is the probability that each of some
    configurations, the representers, is that best one.

    It reads both models when it is built, so build a new one after each fit or edit. If they are a
    batch of B runs, it maps `C x B x 1 x (d + 1)` to `C x B`, and each has its own representers.
    A run whose model cannot be factorised gets NaN.

    Integers and categories need no argument if the model has a rounding or one-hot input transform,
    or a `CategoricalKernel`.

    On a GPU, sampling, representers, fantasies and the candidate search stay on the device, in
    chunks sized to its memory. Where Triton is installed, no gradient is needed and there are no
    `constraints`, the innermost loop is one fused kernel. If that does not compile, there is one
    warning.

    Args:
        model: Any single-output BoTorch GP over (x, s); a point estimate or an ensemble. With
            `constraints`, it is a `ModelListGP` of those, whose first output is the objective.
        cost_model: A BoTorch model whose posterior mean is in seconds, a function from
            `... x (d + 1)` to seconds `...`, or None for one second everywhere.
        bounds: `2 x (d + 1)`, including the range of s.
        overhead: c_overhead, the optimiser's own seconds per step. "auto" grows with the seconds
            that have been spent, so that the trials grow too. It is 0 without a `cost_model`.
        maximize: Whether larger values of the model are better. By default they are, except for a
            model from `FabolasModel.for_losses` that has no `posterior_transform`.
        representers: `R x d` or `B x R x d` configurations, without s. By default some are drawn,
            in proportion to their expected improvement at s = 1, and rounded as the model's input
            transform rounds.
        candidate_set: `N x d`: the valid configurations, from which to draw the representers.
        inequality_constraints: As for `optimize_acqf`. The representers meet them at s = 1.
        constraints: Functions from `... x m` outputs to `...` values, which are at most 0 where a
            configuration is feasible on the full data, as in BoTorch. p_min is then of the best
            feasible one, or if none is, of the nearest. A trial tells all the outputs. The
            functions see them in their own units, and a `FabolasCostModel` can be among the models.
        posterior_transform: Turns the model's outputs into the one that is optimised.
        num_samples: Posterior draws for each member of the ensemble. By default 1,024, or 512 for
            each of more than 8 members, whose errors average out.
        num_fantasies: Quadrature nodes for the expectation over y. By default 12, and more with
            over 1,024 draws. With m constrained outputs, it is m times as many.
        pool_members: Whether an ensemble counts as one Gaussian with its mean and covariance, so
            that a trial also earns what it tells about the hyperparameters. Otherwise α is averaged
            over the members. By default it is true if the model has a `MovingOptimumKernel`.
        X_pending: `m x (d + 1)` or `B x m x (d + 1)` points whose results are awaited.
        fraction_dim: The column of s, or several. By default the model's own, or else the last.
        seed: Repeats the draws. By default it comes from torch's global generator.

    Example:
        >>> import torch
        >>> from fabolas_botorch import EntropySearchPerCost, FabolasCostModel, FabolasModel
        >>> train_X = torch.rand(10, 3, dtype=torch.float64)
        >>> model = FabolasModel(train_X, train_X[:, :1])
        >>> cost_model = FabolasCostModel(train_X, 60 * train_X[:, -1:])
        >>> bounds = train_X.new_tensor([[0, 0, 1 / 64], [1, 1, 1]])
        >>> acqf = EntropySearchPerCost(model, cost_model, bounds)
        >>> acqf(train_X[:5, None]).shape
        torch.Size([5])
    """

    def __init__(
        self,
        model: Model,
        cost_model: _cost.CostModel,
        bounds: Tensor,
        overhead: float | Literal["auto"] = "auto",
        maximize: bool | None = None,
        *,
        representers: Tensor | None = None,
        candidate_set: Tensor | None = None,
        inequality_constraints: Sequence[Constraint] | None = None,
        constraints: Sequence[OutcomeConstraint] | None = None,
        posterior_transform: PosteriorTransform | None = None,
        num_representers: int = 50,
        num_samples: int | None = None,
        num_fantasies: int | None = None,
        pool_members: bool | None = None,
        X_pending: Tensor | None = None,
        fraction_dim: FractionDim | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(model)
        self._runs = runs = run_shape(model)
        self._outputs = None if not constraints else Outputs(model, constraints)
        if self._outputs is not None:
            if posterior_transform is not None:
                raise ValueError(
                    "constraints take the outputs as they are: drop posterior_transform."
                )
            model = self._outputs.models[0]
        check_model(model, posterior_transform)
        self._columns = columns = columns_of(model, cost_model, bounds, fraction_dim)
        check_count("num_representers", num_representers, least=2)
        if num_samples is None:
            num_samples = 1024 if model.batch_shape.numel() <= 8 * runs.numel() else 512
        check_count("num_samples", num_samples, least=2)
        if num_fantasies is None:  # More draws resolve sharper observations, which need more nodes.
            num_fantasies = max(12, round(12 * (num_samples / 1024) ** 0.5))
            num_fantasies *= len(self._outputs.models) if self._outputs else 1
        check_count("num_fantasies", num_fantasies, least=2)
        if maximize is None:
            maximize = posterior_transform is not None or not is_of_losses(model)
        self.cost_model, self.maximize = cost_model, maximize
        self._seconds = _cost.seconds_of(cost_model)
        self._posterior, self._upwards = (
            (self._outputs.posteriors[0], maximize)
            if self._outputs
            else _objective(model, posterior_transform, maximize)
        )
        if pool_members or (pool_members is None and moving_optimum_of(model) is not None):
            self._outputs = self._outputs and self._outputs.pooled()
            self._posterior = self._posterior.pooled()
        self._random = Random(seed, bounds.device, runs)
        self._num_samples, self._num_fantasies = num_samples, num_fantasies
        if overhead == "auto" and cost_model is None:
            overhead = 0.0  # Where all trials cost the same, no overhead changes the choice.
        elif overhead == "auto":
            spent = _cost.seconds_seen(cost_model, _tried(model, bounds))
            overhead = _cost.growing_overhead(spent if runs else float(spent), len(columns.config))
        else:
            check_seconds('overhead, unless it is "auto",', overhead)
        self.overhead: Any = overhead
        doubles = 4 * model.batch_shape.numel() * num_samples * num_representers
        check_memory(
            "The draws", doubles, bounds.device, "Take fewer runs, or a lower num_samples."
        )
        if representers is None:
            domain = self._domain(bounds, candidate_set, inequality_constraints or [])
            representers = self._draw_representers(domain, _tried(model, bounds), num_representers)
        elif candidate_set is not None or inequality_constraints:
            raise ValueError(
                "candidate_set and inequality_constraints say where to draw representers, so they "
                "cannot be given together with representers."
            )
        representers = as_configurations("representers", representers, columns, runs).to(bounds)
        self.representers = with_runs("representers", representers, runs)
        self.set_X_pending(X_pending)

    @property
    def p_min(self) -> Tensor:
        """The probability that each of the `representers` is the best on the full data."""
        return self._gain.p_min.mean(0).to(self.representers)

    @property
    def X_pending(self) -> Tensor | None:
        """The points whose results are awaited. Assigning to it changes the values at once."""
        return self._pending

    @X_pending.setter
    def X_pending(self, X: Tensor | None) -> None:
        # BoTorch's wrappers assign to this, and do not call `set_X_pending`.
        if X is not None:
            check_columns("X_pending", X, len(self._columns))
            check_all(finite("X_pending", X))
        self._pending = None if X is None else X.detach()
        self._gain = self._gain_given(self._pending)

    def forward(self, X: Tensor) -> Tensor:
        """Return α in nats per second, from `batch_shape x 1 x (d + 1)` to `batch_shape`."""
        gain = self.information_gain(X)
        seconds = over_runs(self._seconds, X, self._runs).sum(-1)
        return _cost.per_second(gain, seconds, X.shape[-2] * self.overhead).to(X)

    def information_gain(self, X: Tensor) -> Tensor:
        """Return the numerator of α in nats, with the shapes of `forward`.

        It also takes one finished batch, `q x (d + 1)`, and adds up what each point would tell
        with those before it pending.
        """
        check_columns("X", X, len(self._columns))
        if X.ndim == 2 and len(X) > 1 and not self._runs and not X.requires_grad:
            waiting = X[:0] if self._pending is None else self._pending.view(-1, X.shape[-1])
            gains = (
                self._gain_given(torch.cat([waiting, X[:i]]))(x[None]) for i, x in enumerate(X)
            )
            return torch.stack(list(gains)).sum(0).to(X)
        if X.ndim < 2 or X.shape[-2] != 1:
            raise ValueError(
                f"X must be batch_shape x 1 x (d + 1), but has shape {tuple(X.shape)}. "
                "For q > 1, call optimize_acqf with sequential=True."
            )
        return torch.atleast_1d(over_runs(self._gain, X, self._runs).squeeze(-1)).to(X)

    def _gain_given(self, pending: Tensor | None) -> InformationGain | ConstrainedGain:
        if pending is not None:
            pending = with_runs("X_pending", torch.atleast_2d(pending), self._runs)
            batches = pending.shape[: -2 - len(self._runs)].numel()
            pending = pending.reshape(batches, *self._runs, *pending.shape[-2:])
            pending = pending.movedim(0, -3).flatten(-3, -2)
        X = self._columns.at_target(self.representers)
        effort = self._upwards, self._num_samples, self._num_fantasies, self._random.seed
        if self._outputs is not None:
            return ConstrainedGain(self._outputs.given_pending(pending), X, *effort)
        return InformationGain(self._posterior.given_pending(pending), X, *effort)

    def _domain(
        self, bounds: Tensor, candidate_set: Tensor | None, constraints: Sequence[Constraint]
    ) -> Box | Listed:
        box = Box(bounds, self._columns, _first_gp(self.model), constraints)
        if candidate_set is None:
            return box
        listed = as_configurations("candidate_set", candidate_set, self._columns).to(bounds)
        return Listed(listed[box.is_feasible(listed)])

    @torch.no_grad()
    def _draw_representers(self, domain: Box | Listed, tried: Tensor, count: int) -> Tensor:
        at_target, size = self._columns.at_target, max(256, count)
        known = domain.valid(self._columns.config_of(tried))
        known = known if known.numel() else domain.sample(size, self._random)
        if known.numel() == 0:
            raise ValueError("No valid configuration meets the inequality_constraints at s = 1.")
        mean = self._posterior.marginals(at_target(known)).mean.mean(0)
        order = mean.argsort(dim=-1, descending=self._upwards, stable=True)
        unlikely = self._log_chance(at_target(take(known, order))) < math.log(0.5)
        ranked = take(known, take(order, unlikely.argsort(dim=-1, stable=True)))
        best = at_target(ranked[..., :1, :])
        improvement = improvement_over(best, self._posterior, self._upwards)

        def score(configs: Tensor) -> Tensor:
            # Until some configuration is feasible, any that is would be an improvement.
            X = at_target(configs)
            return improvement(X).where(~unlikely.all(-1, keepdim=True), 0.0) + self._log_chance(X)

        pool = search_pool(domain, ranked, score, size, self._random)
        return pool.representers(count, self._random)

    def _log_chance(self, X: Tensor) -> Tensor:
        """Return the log of the probability that each point meets the `constraints`."""
        return self._outputs.log_chance(X) if self._outputs else torch.zeros_like(X[..., 0])


def _objective(
    model: Model, transform: PosteriorTransform | None, maximize: bool
) -> tuple[LatentPosterior, bool]:
    """Return the posterior of what is optimised, and whether more of that is better."""
    if transform is None:
        return latent_posterior(model), maximize
    if behaves_as(transform) is ScalarizedPosteriorTransform and transform.weights.numel() == 1:
        is_rising = bool(transform.weights > 0)  # Only the weight's sign matters.
        return latent_posterior(model), maximize == is_rising
    return GenericPosterior(partial(model.posterior, posterior_transform=transform)), maximize


def _first_gp(model: Any) -> Any:
    return model.models[0] if hasattr(model, "models") else model


def _tried(model: Model, bounds: Tensor) -> Tensor:
    """Return the model's training points, or none if it does not keep them."""
    gp = _first_gp(model)
    return training_inputs(gp).to(bounds) if hasattr(gp, "train_inputs") else bounds[:0]
