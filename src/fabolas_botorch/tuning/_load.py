"""Reading a stored run."""

import itertools

from fabolas_botorch.tuning._result import Result
from fabolas_botorch.tuning._run import RunState, ladder
from fabolas_botorch.tuning._steps import refit
from fabolas_botorch.tuning.fitting._factory import ModelFactory
from fabolas_botorch.tuning.records._history import History, Record
from fabolas_botorch.tuning.records._store import Location, read_store
from fabolas_botorch.tuning.strategies import STRATEGIES


def load(storage: Location) -> Result:
    """The run in a `storage` file as it stands, even while another process is writing it.

    The file holds no code, so a choice that is an object comes back as its text, and predictions
    are from the strategy's model, not from a `model` of the user's.
    """
    space, settings, records = read_store(storage)
    history = History(space, settings.get("direction", "minimize"))
    history.put(records)
    smallest = settings.get("min_fraction") or min((r.fraction for r in records), default=1.0)
    run = RunState(history, space.tensor(ladder(smallest)), settings.get("seed", 0))
    make_model = STRATEGIES[settings.get("strategy", "auto")].loss_model(run.sizes, space.columns)
    refit(run, ModelFactory(make_model, run.sizes))
    told = _in_order_of_telling(records)
    # This fit's random draws differ from the writer's, and could break a near tie the other way.
    for best in [r.incumbent for r in told if r.incumbent is not None][-1:]:
        run.ranking = [best, *(id for id in run.ranking if id != best)]
    return Result(run, max((r.elapsed for r in told), default=0.0))


def _in_order_of_telling(records: list[Record]) -> list[Record]:
    """An added trial has no time of its own, and comes after those with lower ids."""
    told = [r for r in records if r.status != "pending"]
    latest = itertools.accumulate((r.elapsed for r in told), max)
    times = {
        r.id: t if r.purpose == "added" else r.elapsed for r, t in zip(told, latest, strict=True)
    }
    return sorted(told, key=lambda r: times[r.id])
