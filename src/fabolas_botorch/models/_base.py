"""What the loss and cost models share: their GPyTorch modules, and turning into an ensemble."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, Self

import torch
from botorch.models import SingleTaskGP
from botorch.models.transforms import Standardize
from botorch.models.transforms.input import InputTransform
from botorch.utils.datasets import SupervisedDataset
from gpytorch import Module
from gpytorch.constraints import Positive
from gpytorch.kernels import Kernel, MaternKernel
from gpytorch.priors import LogNormalPrior, NormalPrior
from torch import Tensor

from fabolas_botorch._checks import check_count, check_finite, check_fractions, check_tensor
from fabolas_botorch.kernels import Basis, ResidualKernel, SubsetKernel
from fabolas_botorch.models._evidence import Evidence
from fabolas_botorch.models._modules import BasisMean, KeepFraction, SubsetLikelihood, SubsetNoise
from fabolas_botorch.models._prior import Architecture
from fabolas_botorch.models._process import Process


def check_training_data(train_X: Tensor, **targets: Tensor | None) -> None:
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


class SubsetGP(SingleTaskGP):
    """Matérn 5/2 in x times `SubsetKernel` in s, with a mean and a noise that depend on s."""

    _supports_batched_models = False  # BoTorch's converters between lists and batches
    _original_train_inputs: Tensor | None
    _chains: Any = None  # where `fit_mcmc` left off

    def __init__(
        self,
        train_X: Tensor,
        train_Y: Tensor,
        train_Yvar: Tensor | None,
        outcome_transform: Any,
        input_transform: InputTransform | None,
        fraction_dim: int,
        basis: Basis,
        residual: bool,
    ) -> None:
        columns = train_X.shape[-1]
        check_count("fraction_dim", fraction_dim, -columns, columns - 1)
        column = fraction_dim % columns
        check_fractions(f"Column {column} of train_X", train_X[..., column])
        architecture = Architecture(columns - 1, basis, residual, learn_noise=train_Yvar is None)
        _, batch_shape = self.get_batch_dimensions(train_X, train_Y)
        others = [i for i in range(columns) if i != column]

        def prior(name: str, family: type = NormalPrior) -> Any:
            means, sd = architecture.priors[name]
            return family(train_X.new_tensor(means), train_X.new_full((len(means),), sd))

        in_x = MaternKernel(
            nu=2.5,
            ard_num_dims=columns - 1,
            active_dims=others,
            batch_shape=batch_shape,
            lengthscale_prior=prior("log_lengthscale", LogNormalPrior),
            lengthscale_constraint=Positive(transform=torch.exp, inv_transform=torch.log),
        )
        placement = {"active_dims": [column], "batch_shape": batch_shape}
        in_s = SubsetKernel(basis, None, prior("log_diagonal"), prior("off_diagonal"), **placement)
        if residual:
            in_s = in_s + ResidualKernel(basis, prior("log_residual"), **placement)
        likelihood = None
        if architecture.learn_noise:
            noise = SubsetNoise(basis, column, prior("noise_weights"), batch_shape)
            likelihood = SubsetLikelihood(noise)
        if input_transform is not None and not isinstance(input_transform, KeepFraction):
            input_transform = KeepFraction(input_transform, column)
        super().__init__(
            train_X,
            train_Y,
            train_Yvar,
            likelihood=likelihood,
            covar_module=in_x * in_s,
            mean_module=BasisMean(basis, column, prior("mean_weights"), batch_shape),
            outcome_transform=outcome_transform,
            input_transform=input_transform,
        )
        self.fraction_dim, self._architecture = column, architecture
        self._set_theta(architecture.prior_moments(train_X)[0].expand(*batch_shape, -1))

    @classmethod
    def construct_inputs(
        cls,
        training_data: SupervisedDataset,
        fidelity_features: list[int] | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """The constructor's arguments, from what Ax passes."""
        if not fidelity_features or len(fidelity_features) != 1:
            raise ValueError(
                "fidelity_features must name exactly one column, the fraction: in Ax, mark that "
                f"parameter with is_fidelity=True. Got {fidelity_features}."
            )
        inputs = super().construct_inputs(training_data)
        return inputs | {"fraction_dim": fidelity_features[0]} | options

    @property
    def batch_shape(self) -> torch.Size:
        if self._is_ensemble:
            return torch.broadcast_shapes(self._input_batch_shape, self.covar_module.batch_shape)
        return self._input_batch_shape

    def condition_on_observations(self, X: Tensor, Y: Tensor, **kwargs: Any) -> Self:
        if self.prediction_strategy is None:  # GPyTorch updates caches that only predicting makes
            self.posterior(X)
        if self._is_ensemble:
            if Y.ndim == X.ndim:  # one value for all members, not one each as in a fantasy
                Y = Y.unsqueeze(-3).expand(*Y.shape[:-2], self.batch_shape[-1], -1, -1)
            X = X.unsqueeze(-3).expand(*X.shape[:-2], self.batch_shape[-1], -1, -1)
        return super().condition_on_observations(X, Y, **kwargs)

    def subset_output(self, idcs: list[int]) -> Self:
        """BoTorch's own would mistake the priors for batched parameters."""
        model = deepcopy(self)
        if idcs == list(range(self.num_outputs)):
            return model
        kept = idcs if len(idcs) > 1 else idcs[0]
        X, y = self.train_inputs[0][..., kept, :, :], self.train_targets[..., kept, :]
        model._num_outputs, model._aug_batch_shape = len(idcs), y.shape[:-1]
        model.set_train_data(X, y, strict=False)
        model._set_theta(self._theta()[..., kept, :])
        if self._original_train_inputs is not None:
            model._original_train_inputs = self._original_train_inputs[..., kept, :, :]
        if hasattr(self, "outcome_transform"):
            model.outcome_transform = self.outcome_transform.subset_output(idcs)
        if not self._architecture.learn_noise:
            model.likelihood.noise = self.likelihood.noise[..., kept, :]
        return model

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> None:
        """Load a point estimate, or an ensemble of any size."""
        saved, own = state_dict.get("mean_module.weights"), self.mean_module.weights
        single = self.num_outputs == 1 and (self._is_ensemble or own.ndim == 1)
        if saved is not None and single and saved.shape[:-1] != own.shape[:-1]:
            self._set_samples(own.new_zeros(*saved.shape[:-1], self._theta().shape[-1]))
        super().load_state_dict(state_dict, *args, **kwargs)

    def _slots(self) -> dict[str, tuple[Module, str]]:
        """The module and the parameter that hold each block of θ."""
        kernels = {type(module): module for module in self.covar_module.modules()}
        slots = {
            "log_lengthscale": (kernels[MaternKernel], "raw_lengthscale"),
            "log_diagonal": (kernels[SubsetKernel], "log_diagonal"),
            "off_diagonal": (kernels[SubsetKernel], "off_diagonal"),
            "mean_weights": (self.mean_module, "weights"),
        }
        if self._architecture.residual:
            slots["log_residual"] = (kernels[ResidualKernel], "log_variance")
        if self._architecture.learn_noise:
            slots["noise_weights"] = (self.likelihood.noise_covar, "weights")
        return slots

    def _theta(self) -> Tensor:
        blocks = {name: getattr(*slot).detach() for name, slot in self._slots().items()}
        blocks["log_lengthscale"] = blocks["log_lengthscale"].squeeze(-2)
        return self._architecture.join(blocks)

    def _set_theta(self, theta: Tensor) -> None:
        blocks = self._architecture.split(theta.to(self.train_targets))
        blocks["log_lengthscale"] = blocks["log_lengthscale"].unsqueeze(-2)
        for name, (module, attribute) in self._slots().items():
            setattr(module, attribute, torch.nn.Parameter(blocks[name].contiguous().clone()))
        for module in self.covar_module.modules():
            if isinstance(module, Kernel):
                module.batch_shape = theta.shape[:-1]
        self._clear_cache()

    def _set_samples(self, theta: Tensor) -> None:
        """Become an ensemble of θ's rows, or a point estimate if θ is one vector."""
        X, y, noise = self._observations()
        self._set_theta(theta)
        self._is_ensemble = self._is_fully_bayesian = theta.ndim > 1
        # Conditioning gave each old member a copy of the data.
        self._input_batch_shape = self._aug_batch_shape = torch.Size()
        self.set_train_data(X, y, strict=False)
        if noise is not None:
            self.likelihood.noise = noise
        if self._original_train_inputs is not None:
            self._original_train_inputs = self._original_train_inputs.reshape(-1, *X.shape)[0]

    def _observations(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """X, y and the known noise, without an ensemble's dimension."""
        X, y = self.train_inputs[0], self.train_targets
        n = y.shape[-1]
        noise = None if self._architecture.learn_noise else self.likelihood.noise.reshape(-1, n)[0]
        return X.reshape(-1, *X.shape[-2:])[0], y.reshape(-1, n)[0], noise

    def _has_one_data_set(self) -> bool:
        """False for several outputs, batches of data and fantasies."""
        y = self.train_targets
        return y.ndim == 1 or (self._is_ensemble and y.ndim == 2 and bool((y == y[0]).all()))

    def _fraction_last(self, X: Tensor) -> Tensor:
        before, s, after = X.tensor_split([self.fraction_dim, self.fraction_dim + 1], dim=-1)
        return torch.cat([before, after, s], dim=-1)

    def _evidence(self) -> Evidence:
        self.eval()  # in which `train_inputs` is transformed
        X, y, noise = self._observations()
        return Evidence(self._architecture, self._fraction_last(X), y, noise)

    def _process(self) -> Process:
        """The posterior on plain tensors, as it stands now. It undoes a `Standardize` only."""
        evidence, shift, scale = self._evidence(), 0.0, 1.0
        if isinstance(standardize := getattr(self, "outcome_transform", None), Standardize):
            shift, scale = standardize.means.squeeze(), standardize.stdvs.squeeze()

        def transform(X: Tensor) -> Tensor:
            return self._fraction_last(self.transform_inputs(X))

        return Process(evidence, torch.atleast_2d(self._theta()), shift, scale, transform)
