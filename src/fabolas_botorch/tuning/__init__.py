"""The loop that tunes a model. Here, unlike in BoTorch, lower is better.

`_tuner` is the loop. After each result, `fitting` fits the public models to the `records`, and one
of the `strategies` picks the next trial from the `space`. `_run` holds the state between the two.
"""
