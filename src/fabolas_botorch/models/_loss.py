"""The model of the loss, or of any score, over (x, s)."""

from typing import Any, Self

from botorch.models.transforms import ChainedOutcomeTransform, Standardize
from botorch.models.transforms.input import InputTransform
from botorch.models.transforms.outcome import OutcomeTransform
from botorch.utils.types import DEFAULT
from gpytorch.kernels import Kernel, ProductKernel
from gpytorch.likelihoods import Likelihood
from gpytorch.means import Mean
from torch import Tensor

from fabolas_botorch._fidelities import Columns, FractionDim
from fabolas_botorch.kernels import ResidualKernel
from fabolas_botorch.kernels._bases import (
    BasisFunction,
    CostBasis,
    LossBasis,
    as_basis,
    epsilon_for,
)
from fabolas_botorch.models._base import SubsetGP, check_training_data
from fabolas_botorch.models._breakdowns import BreakdownKernel, rise
from fabolas_botorch.models._frontier import FrontierWarp
from fabolas_botorch.models._keep_fraction import keeping_fraction
from fabolas_botorch.models._modules import BowlMean, NearbyKernel
from fabolas_botorch.models._priors import DefaultPriors, centred

DIVERGENCE = 0.5  # a rise of a learning curve that is no noise, in wide gaps


class FabolasModel(SubsetGP):
    """A `SingleTaskGP` with the kernel Matérn52(x, x') · φ(s)ᵀ Σ φ(s').

    `fit_gpytorch_mll` gives it a point estimate. `fit_mcmc` makes it an ensemble, whose posterior
    has the members in dimension −3. The defaults are the paper's; the tuner uses `for_losses`.

    Args:
        train_X: `batch_shape x n x (d + 1)`: a configuration in the unit cube, and the plain
            fraction s in [0, 1].
        train_Y: `batch_shape x n x m`.
        train_Yvar: Known noise variances, shaped as `train_Y`. Without them the model learns a
            noise that depends on s.
        outcome_transform: `Standardize` by default, which the priors assume.
        input_transform: Applied to every column but s.
        fraction_dim: The column of s, or the columns of several fidelities. Each is in [0, 1], with
            its target at 1, and has a factor φᵀΣφ of its own.
        basis: φ; `LossBasis` by default. A function of your own maps plain fractions `...` to
            features `... x k`. The parameters of a `torch.nn.Module` are learned.
        log_scale: Whether s enters on a log scale. A `Basis` object carries its own choice.
        residual: Whether to add a `ResidualKernel` to the kernel in s.
        covar_module: The kernel in x, in place of Matérn 5/2. It sees the configuration's columns.
        mean_module: In place of φ(s)ᵀw. It sees all columns.
        likelihood: In place of the noise that depends on s.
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
        columns = check_training_data(train_X, fraction_dim, train_Y=train_Y, train_Yvar=train_Yvar)
        if train_Yvar is not None and (train_Yvar < 0).any():
            raise ValueError("train_Yvar holds variances, which cannot be negative.")
        if train_Yvar is not None and likelihood is not None:
            raise ValueError("train_Yvar and likelihood each set the noise: give one of them.")
        super().__init__(
            train_X,
            train_Y,
            train_Yvar,
            outcome_transform,
            input_transform,
            columns=columns,
            basis=as_basis(LossBasis(log_scale=log_scale) if basis is None else basis, log_scale),
            residual=residual,
            covar_module=covar_module,
            mean_module=mean_module,
            likelihood=likelihood,
        )

    @classmethod
    def for_losses(
        cls,
        train_X: Tensor,
        train_loss: Tensor,
        *,
        input_transform: InputTransform | None = None,
        fraction_dim: FractionDim = -1,
        covar_module: Kernel | None = None,
    ) -> Self:
        """The tuner's model of validation losses, where lower is better.

        What is Gaussian is the log of a loss's gap above the lowest learning curve seen, and it has
        two `ResidualKernel`s. Its `posterior` is in the units of `train_loss`, and so is skewed.

        Args:
            train_X, input_transform, fraction_dim, covar_module: As for the constructor.
            train_loss: `n x 1`, of any sign and size.
        """
        columns = check_training_data(train_X, fraction_dim, train_loss=train_loss)
        if train_loss.shape[1:] != (1,):
            raise ValueError(f"train_loss must be n x 1, but has shape {tuple(train_loss.shape)}.")
        input_transform = keeping_fraction(input_transform, columns, train_X)
        seen = columns if input_transform is None else input_transform.after
        X = train_X if input_transform is None else input_transform(train_X)
        basis = CostBasis(epsilon=epsilon_for(columns.fidelities_of(train_X)))
        prior = DefaultPriors(train_X).bowl_weights(len(columns.fidelities))
        warp = FrontierWarp([columns, seen])
        model = cls(
            train_X,
            train_loss,
            outcome_transform=standardised(warp),
            input_transform=input_transform,
            fraction_dim=fraction_dim,
            basis=basis,
            residual=True,
            covar_module=covar_module,
            mean_module=centred(BowlMean(basis, seen, X, prior), weights=prior),
        )
        model.covar_module = model.covar_module + _own_effect(seen, basis, train_X)
        height, distance = rise(X, seen, warp.in_wide_gaps(train_loss[:, 0]))
        # Until one configuration has been seen to diverge, a rise may be a cliff between two.
        if (height[distance == 0] > DIVERGENCE).any():
            model.covar_module += BreakdownKernel(X, height > DIVERGENCE, seen)
        return model


def _own_effect(columns: Columns, basis: CostBasis, like: Tensor) -> Kernel:
    """A part of a curve that only very close configurations share.

    Without it, a neighbour's full run would remove all doubt about a configuration.
    """
    prior = DefaultPriors(like).log_own_effect(len(columns.fidelities))
    in_s = (ResidualKernel(basis, prior, active_dims=[column]) for column in columns.fidelities)
    near = NearbyKernel(active_dims=columns.config)
    return ProductKernel(near, *(centred(k, log_variance=prior) for k in in_s)).to(like.device)


def standardised(warp: OutcomeTransform) -> ChainedOutcomeTransform:
    return ChainedOutcomeTransform(warp=warp, standardize=Standardize(1))
