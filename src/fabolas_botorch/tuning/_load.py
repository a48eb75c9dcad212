"""Reading a stored run."""

from fabolas_botorch.records import History, Location, read_store
from fabolas_botorch.search import Strategy
from fabolas_botorch.tuning import _stored_choice
from fabolas_botorch.tuning._result import Result
from fabolas_botorch.tuning._run import Run


def load(storage: Location) -> Result:
    """Read the run in a `storage` file as it stands, even while another process is writing it.

    The file holds no code. So a choice that is an object comes back as its text, and predictions
    are from the strategy's model, not from a `model` of the user's.

    It is a SQLite file whose `application_id` is 0x46424C53, and whose `user_version` is that of
    the format, now 6. Versions 1 to 5 are read as they are. There are three tables.

    The table `run` has one row, with the `writer`'s token and three columns of JSON: the `space`
    that a resumed run must match, the `queue` and the `settings`. Those hold the `command`'s
    options, the `scales`, the `limits`, the `baseline`, the name, fraction and number of trials of
    each `earlier` run, and the `answer`: which trial or `untried` configuration was chosen, if any,
    why, and from what.

    The table `trials` has a row for each trial, and `earlier_trials` has the same for the earlier
    runs, one after another and in today's space. The columns are those of `Result.trials`, except:

    - `numbers` stands for the `param_` columns, with a little-endian double for each parameter,
      sorted by name. A choice is its position, and an inactive parameter is NaN. If all are NaN, it
      is an untuned estimator from outside the space. In version 1 it is a JSON object.
    - `losses` has a double for each epoch, which is NaN if that was not scored.
    - `attrs` and `scales` are JSON. So is `by_epoch`, which has a list for each number that was
      told epoch by epoch.
    - `attempts`, `running` and `lone_crashes` count crashes, by the rule under `Tuner`.
    - `cold` marks a process's first trials, and `timed_out` a cost that is a lower bound.
    - `asked_at` is when a job got the trial, and `told_with` is what it told.
    - In trials from version 4, an `incumbent` of −1 − i is row i of `earlier_trials`.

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
    # The earlier runs' best may depend on the user's rule, so the stored one is taken.
    if earlier and settings.get("baseline") is None and "answer" in settings:
        settings["baseline"] = settings["answer"]["basis"]["baseline"]
    run = Run.start(history, settings.get("seed", 0))
    run = run.given(settings, earlier)
    run = run.fitted(Strategy(settings.get("strategy", "auto")))
    spent = max((r.elapsed for r in records if r.status != "pending"), default=0.0)
    return Result(_stored_choice.restored(run, settings, knows_rule=False), spent)
