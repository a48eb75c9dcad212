"""Time a step of the README's loop beside the tuner's, and for each run of a batch."""

import argparse
from statistics import median

import torch

from benchmarks import synthetic
from benchmarks.loops import short_loop_step
from benchmarks.timing import seconds, table
from fabolas_botorch import FabolasCostModel, FabolasModel, Tuner, fit_mcmc

FIRST, LAST = 24, 36  # trials, between which the steps are timed
HEADER = (
    "Parameters",
    "Runs",
    "Step, ms for each run",
    "Over the tuner's",
    "Cheaper than one run by",
)


class Loop:
    """Runs of the README's loop, which have had their first fit. One run has no batch dimension."""

    def __init__(self, runs, dims, device, dtype=torch.float64):
        self.X = synthetic.points(runs * FIRST, dims).to(device, dtype).view(runs, FIRST, -1)
        self.X, self.bounds = self.X.squeeze(0), synthetic.bounds(dims).to(self.X)
        loss, cost = synthetic.loss_and_cost(self.X)
        self.last = FabolasModel.for_losses(self.X, loss), FabolasCostModel(self.X, cost)
        for model in self.last:  # This fit is not timed, so a short one will do.
            fit_mcmc(model, num_samples=6, num_chains=6, warmup_steps=20, num_draws=0)

    def step(self):
        loss, cost = synthetic.loss_and_cost(self.X)
        new, _, self.last = short_loop_step(self.X, loss, cost, self.bounds, 1e4, self.last)
        self.X = torch.cat([self.X, new], dim=-2)


def tuners_step(dims):
    tuner = Tuner(synthetic.space(dims), min_fraction=synthetic.MIN_FRACTION, seed=0)
    tuner.add(synthetic.frame(FIRST, dims))

    def step():
        trial = tuner.ask()
        tuner.tell(trial, *synthetic.objective(trial.config, trial.fraction))
        return tuner.best_config

    return step


def rows(device, sizes, dims, dtype=torch.float64):
    """The tuner and one run are on a core. All take turns, for fair ratios."""
    steps = [(tuners_step(dims), "cpu"), (Loop(1, dims, "cpu").step, "cpu")]
    steps += [(Loop(runs, dims, device, dtype).step, device) for runs in sizes]
    taken = [[seconds(*step) for step in steps] for _ in range(FIRST, LAST)]
    tuner, one, *batches = map(median, zip(*taken, strict=True))
    for runs, time in zip([1, *sizes], [one, *batches], strict=True):
        each = time / runs
        yield (
            str(dims),
            f"{runs:,}",
            f"{1000 * each:.1f}",
            f"{each / tuner:.2f}",
            f"{one / each:.1f}",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()
    torch.set_num_threads(1)
    sizes = [64] if args.device == "cpu" else [64, 1024]
    print(table([row for dims in (2, 8) for row in rows(args.device, sizes, dims)], HEADER))
