"""The Gaussian processes of the loss and of the cost, as BoTorch models.

A model's GPyTorch modules define it. The layers above read any model through `_latent`, which uses
the engine if `_translate` finds an exact counterpart for every module, and `posterior` if not.
The docstring of `_engine` has the notation.
"""
