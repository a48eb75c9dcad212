"""The loop that tunes a model: `Tuner`, `minimize` and their `Result`.

`_table` turns the records into the search's table, and `_run` calls the search's three steps.
`_tuner` adds the store, the clock and the user's requests. docs/contributing.md follows one trial.
"""
