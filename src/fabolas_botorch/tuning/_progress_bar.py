"""The progress bar of `minimize`."""

from tqdm.auto import tqdm

from fabolas_botorch.tuning._result import state_of
from fabolas_botorch.tuning._tuner import Tuner


class ProgressBar(tqdm):
    """Counts seconds if there is a budget, and trials if not."""

    monitor_interval = 0  # its thread would make forking a process pool unsafe

    def __init__(self, tuner: Tuner, budget: float | None, trials: int | None, shown: bool) -> None:
        self.tuner, self.in_seconds = tuner, budget is not None
        form = "{percentage:3.0f}%|{bar}| {n:.0f}/{total:.0f} {unit}{postfix}"
        unit = "s" if self.in_seconds else "trials"
        super().__init__(total=budget or trials, unit=unit, bar_format=form, disable=not shown)
        self.show()

    def show(self) -> None:
        if self.disable:
            return
        result = self.tuner.result
        run = state_of(result)
        told = [r for r in run.history.records if r.status != "pending"]
        notes = [f"{len(told)} trials"] if self.in_seconds else []
        if failed := sum(r.status == "failed" for r in told):
            notes.append(f"{failed} failed")
        if run.models is not None:
            notes.append(f"predicted loss {run.predicted_loss:.4g}")
        count = result.elapsed if self.in_seconds else sum(r.purpose != "added" for r in told)
        self.n = min(count, self.total)
        self.set_postfix_str(", ".join(notes))
