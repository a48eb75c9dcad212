"""Text that is not valid UTF-8. pyarrow cannot hold it, so it must never get pandas's text type."""

import math

from fabolas_botorch import Tuner
from fabolas_botorch.plots._report import _table

SPACE = {"file": ["a\udcff", "b"], "x\udcff": (0.0, 1.0)}


def test_it_can_be_in_a_name_a_choice_an_attribute_and_a_reason():
    tuner = Tuner(SPACE, seed=0)
    for loss in 0.5, math.nan:
        tuner.enqueue({"file": "a\udcff", "x\udcff": 0.25}, 1.0)
        tuner.tell(tuner.ask(), loss, 1.0, reason="r\udcff", attrs={"n\udcff": "v\udcff"})
    trials = tuner.trials
    assert trials.columns.dtype == trials["attr_n\udcff"].dtype == object
    page = _table(trials.reset_index()).encode().decode()
    assert all(rf"{start}\udcff" in page for start in ("param_x", "attr_n", ">a", ">r", ">v"))
    (other := Tuner(SPACE)).add(trials)
    assert other.trials["attr_n\udcff"].tolist() == ["v\udcff"] * 2
    assert other.best_config == Tuner(SPACE, earlier=tuner.result).best_config == tuner.best_config
