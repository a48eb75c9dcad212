"""What a comparison found: its trials, a summary and a plot."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from fabolas_botorch.benchmark._problem import Problem
from fabolas_botorch.benchmark._scores import PLACE_SHARES, places, value_at
from fabolas_botorch.benchmark._sizes import in_own_units
from fabolas_botorch.space import Space


def as_frame(
    columns: Mapping[str, Any], method: str, first_seed: int, problem: Problem
) -> pd.DataFrame:
    """Return the trials of one batch, with the problem's own values for the parameters."""
    space = Space(problem.space, torch.device("cpu"))
    frame = pd.DataFrame({"method": method, "seed": first_seed + columns["run"].numpy()})
    fidelities, sizes = problem._runnable, columns["sizes"]
    frame["trial"], frame["fraction"] = columns["trial"].numpy(), fidelities.share(sizes).numpy()
    for name, values in zip(problem.fidelities, in_own_units(fidelities, sizes).T, strict=True):
        frame[name] = values.numpy()
    for name in "loss", "cost", "clock":
        frame[name] = columns[name].numpy()
    frame["regret"] = columns["incumbent_loss"].numpy() - problem.best_loss
    for p, numbers in zip(space.parameters, space.numbers(columns["configs"]).T, strict=True):
        frame[f"param_{p.name}"] = pd.Series(numbers.numpy()).map(p.shown, na_action="ignore")
    return frame.sort_values(["seed", "trial"])


class Results:
    """The runs of a comparison, as `compare` returns them.

    Attributes:
        problem: What was tuned.
        trials: A row for each trial, in the order in which a run's trials ended. Its `clock` is the
            time of that, so it started at `clock − cost`. Its `regret` is the full-data loss of the
            incumbent just after, above the problem's best.
            The other columns are `method`, `seed`, `trial`, `fraction`, `loss`, `cost` and
            `param_NAME`. With several fidelities, `fraction_N` is that in the function's column N,
            and `fraction` is their product. With scales, `scale_N` is in the function's own units,
            and `fraction` is the product of their shares of their targets, where twice a target
            counts as half. A worker's last trial may end past the budget, and is then not scored.

    Example:
        >>> from botorch.test_functions.multi_fidelity import AugmentedBranin
        >>> from fabolas_botorch.benchmark import Problem, compare
        >>> problem = Problem.from_function(AugmentedBranin(), lambda X: 0.1 + X[..., -1], budget=8)
        >>> compare(problem, ["random"], seeds=9, progress=False).summary().runs.tolist()
        [9]
    """

    def __init__(
        self,
        problem: Problem,
        frames: Sequence[pd.DataFrame],
        own_seconds: Mapping[str, float],
        most_trials: float = math.inf,
        workers: int = 1,
    ) -> None:
        self.problem, self._own_seconds, self._most_trials = problem, own_seconds, most_trials
        self.trials, self._workers = pd.concat(frames, ignore_index=True), workers

    def scores(self) -> pd.DataFrame:
        """Return a row for each method and seed, with the scores that `summary` averages."""
        frames = {}
        for method, trials in self.trials.groupby("method", sort=False):
            regrets = self._regrets(trials, self._end * PLACE_SHARES)
            scores = {"trials": trials.groupby("seed").size(), "regret": regrets[:, -1]}
            if (losses := self.problem.full_losses) is not None:
                each = places(losses.numpy() - self.problem.best_loss, regrets)
                scores |= {"place": each.mean(1), "final_place": each[:, -1]}
            frames[method] = pd.DataFrame(scores)
        return pd.concat(frames, names=["method"])

    def summary(self) -> pd.DataFrame:
        """Return a row for each method, with means over its runs and their standard errors.

        `regret` is at the end of the budget. For a table, `place` is log₂ of the incumbent's rank
        in it, averaged over log time from 3% of the budget on, and `final_place` that at the end.
        Each has its standard error as `NAME_se`. `step_seconds` is the real time that the method
        took for each run and trial. `cut_short` counts the runs that reached `max_trials`, or 500
        trials without it, while a worker could have started another within the budget.
        """
        scores = self.scores().groupby("method", sort=False)
        means, errors = scores.mean(), scores.sem()
        summary = pd.DataFrame({"runs": scores.size(), "trials": means.pop("trials")})
        for name in means:
            summary[name], summary[f"{name}_se"] = means[name], errors[name]
        own = pd.Series(self._own_seconds) / self.trials.groupby("method").size()
        return summary.assign(step_seconds=own, cut_short=self._cut_short())

    def plot(self, ax: Any = None) -> Any:
        """Draw each method's mean regret against the clock, with a band of two standard errors.

        It needs the `plot` extra.

        Args:
            ax: The Matplotlib axes to draw on. By default they are new.

        Returns:
            The axes.
        """
        import matplotlib.pyplot as plt

        from fabolas_botorch._ticks import show_plainly

        ax = ax or plt.subplots(figsize=(5.5, 3.8), layout="constrained")[1]
        start = min(max(self.trials.clock.min(), self._end / 1000), self._end / 2)
        times, lines, lowest = np.geomspace(start, self._end, 300), {}, np.inf
        for i, (method, trials) in enumerate(self.trials.groupby("method", sort=False)):
            regrets = pd.DataFrame(self._regrets(trials, times))
            # A line starts once half of its runs have an incumbent.
            shown = times >= min(trials.groupby("seed").clock.min().median(), times[-2])
            x, mean, error = times[shown], regrets.mean()[shown], 2 * regrets.sem()[shown]
            (lines[method],) = ax.plot(x, mean, linestyle=["-", "--", "-.", ":"][i % 4])
            colour, lowest = lines[method].get_color(), min(lowest, mean.min())
            ax.fill_between(x, mean - error, mean + error, color=colour, alpha=0.2, linewidth=0)
        where = "at the target" if self.problem._runnable.scales else "on the full data"
        ax.set(xscale="log", xlabel="seconds spent", ylabel=f"regret {where}")
        show_plainly(ax.xaxis)
        if lowest > 0:
            ax.set_yscale("log")
            ax.set_ylim(bottom=lowest / 2)
            show_plainly(ax.yaxis)
        ax.spines[["top", "right"]].set_visible(False)
        for text in ax.legend(lines.values(), lines.keys(), frameon=False).get_texts():
            text.set_parse_math(False)
        return ax

    def __repr__(self) -> str:
        return self.summary().to_string(float_format="{:.3g}".format)

    def _repr_html_(self) -> str:
        return self.summary().to_html(float_format="{:.3g}".format)

    @property
    def _end(self) -> float:
        """The budget, or without one, the time at which the last run ended."""
        return self.problem.budget if self.problem.budget < np.inf else self.trials.clock.max()

    def _cut_short(self) -> pd.Series:
        """Return how many of each method's runs ran out of trials while they had time left."""
        budget, clock = self.problem.budget, self.trials.clock
        times = self.trials.assign(start=clock - self.trials.cost, is_late=clock >= budget)
        runs = times.groupby(["method", "seed"])
        # The overhead of choosing the last trial may itself have used up the budget.
        has_time_left = (runs.is_late.sum() < self._workers) & (runs.start.max() < budget)
        is_short = has_time_left & (runs.size() >= self._most_trials) & math.isfinite(budget)
        return is_short.groupby("method").sum()

    def _regrets(self, trials: pd.DataFrame, times: np.ndarray) -> np.ndarray:
        """Return `seeds x times` regrets. Before its first incumbent, a run has the worst known."""
        losses, runs = self.problem.full_losses, trials.groupby("seed")
        worst = self.trials.regret.max() if losses is None else float(losses[-1] - losses[0])
        return np.array([value_at(run.clock, run.regret, worst, times) for _, run in runs])
