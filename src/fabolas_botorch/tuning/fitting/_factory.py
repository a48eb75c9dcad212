"""Building and fitting the models after each result."""

from collections.abc import Callable
from functools import partial

from botorch.models.gpytorch import GPyTorchModel
from botorch.models.model import Model
from torch import Tensor

from fabolas_botorch._fidelities import Columns
from fabolas_botorch._random import Random
from fabolas_botorch.acquisition._recommend import columns_of
from fabolas_botorch.kernels._bases import CostBasis, epsilon_for
from fabolas_botorch.models._cost import FabolasCostModel
from fabolas_botorch.models._loss import FabolasModel
from fabolas_botorch.models._members import has_one_data_set, training_outcomes
from fabolas_botorch.tuning.fitting._fitted import FittedModels, without_length
from fabolas_botorch.tuning.fitting._observations import observe
from fabolas_botorch.tuning.fitting._outgrown import Outgrown
from fabolas_botorch.tuning.fitting._overshoot import Overshoot
from fabolas_botorch.tuning.fitting._sampling import Allowance, WarmSampler
from fabolas_botorch.tuning.fitting._selection import by_importance, in_turn, largest_blind_size
from fabolas_botorch.tuning.fitting._start_up import running_costs
from fabolas_botorch.tuning.records._history import History

MakeModel = Callable[[Tensor, Tensor], Model]

FOR_LOSS = Allowance(members=6, conditioned_on=256, sampled_on=128, pace=48)
FOR_COST = Allowance(members=4, conditioned_on=96, sampled_on=64, pace=16)
FOR_SUCCESS = Allowance(members=4, conditioned_on=192, sampled_on=64, pace=64)


class ModelFactory:
    def __init__(self, make_model: MakeModel, sizes: Tensor) -> None:
        self.make_model = make_model
        self.success_basis = CostBasis(epsilon=epsilon_for(sizes[:, 0]))
        # A cost of s + ε: setting up and validating take about as long as the smallest subset.
        self.cost_basis = CostBasis(epsilon=float(sizes.min()))
        self.forget_chains()

    def forget_chains(self) -> None:
        self.for_loss, self.for_cost = WarmSampler(FOR_LOSS), WarmSampler(FOR_COST)
        self.for_success = WarmSampler(FOR_SUCCESS)

    def fit(self, history: History, random: Random) -> FittedModels:
        done, columns = history.done.nonzero()[:, 0], history.space.columns
        important = done[by_importance(history.loss[done], history.share[done])]
        blind_size = largest_blind_size(history.loss[done], history.share[done])

        seen = observe(history, important, FOR_LOSS.conditioned_on, blind_size)
        loss = self.make_model(seen.X, seen.loss[:, None])
        self.for_loss.fit(loss, len(done), random)

        ids = important[: FOR_COST.conditioned_on]
        cost = FabolasCostModel(
            history.points(ids),
            running_costs(history)[ids, None],
            fraction_dim=columns.fidelities,
            basis=self.cost_basis,
            residual=True,
        )
        self.for_cost.fit(cost, len(done), random)

        success, outgrown = self._fit_failures(history, important, random)
        turns = (seen.overshoot > 0).any()
        overshoot = Overshoot(seen, columns, random.next_seed()) if turns else None
        ids = in_turn(seen.ids)
        return FittedModels(loss, cost, success, outgrown, overshoot, columns, ids, blind_size)

    def _fit_failures(
        self, history: History, important: Tensor, random: Random
    ) -> tuple[Model | None, Outgrown | None]:
        """A trial without a loss has failed in its first epoch, so lengths play no part."""
        failed = history.failed.nonzero()[:, 0]
        if len(failed) == 0:
            return None, None
        ids = in_turn(failed.flip(0), important)[: FOR_SUCCESS.conditioned_on]
        X = without_length(history.points(ids), history.space.columns)
        outgrown, others = Outgrown.split(history, ids, X)
        if not history.failed[ids[others]].any():
            return None, outgrown
        signs = 2 * history.done[ids[others], None].double() - 1
        success = FabolasModel(X[others], signs, basis=self.success_basis, residual=True)
        self.for_success.fit(success, len(important) + len(failed), random)
        return success, outgrown


def checked(make_model: MakeModel, columns: Columns) -> MakeModel:
    """A user's function, refused if the tuner would misread its models."""
    return partial(_make_checked, make_model, columns)


def _make_checked(
    make_model: MakeModel, columns: Columns, train_X: Tensor, train_loss: Tensor
) -> Model:
    model = make_model(train_X.clone(), train_loss.clone())
    if not isinstance(model, GPyTorchModel) or not hasattr(model, "train_targets"):
        raise TypeError(f"model must return an exact BoTorch GP, not {type(model)}.")
    columns_of(model, list(columns.fidelities), len(columns))
    if not has_one_data_set(model) or not _same(training_outcomes(model), train_loss[:, 0]):
        raise ValueError(
            "model must return a GP of train_loss as it is given, where lower is better. "
            "To model it on another scale, give the GP an outcome_transform."
        )
    return model


def _same(outcomes: Tensor, losses: Tensor) -> bool:
    """But for the rounding of an outcome transform and its inverse."""
    rounding = 1e-6 * float(losses.abs().max())
    return outcomes.shape == losses.shape and outcomes.double().allclose(losses, atol=rounding)
