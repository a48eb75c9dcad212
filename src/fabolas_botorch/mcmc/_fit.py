"""`fit_mcmc`: from a model to an ensemble."""

from dataclasses import dataclass, field
from typing import Literal

import torch
from pyro.infer import MCMC, NUTS
from pyro.ops.stats import effective_sample_size, split_gelman_rubin
from torch import Tensor

from fabolas_botorch._checks import check_count
from fabolas_botorch._random import Random
from fabolas_botorch.mcmc._hmc import BatchedHMC, Chains
from fabolas_botorch.mcmc._model import potential, pyro_model
from fabolas_botorch.models._base import SubsetGP
from fabolas_botorch.models._evidence import Evidence

LEAPFROGS = 10


@dataclass(frozen=True)
class MCMCReport:
    """How well the chains mixed. Each dict is keyed by block of hyperparameters.

    Attributes:
        samples: All draws after warm-up, unconstrained, `chains x draws x block size`.
        r_hat: Split R-hat of each hyperparameter. Near 1 is good.
        effective_sample_size: Of each hyperparameter, over all chains.
        divergences: The number of divergent transitions after warm-up.
    """

    samples: dict[str, Tensor] = field(repr=False)
    r_hat: dict[str, Tensor]
    effective_sample_size: dict[str, Tensor]
    divergences: int

    @property
    def max_r_hat(self) -> float:
        return float(torch.cat(list(self.r_hat.values())).max())

    @property
    def min_effective_sample_size(self) -> float:
        return float(torch.cat(list(self.effective_sample_size.values())).min())

    def __repr__(self) -> str:
        return (
            f"MCMCReport(max_r_hat={self.max_r_hat:.2f}, min_effective_sample_size="
            f"{self.min_effective_sample_size:.0f}, divergences={self.divergences})"
        )


def fit_mcmc(
    model: SubsetGP,
    method: Literal["hmc", "nuts"] = "hmc",
    *,
    num_samples: int = 16,
    num_chains: int | None = None,
    warmup_steps: int | None = None,
    num_draws: int | None = None,
    warm_start: SubsetGP | None = None,
    seed: int | None = None,
) -> MCMCReport:
    """Sample a model's hyperparameters, and make it an ensemble of them, in place.

    Args:
        model: A `FabolasModel` or `FabolasCostModel` with one output and no batch.
        method: "hmc" runs all chains as one batch. "nuts" is Pyro's NUTS, the slow reference.
        num_samples: The size of the ensemble.
        num_chains: By default 16 for "hmc" (or as many as are carried on), and 1 for "nuts".
        warmup_steps: Adapting transitions. By default 60, or 5 when warm, or 200 for "nuts".
        num_draws: Kept transitions per chain. By default 40, or 10 when warm, or 200 for "nuts".
        warm_start: A model whose "hmc" chains to carry on, such as the last step's. A model that
            was fitted before, or conditioned from one that was, carries on its own.
        seed: Repeats the fit. By default it is drawn from torch's global generator.
    """
    if not isinstance(model, SubsetGP):
        raise TypeError(f"model must be a FabolasModel or FabolasCostModel, not {type(model)}.")
    if not model._has_one_data_set():
        raise ValueError(
            "model must have one output and no batch or fantasies: fit one model for each output, "
            "and join them in a ModelListGP."
        )
    if method not in ("hmc", "nuts"):
        raise ValueError(f'method must be "hmc" or "nuts", not {method!r}.')
    chains = _carried_chains(model, warm_start, num_chains) if method == "hmc" else None
    if method == "nuts":
        defaults = 1, 200, 200
    else:
        defaults = (16, 60, 40) if chains is None else (len(chains.theta), 5, 10)
    count, warmup, draws = (
        default if given is None else given
        for given, default in zip((num_chains, warmup_steps, num_draws), defaults, strict=True)
    )
    check_count("num_chains", count, least=2 if method == "hmc" else 1)
    check_count("warmup_steps", warmup, least=0)
    check_count("num_draws", draws, least=4)
    check_count("num_samples", num_samples, most=count * draws)

    evidence = model._evidence()
    random = Random(seed, evidence.y.device)
    if chains is None:
        chains = Chains.start(evidence, count, random)
    if method == "nuts":
        theta, divergences = _run_nuts(evidence, chains.theta, warmup, draws, random.seed)
    else:
        kernel = BatchedHMC(potential(evidence), chains, random, LEAPFROGS)
        mcmc = MCMC(kernel, draws, warmup, disable_progbar=True)
        mcmc.run()
        theta = mcmc.get_samples()["theta"].transpose(0, 1)
        model._chains, divergences = kernel.chains, int(kernel.divergences.sum())

    spread_out = torch.linspace(count * draws - 1, 0, num_samples, device=theta.device).long()
    model._set_samples(theta.flatten(0, 1)[spread_out])

    def by_block(values: Tensor) -> dict[str, Tensor]:
        return {k: v for k, v in evidence.architecture.split(values).items() if v.numel()}

    r_hat, size = split_gelman_rubin(theta), effective_sample_size(theta)
    return MCMCReport(by_block(theta), by_block(r_hat), by_block(size), divergences)


def _carried_chains(model: SubsetGP, source: SubsetGP | None, count: int | None) -> Chains | None:
    if source is not None and getattr(source, "_architecture", None) != model._architecture:
        raise ValueError("warm_start must be a model with the same dimensions, basis and noise.")
    chains = (model if source is None else source)._chains
    if chains is None or count not in (None, len(chains.theta)):
        return None
    return Chains(*(part.to(model.train_targets.device) for part in chains))


def _run_nuts(
    evidence: Evidence, starts: Tensor, warmup: int, draws: int, seed: int
) -> tuple[Tensor, int]:
    samples, divergences = [], 0
    devices = [starts.device] if starts.is_cuda else []
    with torch.random.fork_rng(devices), torch.enable_grad():  # Pyro uses the global generators
        # `torch.manual_seed` would also reseed the GPUs that were not forked.
        on_gpu = [torch.cuda.default_generators[device.index] for device in devices]
        for generator in (torch.default_generator, *on_gpu):
            generator.manual_seed(seed)
        for start in starts:
            mcmc = MCMC(NUTS(pyro_model), draws, warmup, {"theta": start}, disable_progbar=True)
            mcmc.run(evidence)
            samples.append(mcmc.get_samples()["theta"])
            divergences += len(mcmc.diagnostics()["divergences"]["chain 0"])
    return torch.stack(samples), divergences
