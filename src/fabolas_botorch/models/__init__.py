"""The two Gaussian processes over (x, s).

Notation, here and in the layers above:
    X       points: a configuration x in the unit cube, then the plain fraction s
    u       s on the basis's scale
    θ       all hyperparameters, unconstrained, as one vector
    H       samples of θ; always the first dimension
    n, d    observations, and columns of x

`_prior`, `_evidence` and `_process` are the mathematics, on plain tensors. `_base` and its two
subclasses present the same processes to BoTorch.
"""
