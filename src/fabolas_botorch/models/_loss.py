"""The model of the loss, or of any score, over (x, s)."""

from typing import Any

from botorch.acquisition.objective import PosteriorTransform
from botorch.models.transforms.input import InputTransform
from botorch.posteriors import GPyTorchPosterior, Posterior
from botorch.posteriors.fully_bayesian import GaussianMixturePosterior
from botorch.utils.types import DEFAULT
from torch import Tensor

from fabolas_botorch.kernels._bases import BasisFunction, LossBasis, as_basis
from fabolas_botorch.models._base import SubsetGP, check_training_data


class FabolasModel(SubsetGP):
    """A `SingleTaskGP` with the kernel Matérn52(x, x') · φ(s)ᵀ Σ φ(s').

    `fit_gpytorch_mll` gives it a point estimate. `fit_mcmc` makes it an ensemble, whose posterior
    has the members in dimension −3.

    Args:
        train_X: `batch_shape x n x (d + 1)`: a configuration in the unit cube, and the plain
            fraction s in [0, 1].
        train_Y: `batch_shape x n x m`.
        train_Yvar: Known noise variances, shaped as `train_Y`. Without them the model learns a
            noise that depends on s.
        outcome_transform: `Standardize` by default, which the priors assume.
        input_transform: Applied to every column but s.
        fraction_dim: The column of s.
        basis: φ; `LossBasis` by default. A function of your own maps plain fractions `...` to
            features `... x k`.
        log_scale: Whether s enters on a log scale. A `Basis` object carries its own choice.
        residual: Whether to add a `ResidualKernel` to the kernel in s.
    """

    def __init__(
        self,
        train_X: Tensor,
        train_Y: Tensor,
        train_Yvar: Tensor | None = None,
        outcome_transform: Any = DEFAULT,
        input_transform: InputTransform | None = None,
        *,
        fraction_dim: int = -1,
        basis: BasisFunction | None = None,
        log_scale: bool = True,
        residual: bool = False,
    ) -> None:
        check_training_data(train_X, train_Y=train_Y, train_Yvar=train_Yvar)
        if train_Yvar is not None and (train_Yvar < 0).any():
            raise ValueError("train_Yvar holds variances, which cannot be negative.")
        basis = as_basis(basis or LossBasis(log_scale=log_scale), log_scale)
        super().__init__(
            train_X,
            train_Y,
            train_Yvar,
            outcome_transform,
            input_transform,
            fraction_dim,
            basis,
            residual,
        )

    def posterior(
        self,
        X: Tensor,
        output_indices: list[int] | None = None,
        observation_noise: bool | Tensor = False,
        posterior_transform: PosteriorTransform | None = None,
    ) -> Posterior:
        if not self._is_ensemble:
            return super().posterior(X, output_indices, observation_noise, posterior_transform)
        if isinstance(observation_noise, Tensor) and observation_noise.ndim == X.ndim:
            observation_noise = observation_noise.unsqueeze(-3)
        members = super().posterior(
            X.unsqueeze(-3), output_indices, observation_noise, posterior_transform
        )
        if isinstance(members, GPyTorchPosterior):
            return GaussianMixturePosterior(members.distribution)
        return members  # no longer Gaussian, after a transform such as `Log`
