"""Sampling the hyperparameters of a Gaussian process, with Pyro."""
