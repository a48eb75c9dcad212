"""`fit_mcmc`: from a model to an ensemble."""

import copy
import math
import warnings
from typing import Any, Literal, NamedTuple

import torch
from botorch.models import ModelListGP
from gpytorch.models import ExactGP
from pyro.infer import MCMC, NUTS
from torch import Tensor

from fabolas_botorch._checks import check_count
from fabolas_botorch._chunks import check_memory
from fabolas_botorch._random import Random
from fabolas_botorch.mcmc import _plan
from fabolas_botorch.mcmc._adaptation import TARGET_ACCEPTANCE
from fabolas_botorch.mcmc._autograd import AutogradDensity, PartlyAutogradDensity
from fabolas_botorch.mcmc._density import ClosedFormDensity, Density
from fabolas_botorch.mcmc._hmc import BatchedHMC, Chains
from fabolas_botorch.mcmc._priors import AutogradPriors, split_priors
from fabolas_botorch.mcmc._report import MCMCReport, block_sizes, joined, make_report
from fabolas_botorch.models._base import SubsetGP
from fabolas_botorch.models._ensemble import attach_ensemble_methods
from fabolas_botorch.models._members import Slot, assign, has_one_data_set, run_shape, slots_of
from fabolas_botorch.models._replica import Replica
from fabolas_botorch.models._translate import translate

MATRICES_AT_ONCE = 16  # of n x n, that one chain holds during a gradient; counted for our models


class LastFit(NamedTuple):
    """What `fit_mcmc` leaves on a model, so that the next fit can continue its chains."""

    blocks: dict[str, int]
    chains: Chains
    observations: int = 0


def fit_mcmc(
    model: ExactGP | ModelListGP,
    method: Literal["hmc", "nuts"] = "hmc",
    *,
    num_samples: int | None = None,
    num_chains: int | None = None,
    warmup_steps: int | None = None,
    num_draws: int | None = None,
    leapfrog_steps: int | None = None,
    max_observations: int | None = None,
    warm_start: ExactGP | ModelListGP | None = None,
    seed: int | None = None,
) -> MCMCReport:
    """Sample a model's hyperparameters, and make it an ensemble of them, in place.

    It samples every parameter that requires a gradient, under the priors and constraints that are
    registered on the model. One without a prior gets N(0, 3²) on an unconstrained scale: its value,
    the log of its distance from a bound, or the logit of its place between two.

    With a `warm_start`, and neither `warmup_steps` nor `num_draws`, it makes one step of a loop, as
    the tuner does: 6 of the chains move on by a few short transitions, more if many observations
    are new, and are the members. Such a step keeps no draws, and so has no diagnostics.

    Each parameter gets a leading dimension of samples. A BoTorch model from another library keeps
    its class. That one instance gets a `posterior`, a `condition_on_observations` and a
    `load_state_dict` that handle this dimension, and call the class's own.

    An ensemble can share a `ModelListGP` with point estimates and with ensembles of the same size,
    and the list's posterior then has the members in every output. BoTorch's multi-fidelity KG, MES
    and GIBBON take no ensemble, not even BoTorch's own: they use the members' dimension for
    something else, and fail with an error about shapes. For leave-one-out, use `efficient_loo_cv`,
    since `loo_cv` raises an error.

    Our default modules run on closed-form code, and so does a subclass that overrides no method.
    Any other kernel, or any prior that is not Normal, goes through autograd for its own part only.
    If a kernel's `forward` cannot take a batch of parameters, the members take turns, which is
    slower and gives the same result. Another mean, likelihood or learned basis, a learned input
    transform, or a fixed parameter of a default module sends the whole fit through GPyTorch and
    autograd. That is slower again, though the chains are still one batch.

    Set a prior with `register_prior`. GPyTorch ignores one that is only assigned, and this function
    warns of that.

    Args:
        model: Any exact GP with one output. In a batch of runs, each has parameters and chains of
            its own, and its posterior has the shape `... x batch_shape x members x q x 1`. The
            models of a `ModelListGP` are fitted one by one, and reported as "models.0.NAME".
        method: "hmc" runs all chains as one batch. "nuts" is Pyro's NUTS, the slow reference.
        num_samples: The size of the ensemble. By default 16, or 6 in a step of a loop.
        num_chains: By default 16 for "hmc" (or as many as are carried on), and 1 for "nuts".
        warmup_steps: Adapting transitions. By default 60, or 2 when warm, or 200 for "nuts".
        num_draws: Kept transitions per chain. By default 40, or 4 when warm, or 200 for "nuts".
            With 0, the ensemble is where the "hmc" chains stand after warm-up.
        leapfrog_steps: The gradients in one "hmc" transition: 10, or 4 in a step of a loop.
        max_observations: Sample on only this many of the first observations, which bounds the
            time. The ensemble is still conditioned on all.
        warm_start: A model whose "hmc" chains to carry on, such as the last step's. A model that
            was fitted before, or conditioned from one that was, carries on its own.
        seed: Repeats the fit. By default it is drawn from torch's global generator.

    Returns:
        The draws and their diagnostics.

    Example:
        >>> import torch
        >>> from fabolas_botorch import FabolasModel, fit_mcmc
        >>> train_X = torch.rand(8, 3, dtype=torch.float64)
        >>> model = FabolasModel(train_X, train_X[:, :1])
        >>> report = fit_mcmc(model, num_samples=6, warmup_steps=5, num_draws=4)
        >>> model.posterior(train_X[:2]).mean.shape  # members x points x outputs
        torch.Size([6, 2, 1])
    """
    given = _plan.Counts(num_samples, num_chains, warmup_steps, num_draws, leapfrog_steps)
    if isinstance(model, ModelListGP):
        options = given._asdict() | {"max_observations": max_observations}
        return _fit_each(model, method, warm_start, seed, options)
    _check_model(model)
    if method not in ("hmc", "nuts"):
        raise ValueError(f'method must be "hmc" or "nuts", not {method!r}.')
    if method == "nuts" and leapfrog_steps is not None:
        raise ValueError('leapfrog_steps is for "hmc": "nuts" chooses its own.')
    if max_observations is not None:
        check_count("max_observations", max_observations)
    slots = slots_of(model)
    sampled = _sampled(slots)
    blocks, device = block_sizes(sampled, runs := run_shape(model)), model.train_targets.device
    _check_runs(sampled, runs)
    last = _last_fit(model, blocks, warm_start) if method == "hmc" else None
    observations = model.train_targets.shape[-1]
    if last is None:
        usual = _plan.REFERENCE if method == "nuts" else _plan.COLD
    elif warm_start is not None and warmup_steps is None and num_draws is None:
        usual = _plan.step_of_a_loop(num_samples, last.observations, observations)
    else:
        usual = _plan.carrying_on(len(last.chains.theta))
    members, count, warmup, kept, leapfrogs = _plan.planned(given, usual, method == "nuts")

    n = min(observations, max_observations or math.inf)
    doubles = runs.numel() * count * (MATRICES_AT_ONCE * n**2 + 2 * kept * sum(blocks.values()))
    check_memory("fit_mcmc", doubles, device, "Take fewer runs or chains, or max_observations.")
    density, random = density_of(model, sampled, max_observations), Random(seed, device)
    if last is None:
        chains = Chains.start(*density.prior_region, count, random)
    else:
        chains = last.chains.continued(count, device)
    if method == "nuts":
        draws, divergences = _run_nuts(density, chains.theta, warmup, kept, random)
    else:
        kernel = BatchedHMC(density.potential, chains, random, leapfrogs)
        draws, divergences = _run_hmc(kernel, warmup, kept)
        chains = Chains(kernel.theta, kernel.adaptation)
        model._last_fit = LastFit(blocks, chains, observations)

    pooled = draws.flatten(0, 1) if kept else chains.theta
    spread_out = torch.linspace(len(pooled) - 1, 0, members, device=device).round().long()
    values = dict(zip(sampled.values(), density.raw_values(pooled[spread_out]), strict=True))
    values |= {s: s.values()[0] for s in slots.values() if s.is_stacked and s not in values}
    assign(model, values)
    if not isinstance(model, SubsetGP):
        attach_ensemble_methods(model)
    model.eval()
    return make_report(draws, blocks, divergences)


def _fit_each(model: Any, method: Any, warm_start: Any, seed: Any, options: Any) -> MCMCReport:
    """Fit each model of a list, with the same `options`."""
    sources = (
        [None] * len(model.models) if warm_start is None else getattr(warm_start, "models", ())
    )
    if len(sources) != len(model.models):
        raise ValueError(f"warm_start must be a ModelListGP of {len(model.models)} models too.")
    reports = []
    for i, (each, source) in enumerate(zip(model.models, sources, strict=True)):
        own_seed = None if seed is None else seed ^ i
        reports.append(fit_mcmc(each, method, warm_start=source, seed=own_seed, **options))
    return joined(reports)


def density_of(model: Any, sampled: dict[str, Slot], count: int | None = None) -> Density:
    """Return the density of θ given the first `count` observations, with the least autograd."""
    if not model.training:
        model.train()
    if hasattr(model, "input_transform"):  # Let it learn its bounds, as any fit would.
        model.transform_inputs(model.train_inputs[0])
    translation, slots, runs = translate(model), list(sampled.values()), run_shape(model)
    if translation is None or list(translation.recipe.parameters()) != slots:
        return AutogradDensity(model, list(sampled), count)
    normals, modules = split_priors(model, slots)
    slot_of_column = [slot for slot in slots for _ in range(slot.size_for(runs))]
    columns = [i for i, slot in enumerate(slot_of_column) if slot not in normals]
    others = list(dict.fromkeys(slot_of_column[i] for i in columns))
    for slot in others:
        zeros = translation.data.y.new_zeros(*runs, slot.size_for(runs))
        normals[slot] = torch.stack([zeros, zeros + math.inf])
    mean, sd = torch.cat([normals[slot] for slot in slots if slot in normals], dim=-1)
    engine = ClosedFormDensity(translation, mean, sd, count)
    if not others:
        return engine
    return PartlyAutogradDensity(engine, AutogradPriors(Replica(modules, others, runs)), columns)


def can_carry_on(model: ExactGP, source: ExactGP, num_chains: int) -> bool:
    """Return whether `source` has that many chains, over the same parameters as `model`."""
    last: LastFit | None = getattr(source, "_last_fit", None)
    if last is None or len(last.chains.theta) != num_chains:
        return False
    return last.blocks == block_sizes(_sampled(slots_of(model)), run_shape(model))


def chains_of_runs(model: Any, index: Tensor) -> Any:
    """Return a `warm_start` for some runs of a fitted batch. It serves for nothing else."""
    part, (blocks, (theta, adaptation), seen) = copy.copy(model), model._last_fit
    part._last_fit = LastFit(blocks, Chains(theta[:, index], adaptation.for_runs(index)), seen)
    part.run_shape = index.shape
    return part


def _check_runs(sampled: dict[str, Slot], runs: torch.Size) -> None:
    if shared := [path for path, slot in sampled.items() if slot.shape[: len(runs)] != runs]:
        raise ValueError(
            f"model is a batch of {tuple(runs)} runs, but they share {shared[0]}: give its module "
            "that batch_shape, or stop it from requiring a gradient."
        )


def _check_model(model: Any) -> None:
    if not isinstance(model, ExactGP):
        raise TypeError(f"model must be an exact GP, such as a FabolasModel, not {type(model)}.")
    if getattr(model, "num_outputs", 1) != 1 or not has_one_data_set(model):
        raise ValueError(
            "model must have one output and no fantasies: fit one model for each output, "
            "and join them in a ModelListGP."
        )
    for path, owner, prior, *_ in model.named_priors():
        if getattr(owner, path.rpartition(".")[2]) is not prior:
            message = f"model has {path} assigned, which GPyTorch ignores: call register_prior."
            warnings.warn(message, stacklevel=3)


def _sampled(slots: dict[str, Slot]) -> dict[str, Slot]:
    sampled = {path: slot for path, slot in slots.items() if slot.parameter.requires_grad}
    if not sampled:
        raise ValueError("model has nothing to sample: none of its parameters requires a gradient.")
    for path, slot in slots.items():
        if path not in sampled and (slot.values() != slot.values()[0]).any():
            raise ValueError(f"model has {path} fixed, but its members disagree: set one value.")
    return sampled


def _last_fit(model: Any, blocks: dict[str, int], source: Any) -> LastFit | None:
    """Return the last fit of `source`, or else the model's own, if its chains suit this fit."""
    last: LastFit | None = getattr(model if source is None else source, "_last_fit", None)
    if source is not None:
        if not isinstance(source, ExactGP):
            raise TypeError(f"warm_start must be a model, not {type(source)}.")
        if run_shape(source) != run_shape(model):
            raise ValueError(
                f"warm_start has the batch shape {tuple(run_shape(source))}, but model has "
                f"{tuple(run_shape(model))}: each run continues its own chains."
            )
        if blocks != (
            last.blocks if last else block_sizes(_sampled(slots_of(source)), run_shape(source))
        ):
            raise ValueError("warm_start must be a model with the same parameters to sample.")
    return last if last is not None and last.blocks == blocks else None


def _run_hmc(kernel: BatchedHMC, warmup: int, draws: int) -> tuple[Tensor, int]:
    """Return `chains x draws x D` samples, and the number of divergences."""
    if draws == 0:
        if warmup:
            kernel.warm_up(warmup)
        return kernel.theta[:, None][:, :0], 0
    mcmc = MCMC(kernel, draws, warmup, disable_progbar=True)
    mcmc.run()
    return mcmc.get_samples()["theta"].transpose(0, 1), int(kernel.divergences.sum())


def _run_nuts(
    density: Density, starts: Tensor, warmup: int, draws: int, random: Random
) -> tuple[Tensor, int]:
    samples, divergences = [], 0
    with random.as_global(), torch.enable_grad():
        for start in starts:
            kernel = NUTS(density.pyro_model, target_accept_prob=TARGET_ACCEPTANCE)
            mcmc = MCMC(kernel, draws, warmup, {"theta": start}, disable_progbar=True)
            mcmc.run()
            samples.append(mcmc.get_samples()["theta"])
            divergences += len(mcmc.diagnostics()["divergences"]["chain 0"])
    return torch.stack(samples), divergences
