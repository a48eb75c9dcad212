"""What the loss and cost models share: the kernel, the mean and the noise."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, Self

import torch
from botorch.models import SingleTaskGP
from botorch.models.transforms.input import InputTransform
from botorch.utils.datasets import SupervisedDataset
from gpytorch.constraints import Positive
from gpytorch.kernels import Kernel, MaternKernel, ProductKernel
from gpytorch.likelihoods import FixedNoiseGaussianLikelihood, Likelihood
from gpytorch.means import Mean
from gpytorch.priors import Prior
from torch import Tensor

from fabolas_botorch._checks import check_finite, check_fractions, check_tensor
from fabolas_botorch._fidelities import Columns, FractionDim
from fabolas_botorch.kernels import ResidualKernel, SubsetKernel
from fabolas_botorch.kernels._bases import AnyBasis
from fabolas_botorch.models._ensemble import EnsembleMixin
from fabolas_botorch.models._keep_fraction import keeping_fraction
from fabolas_botorch.models._modules import BasisMean, ConfigKernel, SubsetLikelihood, SubsetNoise
from fabolas_botorch.models._priors import DefaultPriors, centred


def check_training_data(
    train_X: Tensor, fraction_dim: FractionDim, **targets: Tensor | None
) -> Columns:
    check_tensor("train_X", train_X)
    if train_X.ndim < 2 or train_X.shape[-1] < 2 or train_X.shape[-2] < 1:
        raise ValueError(
            "train_X must be n x (d + 1), a configuration and a fraction in each row, "
            f"but has shape {tuple(train_X.shape)}."
        )
    check_finite("train_X", train_X)
    for name, values in targets.items():
        if values is None:
            continue
        check_tensor(name, values)
        if values.shape[:-1] != train_X.shape[:-1]:
            raise ValueError(
                f"{name} must be n x 1 (or n x m), with a row for each of train_X "
                f"{tuple(train_X.shape)}, but has shape {tuple(values.shape)}."
            )
        check_finite(name, values)
    columns = Columns.of(fraction_dim, train_X.shape[-1])
    for column in columns.fidelities:
        check_fractions(f"Column {column} of train_X", train_X[..., column])
    return columns


class SubsetGP(EnsembleMixin, SingleTaskGP):
    """A kernel in x times a `SubsetKernel` in each fidelity, with a mean and a noise in those."""

    _supports_batched_models = False  # BoTorch's converters between lists and batches
    _original_train_inputs: Tensor | None

    def __init__(
        self,
        train_X: Tensor,
        train_Y: Tensor,
        train_Yvar: Tensor | None,
        outcome_transform: Any,
        input_transform: InputTransform | None,
        *,
        columns: Columns,
        basis: AnyBasis,
        residual: bool = False,
        covar_module: Kernel | None = None,
        mean_module: Mean | None = None,
        likelihood: Likelihood | None = None,
    ) -> None:
        input_transform = keeping_fraction(input_transform, columns, train_X)
        seen = columns if input_transform is None else input_transform.after
        parts = _Parts(train_X, self.get_batch_dimensions(train_X, train_Y)[1], seen, basis)
        in_x = parts.matern() if covar_module is None else ConfigKernel(covar_module, seen.config)
        in_s = [parts.kernel_in(column, residual) for column in seen.fidelities]
        if likelihood is None and train_Yvar is None:
            likelihood = parts.likelihood()
        super().__init__(
            train_X,
            train_Y,
            train_Yvar,
            likelihood=likelihood,
            covar_module=ProductKernel(in_x, *in_s),
            mean_module=parts.mean() if mean_module is None else mean_module,
            outcome_transform=outcome_transform,
            input_transform=input_transform,
        )
        first, *others = columns.fidelities
        self.fraction_dim = [first, *others] if others else first

    @classmethod
    def construct_inputs(
        cls,
        training_data: SupervisedDataset,
        fidelity_features: list[int] | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """The constructor's arguments, from what Ax passes."""
        if not fidelity_features:
            raise ValueError(
                "fidelity_features must name the fraction's column: in Ax, mark that parameter "
                "with is_fidelity=True."
            )
        inputs = super().construct_inputs(training_data)
        return inputs | {"fraction_dim": fidelity_features} | options

    def subset_output(self, idcs: list[int]) -> Self:
        """BoTorch's own would mistake the priors for batched parameters."""
        model = deepcopy(self)
        if idcs == list(range(self.num_outputs)):
            return model
        kept, batch = idcs if len(idcs) > 1 else idcs[0], self._aug_batch_shape
        outputs = (*[slice(None)] * (len(batch) - 1), kept)
        X, y = self.train_inputs[0][outputs], self.train_targets[outputs]
        model._num_outputs, model._aug_batch_shape = len(idcs), y.shape[:-1]
        model.set_train_data(X, y, strict=False)
        for part in (model.covar_module, model.mean_module, model.likelihood):
            _keep_outputs(part, batch, outputs, y.shape[:-1])
        if self._original_train_inputs is not None:
            model._original_train_inputs = self._original_train_inputs[outputs]
        if hasattr(self, "outcome_transform"):
            model.outcome_transform = self.outcome_transform.subset_output(idcs)
        if isinstance(self.likelihood, FixedNoiseGaussianLikelihood):
            model.likelihood.noise = self.likelihood.noise_covar.noise[outputs]
        return model

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> None:
        """Where the state holds nothing of a learnable basis, the basis stays as it is."""
        of_basis = {key: value for key, value in self.state_dict().items() if ".basis." in key}
        super().load_state_dict({**of_basis, **state_dict}, *args, **kwargs)


class _Parts:
    """Makes the default modules, with each parameter at the centre of its prior."""

    def __init__(
        self, like: Tensor, batch_shape: torch.Size, columns: Columns, basis: AnyBasis
    ) -> None:
        self.priors, self.batch_shape = DefaultPriors(like), batch_shape
        self.columns, self.basis = columns, basis

    def matern(self) -> Kernel:
        dims = len(self.columns.config)
        prior = self.priors.lengthscale(dims)
        kernel = MaternKernel(
            nu=2.5,
            ard_num_dims=dims,
            active_dims=self.columns.config,
            batch_shape=self.batch_shape,
            lengthscale_prior=prior,
            lengthscale_constraint=Positive(transform=torch.exp, inv_transform=torch.log),
        )
        return centred(kernel, raw_lengthscale=prior)

    def kernel_in(self, column: int, residual: bool) -> Kernel:
        placement = {"active_dims": [column], "batch_shape": self.batch_shape}
        diagonal = self.priors.log_diagonal(self.basis.size)
        below = self.priors.off_diagonal(self.basis.size)
        subset = SubsetKernel(self.basis, None, diagonal, below, **placement)
        subset = centred(subset, log_diagonal=diagonal, off_diagonal=below)
        if not residual:
            return subset
        prior = self.priors.log_residual()
        return subset + centred(ResidualKernel(self.basis, prior, **placement), log_variance=prior)

    def mean(self) -> Mean:
        fidelities = self.columns.fidelities
        prior = self.priors.mean_weights(self.basis.size * len(fidelities))
        return centred(BasisMean(self.basis, fidelities, prior, self.batch_shape), weights=prior)

    def likelihood(self) -> Likelihood:
        fidelities = self.columns.fidelities
        prior = self.priors.noise_weights(len(fidelities))
        noise = SubsetNoise(self.basis, fidelities, prior, self.batch_shape)
        return SubsetLikelihood(centred(noise, weights=prior))


def _keep_outputs(module: Any, batch: torch.Size, outputs: tuple, kept: torch.Size) -> None:
    for name, parameter in list(module.named_parameters(recurse=False)):
        if parameter.shape[: len(batch)] == batch:
            values = parameter.detach()[outputs].clone()
            setattr(module, name, torch.nn.Parameter(values, parameter.requires_grad))
    if getattr(module, "batch_shape", None) == batch:
        module.batch_shape = kept
    for name, child in module.named_children():
        if name != "basis" and not isinstance(child, Prior):  # all outputs share those
            _keep_outputs(child, batch, outputs, kept)
