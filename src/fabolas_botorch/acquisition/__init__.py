"""Entropy search per cost, and the recommendation. Here, as in BoTorch, larger is better.

Notation, beside that of `_engine`:
    R    representers: the points at s = 1 over which p_min is kept
    M    posterior draws at the representers
    P    fantasised observations of a candidate
    C    candidates
"""

from fabolas_botorch.acquisition import _inputs  # It registers the input constructor for Ax.
