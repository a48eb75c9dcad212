"""Made-up training jobs whose true losses are known, each with the features that its run uses."""

import json
import math
import random
import sys
from dataclasses import dataclass, replace

SPACE = {"x": (0.0, 1.0), "y": (0.0, 1.0)}
FRONT_ENDS = "minimize", "maximize", "tuner", "sklearn", "optuna"
FULL_RUN = 10.0  # the seconds of a typical one
TIME_LIMIT = 9.0  # of a job whose failures are "slow"
MAX_FRACTION = 1 / 4  # of a job whose target cannot run
FIRST_WITH_ALL = 150  # Earlier draws run in this process, and can reach their target.


@dataclass(frozen=True)
class Job:
    seed: int
    front_end: str
    best: tuple[float, float]  # on the full data
    drift: float  # how far the best x moves for each halving of the rows
    overfitting: float  # how much worse the good configurations are on few rows
    fixed_cost: float  # as a share of a full run
    cost_power: float
    min_fraction: float
    max_epochs: int | None
    limit: float | None  # on "ms"
    ms_power: float  # of the epochs
    failures: str | None
    noise: float
    baseline: dict | None
    has_earlier: bool
    has_rule: bool
    workers: int
    resumes: bool
    budget: float | None
    max_trials: int
    distant: str | None = None  # the argument by which the target cannot run
    runner: str | None = None  # what runs the trials, if not a plain function in this process

    @classmethod
    def draw(cls, seed):
        r = random.Random(seed)
        front_end, best = FRONT_ENDS[seed % 5], (r.uniform(0.15, 0.85), r.uniform(0.15, 0.85))
        is_tuner = front_end not in ("sklearn", "optuna")
        near = {
            name: centre + r.uniform(-0.1, 0.1) for name, centre in zip("xy", best, strict=True)
        }
        anywhere = {"x": r.random(), "y": r.random()}
        baseline = r.choice([near, anywhere, None])
        if front_end == "sklearn":  # An estimator always has values, perhaps outside the space.
            baseline = baseline or near | {"y": 1.05}
        job = cls(
            seed=seed,
            front_end=front_end,
            best=best,
            drift=r.choice([0, 0, 0.04]),
            overfitting=r.choice([0, 0, 0.1]),
            fixed_cost=r.choice([0, 0.02, 0.1]),
            cost_power=r.choice([0.7, 1, 1, 1.5]),
            min_fraction=r.choice([1 / 64, 1 / 64, 1 / 16, 1 / 4, 1]),
            max_epochs=r.choice([None, None, 8]),
            limit=r.choice([None, None, r.uniform(3, 9)]),
            ms_power=r.choice([-0.5, 0, 0.5]),
            failures=r.choice([None, None, None, "region", "size", "random"]),
            noise=r.choice([0, 0, 0.01]),
            baseline=None if front_end == "optuna" else baseline,
            has_earlier=r.random() < 0.3,
            has_rule=is_tuner and r.random() < 0.2,
            workers=r.choice([1, 1, 3]) if front_end != "sklearn" else 1,
            resumes=r.random() < 0.3,
            budget=FULL_RUN * r.choice([0.5, 1.5, 3, 6, 12]) if r.random() < 0.7 else None,
            max_trials=r.choice([3, 8, 16, 24]),
        )
        return job if seed < FIRST_WITH_ALL else job._with_other_ways_to_run(r)

    def _with_other_ways_to_run(self, r):
        is_managed = self.front_end in ("minimize", "maximize")
        arguments = ["max_fraction", *["scales"] * (is_managed or self.front_end == "tuner")]
        distant = r.choice(arguments) if self.min_fraction < 1 / 4 and r.random() < 0.4 else None
        runners = [None]
        if is_managed:
            runners += ["workers", "command", *["callback"] * bool(self.max_epochs)]
        elif self.front_end == "tuner" and not (self.has_rule or self.has_earlier):
            runners += ["command line"]
        is_slow = self.front_end == "tuner" and not self.max_epochs and r.random() < 0.4
        failures = "slow" if is_slow else self.failures
        return replace(self, distant=distant, runner=r.choice(runners), failures=failures)

    @property
    def epochs(self):
        return range(1, (self.max_epochs or 1) + 1)

    def is_allowed(self, config):
        """The baseline always is, since one that is not would be refused."""
        total = sum((self.baseline or {}).values())
        return not self.has_rule or config["x"] + config["y"] <= max(0.9, total + 1e-9)

    def fails(self, config, fraction):
        return {
            "region": config["y"] < 0.25,
            "size": config["x"] * fraction > 0.3,
            "slow": self.seconds(config, fraction) > TIME_LIMIT,
            "random": self._random(config, fraction).random() < 0.15,
            None: False,
        }[self.failures]

    def loss(self, config, fraction=1.0, epoch=None):
        """Return the loss without its noise."""
        x, y = config["x"], config["y"]
        best = self.best[0] + self.drift * math.log2(fraction), self.best[1]
        gap, on_few_rows = math.dist((x, y), best) ** 2, fraction**-0.5 - 1
        loss = 0.1 + gap + on_few_rows * (0.02 + self.overfitting * math.exp(-gap / 0.03))
        if self.max_epochs:  # A high y learns sooner, and overfits sooner.
            progress = (0.5 + y) * (epoch or self.max_epochs)
            loss += 0.15 / progress + 0.005 * progress / math.sqrt(fraction)
        return loss

    def ms(self, config, fraction=1.0, epoch=None):
        length = (epoch or self.max_epochs) / self.max_epochs if self.max_epochs else 1
        return (1 + 10 * config["x"]) * fraction**0.3 * length**self.ms_power

    def seconds(self, config, fraction=1.0):
        """Return the cost of all epochs."""
        rows = self.fixed_cost + (1 - self.fixed_cost) * fraction**self.cost_power
        return FULL_RUN * (0.5 + config["y"]) * rows

    def is_within_limit(self, config, epoch=None):
        return self.limit is None or self.ms(config, 1.0, epoch) <= self.limit

    def train(self, config, fraction, epoch=None):
        """Return what an objective reports after one epoch, or after all if there are none."""
        noise = self._random(config, fraction, epoch).gauss(0, self.noise)
        return {
            "loss": math.nan
            if self.fails(config, fraction)
            else self.loss(config, fraction, epoch) + noise,
            "cost": self.seconds(config, fraction) / len(self.epochs),
            "ms": self.ms(config, fraction, epoch),
        }

    def _random(self, config, *size):
        return random.Random(f"{self.seed} {config['x']:.9f} {config['y']:.9f} {size}")


if __name__ == "__main__":  # This is the program of a `Command`.
    job, (sign, x, y, fraction) = Job(**json.loads(sys.argv[1])), map(float, sys.argv[2:6])
    for epoch in range(1, int(sys.argv[6]) + 1) if job.max_epochs else [None]:
        outcome = job.train({"x": x, "y": y}, fraction, epoch)
        print(json.dumps(outcome | {"loss": sign * outcome["loss"]}), flush=True)
