"""Gaussian processes on plain tensors: an accelerator for the GPyTorch modules.

It defines no model of its own. `models._accelerate` translates a model's modules into its terms,
if each of them has an exact counterpart here. Any other model goes through GPyTorch.

Notation, here and in the layers above:
    X       points: a configuration x in the unit cube, and the plain fraction s
    u       s on the basis's scale
    θ       all hyperparameters, unconstrained, as one vector
    H       samples of θ; always the first dimension
    n, d    observations, and columns of x
    C       points that are asked about
"""
