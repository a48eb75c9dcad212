"""The density of any exact GP's hyperparameters, through GPyTorch and autograd."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import scipy.optimize
import torch
from torch import Tensor
from torch.distributions import Normal

from fabolas_botorch._engine.formulas import factorise
from fabolas_botorch._private_api import allow_any_value
from fabolas_botorch.mcmc._coordinates import Coordinate
from fabolas_botorch.mcmc._density import Density
from fabolas_botorch.models._members import assign, member, run_shape, slots_of

WEAK_PRIOR_SD = 3.0  # around 0, for a coordinate of θ without a prior; `fit_mcmc` documents it


class AutogradDensity(Density):
    """GPyTorch's marginal likelihood plus the registered priors, on private copies of the model.

    A prior is a density of whatever its closure gives. Where that is a function of one coordinate
    of θ at a time, the change of variables is accounted for. Any other prior, such as one on a
    whole covariance matrix, multiplies the density as it stands.
    """

    def __init__(self, model: Any, paths: list[str], count: int | None) -> None:
        self.paths, self.count, self.runs = paths, count, run_shape(model)
        self.single = _Evaluator(member(model, 0).train().double())
        self.batches: dict[int, _Evaluator | None] = {}
        with torch.enable_grad():
            subjects = self.single.subjects()
            self.coordinates = [Coordinate(self.single.slots[path], subjects) for path in paths]
            self.sizes = [len(c.start) // self.runs.numel() for c in self.coordinates]
            blocks = zip(self.coordinates, self.sizes, strict=True)
            start = torch.cat([c.start.view(*self.runs, size) for c, size in blocks], dim=-1)
            self._find_what_priors_cover(start.view(-1, sum(self.sizes))[0])
            self.prior_region = self._find_prior_region(start)

    def raw_values(self, theta: Tensor) -> list[Tensor]:
        blocks = super().raw_values(theta)
        return [c.raw(block) for c, block in zip(self.coordinates, blocks, strict=True)]

    @torch.enable_grad()
    def log_prior_and_likelihood(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        theta = theta if theta.requires_grad else theta.clone().requires_grad_()
        blocks = zip(self.coordinates, theta.split(self.sizes, dim=-1), strict=True)
        overflows = torch.stack([c.overflows(block) for c, block in blocks]).any(0)
        theta = theta.where(~overflows[..., None], self.prior_region[0])
        if len(theta) not in self.batches:
            self.batches[len(theta)] = self._make_batch(len(theta))
        if batch := self.batches[len(theta)]:
            log_prior, log_likelihood = self._evaluate(batch, theta)
        else:
            log_prior, log_likelihood = self._evaluate_in_turn(theta)
        return log_prior.where(~overflows, -math.inf), log_likelihood

    def _evaluate(self, model: "_Evaluator", theta: Tensor) -> tuple[Tensor, Tensor]:
        def both() -> tuple[Tensor, Tensor]:
            return self._log_prior(model, theta), model.log_likelihood(self.count)

        return self._with_values(model, theta, both)

    def _evaluate_in_turn(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        priors, likelihoods = zip(*(self._evaluate(self.single, row) for row in theta), strict=True)
        return torch.stack(priors), torch.stack(likelihoods)

    def _make_batch(self, chains: int) -> "_Evaluator | None":
        """Return a model of all chains at once, or None if a module cannot take such a batch."""
        if chains == 1:
            return None
        centre, spread = self.prior_region
        offsets = torch.linspace(-0.3, 0.3, chains, dtype=centre.dtype, device=centre.device)
        theta = (centre + offsets.view(-1, *[1] * spread.ndim) * spread).requires_grad_()
        model = member(self.single.model, 0)
        slots, values = slots_of(model), self.raw_values(theta.detach())
        assign(model, {slots[path]: raw for path, raw in zip(self.paths, values, strict=True)})
        batch, alone = _Evaluator(model), torch.stack(self._evaluate_in_turn(theta[[0, -1]]))
        try:
            together = torch.stack(self._evaluate(batch, theta))
            agree = together.shape == (2, chains, *self.runs) and together[:, [0, -1]].allclose(
                alone
            )
        except (RuntimeError, ValueError, IndexError, TypeError):  # A module met an odd shape.
            agree = False
        return batch if agree else None

    def _with_values(self, model: "_Evaluator", theta: Tensor, function: Callable[[], Any]) -> Any:
        """Call `function` while the model's parameters are the differentiable values for θ."""
        values = zip(self.paths, self.raw_values(theta), strict=True)
        shaped = {
            place: model.slots[path].shaped(raw)
            for path, raw in values
            for place in model.places[id(model.slots[path].parameter)]
        }
        return torch.func.functional_call(model, shaped, (function,), tie_weights=False)

    def _log_prior(self, model: "_Evaluator", theta: Tensor) -> Tensor:
        """Add up the weak prior, the registered priors, and the log Jacobian of the latter."""
        subjects = model.subjects()
        weak = Normal(theta.new_zeros(()), theta.new_full((), WEAK_PRIOR_SD), validate_args=False)
        total = weak.log_prob(theta).where(~self.is_covered, 0.0).sum(-1)
        for i, (prior, closure) in enumerate(model.priors):
            if i in self.relevant:
                total = total + prior.log_prob(closure()).reshape(*total.shape, -1).sum(-1)
        if not self.covering:
            return total
        covered = torch.stack([subjects[i][1].sum() for i in self.covering]).sum()
        (slopes,) = torch.autograd.grad(covered, theta, create_graph=True)
        return total + slopes.where(self.is_covered, 1.0).abs().log().sum(-1)

    def _find_what_priors_cover(self, start: Tensor) -> None:
        """Find the `relevant` priors, which depend on θ, and among them the `covering` ones.

        A covering prior is on values that each depend on one coordinate of θ. It then takes the
        place of the weak prior for those coordinates, which `is_covered` marks.
        """

        def subject(i: int, theta: Tensor) -> Tensor:
            """Return the first run's values. The other runs have the same priors."""
            theta = theta.expand(*self.runs, -1)
            values = self._with_values(self.single, theta, self.single.subjects)[i][1].flatten()
            return values[: math.ceil(len(values) / self.runs.numel())]

        self.relevant, self.covering = [], []
        self.is_covered = torch.zeros_like(start, dtype=torch.bool)
        probe = start + 0.1  # At 0, many slopes would vanish by chance.
        for i in range(len(self.single.priors)):
            depends = torch.autograd.functional.jacobian(partial(subject, i), probe) != 0
            if depends.any():
                self.relevant.append(i)
                one_to_one = depends.sum(0).max() == 1 and depends.sum(1).max() == 1
                if one_to_one and not (depends & self.is_covered).any():
                    self.covering.append(i)
                    self.is_covered |= depends.any(0)

    def _find_prior_region(self, start: Tensor) -> tuple[Tensor, Tensor]:
        """Return the priors' mode and width. A coordinate without a prior keeps its value."""

        def energy(values: Any) -> tuple[float, Any]:
            theta = torch.as_tensor(values, device=start.device).view_as(start).requires_grad_()
            log_prior = partial(self._log_prior, self.single, theta)
            value = -self._with_values(self.single, theta, log_prior).sum()
            gradient = torch.autograd.grad(value, theta)[0].where(self.is_covered, 0.0)
            return value.item(), gradient.flatten().cpu().numpy()

        first = start.flatten().cpu().numpy()
        mode = scipy.optimize.minimize(energy, first, jac=True, method="L-BFGS-B").x
        step = 1e-3
        curvature = start.new_tensor(energy(mode + step)[1] - energy(mode - step)[1]) / (2 * step)
        return start.new_tensor(mode).view_as(start), curvature.nan_to_num().clamp_min(
            1
        ).rsqrt().view_as(start)


class _Evaluator(torch.nn.Module):
    """Holds a model in training mode, so that `functional_call` can swap its parameters."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.slots = model, slots_of(model)
        # Torch's own tying would swap a shared module's parameter twice, and never restore it.
        self.places = defaultdict(list)
        for prefix, module in self.named_modules():
            for place, parameter in module.named_parameters(prefix, recurse=False):
                self.places[id(parameter)].append(place)
        self.priors = [(p, partial(closure, m)) for _, m, p, closure, _ in model.named_priors()]
        for prior, _ in self.priors:  # A proposal outside the support is rejected, and no error.
            allow_any_value(prior)

    def forward(self, function: Callable[[], Any]) -> Any:
        return function()

    def subjects(self) -> list[tuple[Any, Tensor]]:
        """Return each prior with the value of which it is a density."""
        return [(prior, prior.transform(closure())) for prior, closure in self.priors]

    def log_likelihood(self, count: int | None) -> Tensor:
        """Return it for the first `count` observations. GPyTorch's raises if any chain fails."""
        model, inputs = self.model, self.model.train_inputs
        latent = model(*inputs)
        if hasattr(model, "transform_inputs"):
            inputs = map(model.transform_inputs, inputs)
        inputs = tuple(inputs)
        observed = model.likelihood(latent, *inputs)
        covariance = observed.lazy_covariance_matrix.to_dense()[..., :count, :count]
        log_density = factorise(covariance, (model.train_targets - observed.mean)[..., :count])[2]
        return log_density + sum(term.loss(*inputs) for term in model.added_loss_terms())
