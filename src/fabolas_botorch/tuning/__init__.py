"""The loop that tunes a model. Here, unlike in BoTorch, lower is better.

A configuration has four forms:
    config    the user's dict of plain values, without the inactive parameters
    numbers   one for each parameter: a choice is its position, and an inactive parameter NaN
    row       those numbers, scaled to [0, 1]
    features  what the processes see of a row: categories one-hot, and no NaN

`_tuner` is the loop. It keeps a `History`, fits a `Surrogate` to it, and hands a `Search` of both
to one of the `strategies`, which picks the next trial.
"""
