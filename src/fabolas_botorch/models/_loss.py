"""The model of the loss, or of any score, over (x, s)."""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from botorch.models.transforms import ChainedOutcomeTransform, Standardize
from botorch.models.transforms.input import InputTransform
from botorch.models.transforms.outcome import OutcomeTransform
from botorch.utils.types import DEFAULT
from gpytorch.kernels import Kernel
from gpytorch.likelihoods import Likelihood
from gpytorch.means import Mean
from torch import Tensor

from fabolas_botorch._chunks import with_runs
from fabolas_botorch._columns import USUAL_WIDTH, Columns, FractionDim
from fabolas_botorch.kernels import MovingOptimumKernel
from fabolas_botorch.kernels._bases import (
    BasisFunction,
    CostBasis,
    LossBasis,
    as_basis,
    epsilon_for,
    highest_of,
)
from fabolas_botorch.models._alignment import aligned
from fabolas_botorch.models._base import SubsetGP, check_training_data
from fabolas_botorch.models._breakdowns import BreakdownKernel, find_breakdowns
from fabolas_botorch.models._defaults import Defaults
from fabolas_botorch.models._earlier_models import EarlierModels
from fabolas_botorch.models._frontier import FrontierWarp
from fabolas_botorch.models._gaps import GapWarp
from fabolas_botorch.models._keep_fraction import keeping_fraction
from fabolas_botorch.models._members import run_shape, training_inputs
from fabolas_botorch.models._transfer import AnyEarlier, add_earlier, prepared
from fabolas_botorch.models._trend import TrendWarp
from fabolas_botorch.models._warp import OutcomeWarp


class FabolasModel(SubsetGP):
    """A `SingleTaskGP` with the kernel Matérn52(x, x') · φ(s)ᵀ Σ φ(s') of Klein et al. (2017).

    `fit_gpytorch_mll` gives it a point estimate. `fit_mcmc` makes it an ensemble, whose posterior
    has the members in dimension −3. The defaults are the paper's; the tuner uses `for_losses`.

    Args:
        train_X: A `batch_shape x n x (d + 1)` tensor. Each point is a configuration in the unit
            cube, and the plain fraction s in [0, 1].
        train_Y: A `batch_shape x n x m` tensor of observations.
        train_Yvar: Known noise variances, shaped as `train_Y`. Without them, the model learns a
            noise that depends on s.
        outcome_transform: By default it is `Standardize`, which the priors assume.
        input_transform: A transform of all d + 1 columns, after which s is restored.
        fraction_dim: The column of s, or the columns of several fidelities. Each is in [0, 1], with
            its target at 1, and has a factor φᵀΣφ of its own.
        basis: φ, by default a `LossBasis`. A function of your own maps plain fractions `...` to
            features `... x k`. The parameters of a `torch.nn.Module` are learned.
        log_scale: Whether s enters on a log scale. A `Basis` object carries its own choice.
        residual: Whether to add a `ResidualKernel` to the kernel in s.
        covar_module: The kernel in x, in place of Matérn 5/2. It sees the configuration's columns.
        mean_module: The mean, in place of φ(s)ᵀw. It sees all columns.
        likelihood: The likelihood, in place of Gaussian noise that depends on s.

    Example:
        >>> import torch
        >>> from fabolas_botorch import FabolasModel
        >>> train_X = torch.rand(10, 3, dtype=torch.float64)  # Two parameters, then the fraction.
        >>> model = FabolasModel(train_X, train_Y=train_X.sum(-1, keepdim=True))
        >>> model.posterior(train_X[:4]).mean.shape
        torch.Size([4, 1])
    """

    def __init__(
        self,
        train_X: Tensor,
        train_Y: Tensor,
        train_Yvar: Tensor | None = None,
        outcome_transform: Any = DEFAULT,
        input_transform: InputTransform | None = None,
        *,
        fraction_dim: FractionDim = -1,
        basis: BasisFunction | None = None,
        log_scale: bool = True,
        residual: bool = False,
        covar_module: Kernel | None = None,
        mean_module: Mean | None = None,
        likelihood: Likelihood | None = None,
    ) -> None:
        targets = {"train_Y": train_Y, "train_Yvar": train_Yvar}
        columns = check_training_data(train_X, fraction_dim, highest_of(basis), **targets)
        if train_Yvar is not None and likelihood is not None:
            raise ValueError("train_Yvar and likelihood each set the noise: give one of them.")
        basis = as_basis(LossBasis(log_scale=log_scale) if basis is None else basis, log_scale)
        data = train_X, train_Y, train_Yvar, outcome_transform, input_transform
        super().__init__(*data, columns, basis, residual, covar_module, mean_module, likelihood)

    def condition_on_observations(self, X: Tensor, Y: Tensor, **kwargs: Any) -> Self:
        """Return a model that has also seen Y at X, with the same hyperparameters and scale."""
        conditioned, runs = super().condition_on_observations(X, Y, **kwargs), run_shape(self)
        if X.ndim <= 2 + len(runs):  # A batch of fantasies has no one largest size.
            for warp in conditioned.modules():
                if isinstance(warp, GapWarp):
                    warp.count_as_seen(with_runs("X", X, runs))
        return conditioned

    @classmethod
    def for_losses(
        cls,
        train_X: Tensor,
        train_loss: Tensor,
        *,
        input_transform: InputTransform | None = None,
        fraction_dim: FractionDim = -1,
        covar_module: Kernel | None = None,
        earlier: AnyEarlier = None,
    ) -> Self:
        """Build the tuner's model of validation losses, where lower is better.

        The Gaussian process is of the log of each loss's gap above the lowest learning curve seen,
        and lets curves cross. `posterior` is in the units of `train_loss`, and so is skewed.

        Args:
            train_X: A `batch_shape x n x (d + 1)` tensor of configurations and fractions. Each run
                of a batch gets the model that it would get alone.
            train_loss: A `batch_shape x n x 1` tensor of losses, of any sign and size.
            input_transform: A transform of all d + 1 columns, after which s is restored.
            fraction_dim: The column of s, or the columns of several fidelities.
            covar_module: The kernel in x, in place of Matérn 5/2.
            earlier: `EarlierModels`, or a list of fitted models of this kind, for related tasks.
                The fit learns how far to trust each: the last of `mean_module.weights` are theirs.

        Returns:
            A model that has not been fitted yet.

        Example:
            >>> import torch
            >>> from fabolas_botorch import FabolasModel
            >>> train_X = torch.tensor([[0.3, 0.01], [0.3, 0.1], [0.7, 0.1]], dtype=torch.float64)
            >>> model = FabolasModel.for_losses(train_X, train_X.new_tensor([[0.4], [0.2], [0.3]]))
            >>> model.posterior(train_X.new_tensor([[0.3, 1.0]])).mean.item() < 0.2
            True
        """
        columns = check_training_data(train_X, fraction_dim, train_loss=train_loss)
        input_transform = keeping_fraction(input_transform, columns, train_X)
        seen = columns if input_transform is None else input_transform.after
        X = train_X if input_transform is None else input_transform(train_X)
        basis = CostBasis(epsilon=epsilon_for(columns.fidelities_of(train_X)))
        runs = train_X.shape[:-2]
        default, warp = Defaults(train_X, seen, basis, runs), FrontierWarp([columns, seen])
        model = cls(
            train_X,
            train_loss,
            outcome_transform=standardised(warp, runs),
            input_transform=input_transform,
            fraction_dim=fraction_dim,
            basis=basis,
            residual=True,
            covar_module=covar_module,
            mean_module=default.bowl_mean(X),
        )
        model.covar_module += default.short_range_kernel()
        broken, certain = find_breakdowns(X, seen, warp.in_wide_gaps(train_loss[..., 0]))
        bumps = None
        # Until one is certain, a rise may only be a cliff between two configurations.
        if (broken := broken & certain.any(-1, keepdim=True)).any():
            bumps = BreakdownKernel(X, broken, seen)
        if earlier is not None:
            _add_earlier_losses(model, prepared(earlier, model), train_X, train_loss)
        if bumps is not None:
            model.covar_module += bumps
        return model

    @classmethod
    def for_scales(
        cls,
        train_X: Tensor,
        train_loss: Tensor,
        *,
        widths: Sequence[float] | None = None,
        fraction_dim: FractionDim = -1,
        earlier: AnyEarlier = None,
    ) -> Self:
        """Build the tuner's model of losses for a target that is too large to train.

        The Gaussian process is of the log of each loss's gap above a trend in the scales, and has
        a `MovingOptimumKernel`, which is `model.moving_optimum`. Each of its exponents has the
        prior N(0, 0.5²). `posterior` is in the units of `train_loss`, where lower is better.

        Args:
            train_X: A `batch_shape x n x (d + F)` tensor of configurations in the unit cube, and
                scales divided by their targets. A scale may lie on either side of 1.
            train_loss: A `batch_shape x n x 1` tensor of losses, of any sign and size.
            widths: For each parameter, log(upper / lower) if it is on a log scale, or infinity if
                it cannot move, as a category cannot. By default, each spans a factor of 100.
            fraction_dim: The column of the scale, or the columns of several.
            earlier: `EarlierModels`, or a list of fitted models of this kind, for related tasks.

        Returns:
            A model that has not been fitted yet.

        Example:
            >>> import torch
            >>> from fabolas_botorch import FabolasModel, fit_mcmc
            >>> x, s = torch.linspace(0, 1, 7).double(), 0.5 ** torch.arange(4, 7).double()
            >>> train_X = torch.cartesian_prod(x, s)
            >>> best_x = 0.2 - 0.1 * train_X[:, 1:].log()
            >>> train_loss = 1 + (train_X[:, :1] - best_x) ** 2
            >>> model = FabolasModel.for_scales(train_X, train_loss, widths=[5.0], fraction_dim=1)
            >>> report = fit_mcmc(model, num_draws=4, seed=0)
            >>> round(model.moving_optimum.exponents.mean().item(), 1)  # It is −0.1 · 5.
            -0.5
        """
        columns = check_training_data(train_X, fraction_dim, math.inf, train_loss=train_loss)
        widths = [USUAL_WIDTH] * len(columns.config) if widths is None else list(map(float, widths))
        if len(widths) != len(columns.config) or not all(width > 0 for width in widths):
            raise ValueError(
                f"widths must have a positive number for each of {len(columns.config)} parameters, "
                f"not {widths!r}."
            )
        basis = CostBasis(epsilon=epsilon_for(columns.fidelities_of(train_X)), highest=math.inf)
        runs = train_X.shape[:-2]
        default = Defaults(train_X, columns, basis, runs)
        model = cls(
            train_X,
            train_loss,
            outcome_transform=standardised(TrendWarp(columns), runs),
            fraction_dim=fraction_dim,
            basis=basis,
            mean_module=default.level_mean(),
        )
        model.covar_module = default.moving_optimum(widths)
        add_earlier(model, earlier)
        return model

    @property
    def moving_optimum(self) -> MovingOptimumKernel | None:
        """The model's `MovingOptimumKernel`, if it has one, as a model from `for_scales` does."""
        return moving_optimum_of(self)

    @classmethod
    def for_outcomes(
        cls,
        train_X: Tensor,
        train_Y: Tensor,
        *,
        fraction_dim: FractionDim = -1,
        highest_fraction: float = 1.0,
        earlier: AnyEarlier = None,
    ) -> Self:
        """Build the tuner's model of an outcome that may be limited, such as a latency.

        The outcome may grow with the rows, fall or stay flat. One that is always positive is
        modelled by its log. `posterior` is in the units of `train_Y`.

        Args:
            train_X: A `batch_shape x n x (d + 1)` tensor of configurations and fractions.
            train_Y: A `batch_shape x n x 1` tensor of the outcome, of any sign and size.
            fraction_dim: The column of s, or the columns of several fidelities.
            highest_fraction: The largest s. Raise it for a scale with values above its target.
            earlier: `EarlierModels`, or a list of fitted models of this kind, for related tasks.

        Returns:
            A model that has not been fitted yet.

        Example:
            >>> import torch
            >>> from fabolas_botorch import FabolasModel
            >>> train_X = torch.tensor([[0.5, 4.0**-k] for k in (1, 2, 3)], dtype=torch.float64)
            >>> model = FabolasModel.for_outcomes(train_X, 8 * train_X[:, 1:].sqrt())
            >>> model.posterior(train_X.new_tensor([[0.5, 1.0]])).mean.item() > 6
            True
        """
        columns = check_training_data(train_X, fraction_dim, highest_fraction, train_Y=train_Y)
        if train_Y.shape[-1] != 1:
            raise ValueError("train_Y must have one column: build a model for each outcome.")
        epsilon = epsilon_for(columns.fidelities_of(train_X))
        basis = CostBasis(epsilon=epsilon, highest=highest_fraction)
        transform = standardised(OutcomeWarp(), train_X.shape[:-2])
        options = {"fraction_dim": fraction_dim, "basis": basis, "residual": True}
        model = cls(train_X, train_Y, None, transform, **options)  # type: ignore[arg-type]
        add_shared_growth(model)
        add_earlier(model, earlier)
        return model


def moving_optimum_of(model: Any) -> MovingOptimumKernel | None:
    """Return the first `MovingOptimumKernel` in any model, if it has one."""
    return next((m for m in model.modules() if isinstance(m, MovingOptimumKernel)), None)


def add_shared_growth(model: Any) -> None:
    """Put the doubt about how all configurations grow with the size into the kernel.

    In the mean's weights it would differ between members only, and each member would be sure of it.
    The acquisition would then see no worth in a large trial that settles it.
    """
    X, basis = training_inputs(model), model.mean_module.basis
    *_, standardise = model.outcome_transform.modules()
    columns = Columns.for_model(model, None, X.shape[-1])
    default = Defaults(X, columns, basis, X.shape[:-2])
    for column in columns.fidelities:
        model.covar_module += default.shared_growth(column, standardise.stdvs)


def _add_earlier_losses(model: Any, earlier: EarlierModels, X: Tensor, loss: Tensor) -> None:
    """Learn the scale again, with the help of the closest earlier run, and bring all runs in."""
    closest, transform = earlier.closest(X, loss[:, 0]), model.outcome_transform
    old_X, old_loss = aligned(earlier, closest, X, loss[:, 0])
    targets, _ = transform.train()(torch.cat([loss, old_loss[:, None]]), X=torch.cat([X, old_X]))
    model.set_train_data(targets=targets[: len(X), 0])
    add_earlier(model, earlier, closest)


def standardised(warp: OutcomeTransform, runs: Sequence[int] = ()) -> ChainedOutcomeTransform:
    """Return the warp followed by `Standardize`, which the priors assume."""
    return ChainedOutcomeTransform(
        warp=warp, standardize=Standardize(1, batch_shape=torch.Size(runs))
    )
