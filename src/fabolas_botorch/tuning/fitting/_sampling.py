"""How much MCMC a model gets at each step of a run."""

from dataclasses import dataclass
from typing import NamedTuple

from gpytorch.models import ExactGP

from fabolas_botorch._random import Random
from fabolas_botorch.mcmc._fit import can_carry_on, fit_mcmc

LEAPFROGS = 4
COLD_TRANSITIONS = 30
SETTLED = 256  # trials, beyond which a new one earns no fewer transitions


class Allowance(NamedTuple):
    members: int
    conditioned_on: int  # the most trials that the model is given
    sampled_on: int  # how many of those its hyperparameters are sampled on
    pace: int  # the number of trials at which each new one earns one transition


@dataclass
class WarmSampler:
    """Fits each step's model, carrying on the chains of the one before."""

    allowance: Allowance
    last: ExactGP | None = None
    trials_at_last_move: int = 0

    def fit(self, model: ExactGP, trials: int, random: Random) -> None:
        """The model's data are the most important of this many `trials`, in order."""
        members, _, sampled_on, pace = self.allowance
        warm = self.last is not None and can_carry_on(model, self.last, members)
        # The more trials there are, the less one more moves the posterior.
        new = trials - self.trials_at_last_move
        earned = new * pace // max(pace // 2, min(trials, SETTLED))
        transitions = min(earned, COLD_TRANSITIONS) if warm else COLD_TRANSITIONS
        fit_mcmc(
            model,
            num_samples=members,
            num_chains=members,
            warmup_steps=transitions,
            num_draws=0,
            leapfrog_steps=LEAPFROGS,
            max_observations=sampled_on,
            warm_start=self.last if warm else None,
            seed=random.next_seed(),
        )
        self.last = model
        if transitions:
            self.trials_at_last_move = trials
