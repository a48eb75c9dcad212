"""Any order of calls, against a plain list."""

import math
import tempfile
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from fabolas_botorch import Tuner, load, search

SPACE = {"x": (0.0, 1.0), "kind": ["a", None, 3]}
CONFIGS = st.fixed_dictionaries({"x": st.floats(0, 1), "kind": st.sampled_from(SPACE["kind"])})
LOSSES, COSTS = st.floats(), st.floats(0, 100)


class Calls(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name, "run.db")
        self.rows, self.open, self.orphans, self.queue, self.spent = [], [], [], [], 0.0
        self.tuner = Tuner(SPACE, storage=self.path, seed=0, overhead=0)

    def teardown(self):
        self.tuner.close()
        self.folder.cleanup()

    @rule()
    def ask(self):
        trial = self.tuner.ask()
        if self.orphans:
            self.orphans.remove(trial)
            return
        assert trial.id == len(self.rows)
        assert not self.queue or trial.config == self.queue.pop(0)
        self.rows.append((trial.config, trial.fraction, "pending", None, None))
        self.open.append(trial)

    @precondition(lambda self: self.open)
    @rule(data=st.data(), loss=LOSSES, cost=COSTS, note=st.text())
    def tell(self, data, loss, cost, note):
        trial = data.draw(st.sampled_from(self.open))
        self.tuner.tell(trial, loss, cost, attrs={"note": note})
        with pytest.raises(ValueError, match="already told"):
            self.tuner.tell(trial, 0.0, 0.0)
        self.open.remove(trial)
        self.orphans = [orphan for orphan in self.orphans if orphan != trial]
        self.rows[trial.id] = trial.config, trial.fraction, *self.outcome(loss), note
        self.spent += cost

    @rule(config=CONFIGS, loss=LOSSES)
    def add(self, config, loss):
        row = {f"param_{name}": [value] for name, value in config.items()}
        cost = len(self.rows)  # so that it is no repeat, which a resumed run would skip
        self.tuner.add(pd.DataFrame(row).assign(fraction=0.5, loss=loss, cost=cost))
        self.rows.append((config, 0.5, *self.outcome(loss), None))

    @rule(config=CONFIGS)
    def enqueue(self, config):
        self.tuner.enqueue(config)
        self.queue.append(config)

    @rule()
    def close_and_reopen(self):
        self.tuner.close()
        self.tuner = Tuner(SPACE, storage=self.path, seed=0, overhead=0)
        self.orphans = list(self.open)

    @invariant()
    def the_tuner_and_the_file_agree_with_the_list(self):
        for result in self.tuner.result, load(self.path):
            rows = [
                (
                    {"x": row["param_x"], "kind": row["param_kind"]},
                    row["fraction"],
                    row["status"],
                    row["loss"] if row["status"] == "done" else None,
                    note if isinstance(note := row.get("attr_note"), str) else None,
                )
                for row in result.trials.to_dict("records")
            ]
            assert rows == self.rows
            assert result.elapsed == pytest.approx(self.spent)

    @staticmethod
    def outcome(loss):
        return ("done", loss) if math.isfinite(loss) else ("failed", None)


@pytest.mark.filterwarnings("ignore:Every trial in storage failed")
class TestCalls(Calls.TestCase):
    settings = settings(max_examples=12, stateful_step_count=20)

    def setUp(self):
        self.enterContext(patch.object(search, "fit", lambda *_: None))
