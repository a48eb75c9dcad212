"""The two Gaussian processes over (x, s), as BoTorch models. `_engine` has the notation.

A model means what its modules say. `_beliefs` reads any model for the layers above: through the
engine if `_accelerate` can translate it, and through `posterior` if not.
"""
