"""The progress bar of `minimize`."""

import math

from tqdm.auto import tqdm

from fabolas_botorch.tuning._managed import ManagedTuner


class ProgressBar(tqdm):
    """Counts seconds if there is a budget, and trials if not."""

    monitor_interval = 0  # Its thread would make forking a process pool unsafe.

    def __init__(
        self, tuner: ManagedTuner, budget: float | None, trials: int | None, shown: bool
    ) -> None:
        self.tuner, self.in_seconds = tuner, budget is not None
        share = "{percentage:3.0f}%|{bar}| {n:.0f}/{total:.0f}" if budget or trials else "{n:.0f}"
        unit, form = "s" if self.in_seconds else "trials", share + " {unit}{postfix}"
        super().__init__(total=budget or trials, unit=unit, bar_format=form, disable=not shown)
        self.show()

    def show(self) -> None:
        if self.disable:
            return
        result, run = self.tuner.result, self.tuner.run
        history = run.history
        told = [r for r in history.records if r.status != "pending"]
        notes = [f"{len(told)} trials"] if self.in_seconds else []
        if failed := sum(r.status == "failed" for r in told):
            notes.append(f"{failed} failed")
        if run.choice and not math.isnan(loss := history.sign * run.choice.predicted_loss):
            notes.append(f"predicted {history.quantity} {loss:.4g}")
        if len(full := run.table.feasible_loss[run.table.feasible_loss.isfinite()]):
            notes.append(f"best measured {history.sign * full.min():.4g}")
        count = result.elapsed if self.in_seconds else sum(r.purpose != "added" for r in told)
        self.n = min(count, self.total or count)
        self.set_postfix_str(", ".join(notes))
