"""Reading a stored run."""

from fabolas_botorch.tuning._result import Result
from fabolas_botorch.tuning._run import RunState, ladder
from fabolas_botorch.tuning._steps import refit
from fabolas_botorch.tuning.fitting._factory import ModelFactory
from fabolas_botorch.tuning.records._history import History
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
    make_model = STRATEGIES[settings.get("strategy", "auto")].loss_model(run.fractions)
    refit(run, ModelFactory(make_model, run.fractions))
    told = sorted((r for r in records if r.status != "pending"), key=lambda r: r.elapsed)
    # This fit's random draws differ from the writer's, and could break a near tie the other way.
    for best in [r.incumbent for r in told if r.incumbent is not None][-1:]:
        run.ranking = [best, *(id for id in run.ranking if id != best)]
    return Result(run, told[-1].elapsed if told else 0.0)
