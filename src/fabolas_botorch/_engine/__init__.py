"""Gaussian processes on plain tensors, with closed-form gradients.

This package defines no model of its own. It is a faster way to compute what a model's GPyTorch
modules define. `models._translate` translates the modules into the terms here, and makes any other
kernel a term that calls it. A model with any other mean or noise is computed by GPyTorch.

Notation, here and in the layers above:
    X       points: a configuration x in the unit cube, and the plain fraction s
    u       s on the scale of the basis, which is logarithmic by default
    θ       all hyperparameters of a process, unconstrained, as one vector
    H       the number of samples of θ, which are the members of an ensemble
    B       the batch shape of independent runs, which is empty for one; shapes here leave it out,
            and it comes directly after H, or first where there is no H
    n, d    the number of observations, and of columns of x
    C       the number of points that are asked about
"""
