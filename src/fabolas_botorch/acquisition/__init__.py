"""Entropy search per cost. Here, as in BoTorch, larger is better.

Notation, beside that of `models`:
    R    representers: the points at s = 1 over which p_min is kept
    M    posterior draws at the representers
    P    fantasised observations of a candidate
    C    candidates
"""

from fabolas_botorch.acquisition import _inputs, _stock  # noqa: F401  (each registers a hook)
