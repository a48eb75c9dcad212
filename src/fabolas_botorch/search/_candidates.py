"""The trials that could run next, and what each would cost and tell."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from botorch.models import ModelListGP
from torch import Tensor

from fabolas_botorch._groups import marked, take
from fabolas_botorch._random import Random
from fabolas_botorch.acquisition._entropy_search import EntropySearchPerCost
from fabolas_botorch.acquisition._improvement import improvement_over
from fabolas_botorch.acquisition._outputs import OutcomeConstraint
from fabolas_botorch.acquisition._representers import Domain, Pool, search_pool
from fabolas_botorch.models._transfer import earlier_weights
from fabolas_botorch.search._chances import chance_to_run
from fabolas_botorch.search._fit import Models
from fabolas_botorch.search._limits import as_constraints, log_chance, standing
from fabolas_botorch.search._plateaus import WithoutPlateaus
from fabolas_botorch.search._predictor import Predictor
from fabolas_botorch.search._proposal import Number
from fabolas_botorch.search._rank import Ranking, worth_resuming
from fabolas_botorch.search._setup import Setup
from fabolas_botorch.search._table import Table
from fabolas_botorch.search._timeouts import time_limit

# These trade the search's quality against its own time, and were set on the development tables.
POOL_SIZE = 128  # configurations in each round of the search for representers
REPRESENTERS = 24  # with four parameters or more; fewer parameters need fewer
POSTERIOR_DRAWS = 256  # for each member, from which p_min is estimated
FANTASIES = 6  # quadrature nodes for the outcome of a trial
EXTRA_CANDIDATES = 8  # paused trainings, and as many random configurations, beside the representers
MAX_PENDING = 64  # running trials that are accounted for, the latest first

# A region that fails has no losses, so it always looks promising to the model of the loss. The
# expected improvement is therefore multiplied by this power of the chance of success.
CHANCE_POWER = 4
# After n results, it is also multiplied by the user's belief to the power of this over n, as in
# πBO (Hvarfner et al., 2022), whose value for runs of 100 trials this is.
BELIEF_TRIALS = 10


class Candidates:
    """Draws, prices and scores the possible next trials, for one call of `propose`.

    A method that takes m configurations answers for each of them at all K sizes.
    """

    def __init__(
        self, setup: Setup, table: Table, models: Models, ranking: Ranking, seed: int
    ) -> None:
        self.setup, self.table, self.models, self.ranking = setup, table, models, ranking
        self.predict = Predictor(models)
        self.random = Random(seed, table.configs.device, table.runs)
        # The search goes on from the best configurations that are likely to work on the full data.
        ranked = ranking.configs
        unlikely = (chance_to_run(setup, table, self.predict, ranked) < 0.5) | ~self.may_run(ranked)
        self.leaders = take(ranked, unlikely.argsort(dim=-1, stable=True))
        self.first = self.leaders[..., :1, :]
        self.domain: Domain = setup.domain
        if models.rounding is not None:
            self.domain = WithoutPlateaus(
                self.domain, ranked, models.rounding, self.random, math.inf
            )
        if models.plateaus is not None:
            self.domain = WithoutPlateaus(self.domain, ranked, models.plateaus, self.random)

    def may_run(self, configs: Tensor) -> Tensor:
        """Return a mask of the configurations that are in the space, and break no rule."""
        table = self.table
        return table.highest(configs, (table.is_excluded | table.is_outside).double()) == 0

    def seconds(self, configs: Tensor, chosen: Tensor | None = None) -> Tensor:
        """Return `m x K` costs, which are infinite if a trial is not new or is likely to fail.

        Given the `m` indices of a `chosen` size for each configuration, they are `m x 1`.
        """
        setup, table, sizes = self.setup, self.table, self.setup.sizes
        new = table.is_new(configs, sizes) & (setup.shares > self.models.blind_share[..., None])
        new, saved = new & self.may_run(configs)[..., None], self._saved_share(configs)
        if chosen is None:
            X = setup.grid(configs)
        else:
            X = setup.points(configs, sizes[chosen])
            new, saved = (each.gather(-1, chosen[..., None]) for each in (new, saved))
        chance = self.predict.chance(X)
        if self.models.has_time_limit:
            limit = time_limit(setup, table) / (1 - saved.flatten(-2))
            chance = chance * self.predict.chance_in_time(X, limit)
        seconds = self.predict.seconds(X).view_as(saved) * (1 - saved)
        return seconds.where(new & (chance.view_as(saved) > 0.5), math.inf)

    def within(self, seconds: Tensor, least_share: Number, most_seconds: Number) -> Tensor:
        """Return a mask of the `m x K` trials that are allowed, large enough and cheap enough."""
        large = self.setup.shares >= least_share
        return large & seconds.isfinite() & (seconds <= most_seconds)

    def _saved_share(self, configs: Tensor) -> Tensor:
        """Return the `m x K` shares of trials that a paused training already has behind it."""
        table, sizes, fidelities = self.table, self.setup.sizes, self.setup.fidelities
        if fidelities.epochs is None:
            return configs.new_zeros(*configs.shape[:-1], len(sizes))
        done = table.length[..., None] / fidelities.length(sizes)
        own, asked = map(fidelities.amounts_in, (table.sizes[..., None, :], sizes))
        usable = (own == asked).all(-1) & (done < 1) & table.is_paused[..., None]
        return table.highest(configs, done * usable)

    def values(
        self, acquisition: Callable[[Tensor], Tensor], configs: Tensor, allowed: Tensor
    ) -> Tensor:
        """Return the `m x K` values of a BoTorch acquisition, or −∞ where not `allowed`."""
        values = torch.full_like(allowed, -math.inf, dtype=configs.dtype)
        cells = marked(allowed.flatten(-2))
        if cells.numel():
            X = take(self.setup.grid(configs), cells).movedim(-2, 0).unsqueeze(-2)
            values.flatten(-2).scatter_(-1, cells, acquisition(X).movedim(0, -1).to(values))
        return values.where(allowed, -math.inf)

    def search(self, score: Callable[[Tensor], Tensor]) -> Pool:
        """Look for the configurations with the highest score."""
        count = POOL_SIZE * min(len(self.setup.domain.parameters), 4) // 4
        if self.ranking.optimum is not None:  # The search starts at the peak, and needs fewer.
            count //= 2
        known = self.setup.domain.believed.expand(*self.table.runs, -1, -1)
        if self.setup.earlier is not None:
            known = torch.cat([known, self.setup.earlier.configs, self.setup.earlier.forecast])
        return search_pool(self.domain, self.leaders, score, count, self.random, known)

    @cached_property
    def inherited_seconds(self) -> Tensor:
        """What the closest earlier run would cost today, times the trust that the runs have."""
        earlier = self.models.loss.mean_module.earlier
        seconds = self.predict.seconds(earlier.models.points_of(earlier.closest).clamp_max(1))
        return seconds.sum() * earlier_weights(self.models.loss).sum(-1).mean().clamp(0, 1)

    @cached_property
    def pending(self) -> Tensor | None:
        """The points of the trials that are running, if there are any."""
        ids = self._pending_ids
        configs, sizes = take(self.table.configs, ids), take(self.table.sizes, ids)
        return self.setup.points(configs, sizes) if ids.numel() else None

    @property
    def running_seconds(self) -> Tensor:
        """The expected cost of each entry whose trial is running, and 0 for all others."""
        seconds = torch.zeros_like(self.table.spent)
        if self.pending is None:
            return seconds
        expected = self.predict.seconds(self.pending).nan_to_num(0.0, 0.0).to(seconds)
        return seconds.scatter(-1, self._pending_ids, expected) * self.table.is_pending

    @cached_property
    def _pending_ids(self) -> Tensor:
        return marked(self.table.is_pending)[..., -MAX_PENDING:]

    @cached_property
    def promising(self) -> Pool:
        """Configurations with their log expected improvement on the full data."""
        columns, to_beat = self.setup.columns, self.setup.points(self.first)
        if self.pending is not None:  # A running trial that looks better is the one to beat.
            X = torch.cat([to_beat, columns.at_target(columns.config_of(self.pending))], dim=-2)
            to_beat = take(X, self.predict.mean(X).argmin(-1, keepdim=True))
        improvement = improvement_over(
            to_beat, self.predict.loss.given_pending(self.pending), maximize=False
        )

        # Until the leader is likely to meet the limits, any that does would be an improvement.
        setup = self.setup
        meets = standing(setup, self.table, self.predict, self.first).chance >= 0.5

        def score(configs: Tensor) -> Tensor:
            X = self.setup.points(configs)
            works = (
                CHANCE_POWER
                * chance_to_run(setup, self.table, self.predict, configs).clamp_min(1e-12).log()
            )
            belief = BELIEF_TRIALS / self.models.results * setup.domain.log_belief(configs)
            feasible = log_chance(setup, self.predict, X)
            return improvement(X).where(meets, 0.0) + works + feasible + belief

        return self.search(score)

    @cached_property
    def representers(self) -> Tensor:
        count = REPRESENTERS * min(2 + len(self.setup.domain.parameters), 6) // 6
        return self.promising.representers(count, self.random)

    @cached_property
    def entropy_search(self) -> EntropySearchPerCost:
        """The public acquisition, without a cost model: `seconds` also prices paused trainings."""
        models = self.models.by_outcome()
        limits = [limit for limit in self.setup.limits if limit.outcome in models]
        limited = [models[limit.outcome] for limit in limits]
        constraints: Sequence[OutcomeConstraint] = as_constraints(limits)
        if (given := self.models.constrained) is not None:
            limited, constraints = given.models[1:], given.constraints
        return EntropySearchPerCost(
            ModelListGP(self.models.loss, *limited) if limited else self.models.loss,
            None,
            self.setup.bounds,
            maximize=self.models.maximize,
            representers=self.setup.domain.features(self.representers),
            constraints=constraints,
            num_samples=POSTERIOR_DRAWS,
            num_fantasies=FANTASIES + 2 * len(limited),
            X_pending=self.pending,
            fraction_dim=self.setup.columns.fidelities,
            seed=0,  # The representers differ at each step, so the same base samples can serve.
        )

    def appraise(self, configs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the configurations with their `seconds`, and their information gains."""
        seconds = self.seconds(configs)
        # The acquisition is only built if some trial is allowed.
        gains = self.values(
            lambda X: self.entropy_search.information_gain(X), configs, seconds.isfinite()
        )
        return configs, seconds, gains

    @property
    def paused(self) -> Tensor:
        """The configurations of the most promising trainings that could be continued."""
        return take(self.table.configs, worth_resuming(self.table, self.ranking, EXTRA_CANDIDATES))

    @cached_property
    def shortlist(self) -> tuple[Tensor, Tensor, Tensor]:
        """What `appraise` gives for the configurations among which entropy search chooses."""
        others = self.domain.sample(EXTRA_CANDIDATES, self.random)
        return self.appraise(torch.cat([self.representers, self.paused, others], dim=-2))
