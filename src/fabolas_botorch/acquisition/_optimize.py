"""Maximising an acquisition function for each run of a batch, all at once."""

from typing import Any

import torch
from botorch.acquisition import AcquisitionFunction
from botorch.models.model import ModelList
from torch import Tensor

from fabolas_botorch._checks import check_all, check_count, check_tensor, ordered
from fabolas_botorch._fidelities import Columns
from fabolas_botorch._groups import take
from fabolas_botorch._random import Random
from fabolas_botorch.models._members import run_shape


def optimize_batched_acqf(
    acq_function: AcquisitionFunction,
    bounds: Tensor,
    q: int = 1,
    *,
    num_restarts: int = 4,
    raw_samples: int = 256,
    steps: int = 40,
    seed: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Find the maximum of an acquisition function for each run of its model's batch.

    It scores random points, and climbs from the best by resilient backpropagation (Riedmiller and
    Braun, 1993). That uses only the signs of the gradient, so no run's scale affects another's.
    Everything stays on the device. The fraction of one of our models is searched on a log scale.

    Args:
        acq_function: Any differentiable acquisition function that maps `C x B x q x d` to `C x B`,
            where B is the batch shape of its model. That may be empty.
        bounds: A `2 x d` tensor of lower and upper bounds.
        q: The number of points that are chosen together.
        num_restarts: The number of starting points for each run.
        raw_samples: The number of random points from which those are chosen. The representers
            of an `EntropySearchPerCost` are tried too, at random sizes.
        steps: The gradient steps from each. With 0, the best starting point is returned.
        seed: Makes the search repeatable. By default it is drawn from torch's global generator.

    Returns:
        The `B x q x d` candidates, and their `B` values.

    Example:
        >>> import torch
        >>> from botorch.acquisition import PosteriorMean
        >>> from fabolas_botorch import FabolasModel, optimize_batched_acqf
        >>> train_X = torch.rand(5, 10, 3, dtype=torch.float64)  # These are five runs.
        >>> acqf = PosteriorMean(FabolasModel(train_X, train_X[..., :1]))
        >>> bounds = train_X.new_tensor([[0, 0, 1], [1, 1, 1]])
        >>> candidates, values = optimize_batched_acqf(acqf, bounds, steps=5)
        >>> candidates.shape, values.shape
        (torch.Size([5, 1, 3]), torch.Size([5]))
    """
    check_tensor("bounds", bounds)
    if bounds.ndim != 2 or len(bounds) != 2:
        raise ValueError(f"bounds must be 2 x d, but has shape {tuple(bounds.shape)}.")
    check_all(ordered(bounds))
    check_count("q", q)
    check_count("raw_samples", raw_samples)
    check_count("num_restarts", num_restarts, most=raw_samples)
    check_count("steps", steps, least=0)
    runs, cube = run_shape(acq_function.model), _Cube(bounds, acq_function.model)
    random = Random(seed, bounds.device)

    def value_of(unit: Tensor) -> Tensor:
        values = acq_function(cube.points(unit))
        if values.shape != unit.shape[:-2]:
            raise ValueError(
                f"acq_function must give a value for each run and candidate, but turned shape "
                f"{tuple(unit.shape)} into {tuple(values.shape)}."
            )
        return values

    unit = random.uniform(raw_samples, *runs, q, bounds.shape[-1]).to(bounds)
    if (known := getattr(acq_function, "representers", None)) is not None and q == 1:
        unit = torch.cat([unit, cube.at_random_sizes(known, random)])
    with torch.no_grad():
        values = torch.cat([value_of(part) for part in unit.split(max(1, 2**14 // runs.numel()))])
    unit, values = _best(unit, values, num_restarts)
    unit, values = _best(*_climb(value_of, unit, values, steps), 1)
    return cube.points(unit[0]), values[0]


class _Cube:
    """Maps the unit cube to the bounds, with a model's fidelities on a log scale."""

    def __init__(self, bounds: Tensor, model: torch.nn.Module) -> None:
        model = model.models[0] if isinstance(model, ModelList) else model
        self.bounds, self.is_log = bounds, torch.zeros_like(bounds[0], dtype=torch.bool)
        self.columns = Columns.for_model(model, None, len(bounds.T)) if len(bounds.T) > 1 else None
        if self.columns and hasattr(model, "fraction_dim"):
            is_fidelity = self.columns.at_target(self.columns.config_of(0 * bounds[0])) > 0
            self.is_log = is_fidelity & (bounds[0] > 0)
        self.low, self.high = bounds.where(~self.is_log, bounds.log())

    def points(self, unit: Tensor) -> Tensor:
        scaled = self.low.lerp(self.high, unit)
        X = scaled.where(self.is_log, 0.0).exp().where(self.is_log, scaled)
        return X + (X.clamp(*self.bounds) - X).detach()  # Rounding must not cut the gradient off.

    def at_random_sizes(self, configs: Tensor, random: Random) -> Tensor:
        """Return each of `B x R x d` configurations at four sizes, as `4R x B x 1 x (d + 1)`."""
        assert self.columns is not None
        X = self.columns.at_target(torch.cat([configs] * 4, dim=-2)).movedim(-2, 0).unsqueeze(-2)
        is_fidelity = self.columns.at_target(0 * configs[..., :1, :]) > 0
        unit = ((X - self.low) / (self.high - self.low)).nan_to_num(0.0).clamp(0, 1)
        return random.uniform(*X.shape).to(X).where(is_fidelity, unit)


def _best(unit: Tensor, values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return each run's `count` best of `C x B x q x d` points, and their values. NaN is worst."""
    index = values.nan_to_num(-torch.inf).topk(count, dim=0).indices
    by_run = take(unit.movedim(0, -3).flatten(-2), index.movedim(0, -1))
    return by_run.unflatten(-1, unit.shape[-2:]).movedim(-3, 0), values.gather(0, index)


@torch.inference_mode(False)
@torch.enable_grad()
def _climb(value_of: Any, start: Tensor, values: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """Return the best point on the way from each start, and its value.

    A coordinate's step grows while its gradient keeps its sign, and halves when that changes.
    """
    best, unit = start, start.clone()
    size, last = torch.full_like(unit, 0.03), torch.zeros_like(unit)
    for step in range(steps + 1 if steps else 0):
        found = value_of(unit.requires_grad_())
        is_better = found > values
        best = unit.detach().where(is_better[..., None, None], best)
        values = found.detach().where(is_better, values)
        if step < steps:
            sign = torch.autograd.grad(found.sum(), unit)[0].nan_to_num(0.0).sign()
            size = (size * torch.where(sign * last < 0, 0.5, 1 + 0.2 * sign * last)).clamp_max(0.25)
            unit, last = (unit.detach() + size * sign).clamp(0, 1), sign
    return best, values
