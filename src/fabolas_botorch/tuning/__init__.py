"""The loop that tunes a model. Here, unlike in BoTorch, lower is better.

A configuration has three forms:
    config    the user's dict of plain values, without the inactive parameters
    row       a number in [0, 1] for each parameter, and NaN for an inactive one
    features  what the processes see of a row: categories one-hot, and no NaN

`_tuner` is the loop. It keeps a `History`, fits a `Surrogate` to it, and hands a `Search` of both
to one of the `strategies`, which picks the next trial.
"""
