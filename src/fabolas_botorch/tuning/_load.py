"""Reading a stored run."""

import itertools

from fabolas_botorch.records import History, Location, Record, read_store
from fabolas_botorch.search import Strategy
from fabolas_botorch.tuning._result import Result
from fabolas_botorch.tuning._run import Run


def load(storage: Location) -> Result:
    """Read the run in a `storage` file as it stands, even while another process is writing it.

    The file holds no code. So a choice that is an object comes back as its text, and predictions
    are from the strategy's model, not from a `model` of the user's.

    Args:
        storage: The path of the file.

    Returns:
        The result so far.

    Example:
        >>> from fabolas_botorch import Tuner, load
        >>> with Tuner({"rate": (0.0, 1.0)}, storage="run.db") as tuner:
        ...     tuner.tell(tuner.ask(), loss=0.2)
        >>> load("run.db").best_config
        {'rate': 0.5}
    """
    space, settings, records, earlier = read_store(storage)
    history = History.empty(space, settings.get("direction", "minimize")).updated(records)
    smallest = settings.get("min_fraction") or min((r.fraction for r in records), default=1.0)
    run = Run.start(history, smallest, settings.get("seed", 0)).given(settings, earlier)
    run = run.fitted(Strategy(settings.get("strategy", "auto")))
    told = _in_order_of_telling(records)
    if stored := [r.incumbent for r in told if r.incumbent is not None]:
        # The earlier runs may have been replaced since one of theirs was the incumbent.
        known = run.setup.earlier
        is_known = stored[-1] >= 0 or (known is not None and -1 - stored[-1] in known.ids)
        run = run.with_incumbent(stored[-1]) if is_known else run
    return Result(run, max((r.elapsed for r in told), default=0.0))


def _in_order_of_telling(records: list[Record]) -> list[Record]:
    """Sort the finished trials by time. An added one has none, and follows those with lower ids."""
    told = [r for r in records if r.status != "pending"]
    latest = itertools.accumulate((r.elapsed for r in told), max)
    times = {
        r.id: t if r.purpose == "added" else r.elapsed for r, t in zip(told, latest, strict=True)
    }
    return sorted(told, key=lambda r: times[r.id])
