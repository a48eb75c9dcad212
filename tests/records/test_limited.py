"""Limited columns of an earlier run or an added frame, after a trip through CSV."""

import io

import pandas as pd
import pytest

from fabolas_botorch import Tuner, records
from fabolas_botorch.tuning import _earlier_sources

SPACE = {"x": (0.0, 1.0)}
TODAY = Tuner(SPACE).result._found.history


def frame(header="attr_ms", last="30"):
    text = (
        f"param_x,fraction,loss,cost,{header}\n0.1,1,0.9,1,2\n0.5,1,0.5,1,9.5\n0.9,1,0.1,1,{last}"
    )
    return pd.read_csv(io.StringIO(text))


def as_earlier(frame, limited=("ms",)):
    return _earlier_sources.read(frame, TODAY, None, limited)[0].records


def as_added(frame, limited=("ms",)):
    frame = records.as_frame(frame, TODAY.space, "minimize")
    return records.from_frame(frame, TODAY.space, 0, limited)


@pytest.mark.parametrize("read", [as_earlier, as_added])
def test_one_cell_of_text_is_named_and_the_others_are_numbers(read):
    with pytest.warns(UserWarning, match="'attr_ms'.*'timeout' in row 2") as caught:
        assert [r.attrs["ms"] for r in read(frame(last="timeout"))] == [2, 9.5, "timeout"]
    assert len(caught) == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("read", [as_earlier, as_added])
@pytest.mark.parametrize("header", ["ATTR_MS", " Attr_ms ", "ms", "MS"])
def test_a_limited_column_is_found_in_any_case(read, header):
    assert [r.attrs["ms"] for r in read(frame(header))] == [2, 9.5, 30]


@pytest.mark.parametrize("read", [as_earlier, as_added])
def test_a_limit_without_numbers_and_two_columns_for_one_are_named(read):
    with pytest.warns(UserWarning, match="no number for the limit on 'ms'"):
        read(frame("attr_memory"))
    with pytest.raises(ValueError, match=r"\['attr_MS', 'attr_Ms'\]"):
        read(frame("attr_MS").assign(attr_Ms=1))


def test_all_that_an_earlier_run_lacks_is_in_one_warning():
    with pytest.warns(UserWarning, match="limit on 'cost'.*limit on 'memory'") as caught:
        as_earlier(frame().drop(columns="cost"), ["ms", "cost", "memory"])
    assert len(caught) == 1


def test_added_text_without_a_limit_stays_text():
    added = as_added(frame().assign(attr_version=["1.10", "1.2", "dev"]))
    assert added[0].attrs["version"] == "1.10"


def test_an_earlier_run_with_a_timeout_starts_within_the_limit():
    trials = pd.DataFrame({"param_x": [i / 10 for i in range(11)], "fraction": 1, "cost": 1})
    times = [*(str(2 * i + 1) for i in range(10)), "timeout"]
    trials = trials.assign(loss=2 - trials.param_x, attr_ms=times)
    assert Tuner(SPACE, earlier=trials, limits={"ms": 8}, seed=0).best_config == {"x": 0.3}
