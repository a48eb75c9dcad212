"""Earlier runs for a sampler, which only learns the space as its study goes on."""

from dataclasses import replace
from typing import Any

import pandas as pd
import torch
from optuna import Study

from fabolas_botorch.optuna._study_space import constraints_of
from fabolas_botorch.records import History, PastRun, as_frame
from fabolas_botorch.space import Space
from fabolas_botorch.space._parameter import plain
from fabolas_botorch.tuning._earlier import past_runs, sources_of


class EarlierStudies:
    """A user's `earlier`. Files are read at once, and `fraction` names the share of the data."""

    def __init__(self, earlier: Any, fraction: str) -> None:
        self.sources = [replace(s, trials=_frame(s.trials, fraction)) for s in sources_of(earlier)]

    def __len__(self) -> int:
        return len(self.sources)

    def in_space(self, today: History, warn: bool) -> list[PastRun]:
        return past_runs(self.sources, today, warn)

    def best_params(self, study: Study) -> dict[str, Any]:
        """Return the last run's best at its largest size, which needs no knowledge of the space."""
        source, direction = self.sources[-1], study.direction.name.lower()
        frame = as_frame(source.trials, Space({"": 0}, torch.device("cpu")), direction)
        frame = frame.reindex(columns=list(dict.fromkeys([*frame, "fraction", "loss"])))
        best = frame.dropna(subset="loss").sort_values(
            ["fraction", "loss"], ascending=[False, direction == "minimize"]
        )
        if source.direction not in (None, direction) or len(best) == 0:
            cause = "has no result" if len(best) == 0 else f"has the direction {source.direction}"
            raise ValueError(f"{source.argument} cannot be used, since it {cause}.")
        (row,) = best.filter(regex="^param_")[:1].dropna(axis=1).to_dict("records")
        return {name.removeprefix("param_"): plain(value) for name, value in row.items()}


def _frame(trials: Any, fraction: str) -> pd.DataFrame:
    """Return a study as a frame that also has its reports and its constraints."""
    if not isinstance(trials, pd.DataFrame):
        kept = "value", "duration", "params", "user_attrs", "state", "intermediate_values"
        limited = pd.DataFrame([constraints_of(trial) for trial in trials.trials])
        trials = pd.concat([trials.trials_dataframe(kept), limited.add_prefix("attr_")], axis=1)
    return trials.rename(columns={f"params_{fraction}": "params_fraction"})
