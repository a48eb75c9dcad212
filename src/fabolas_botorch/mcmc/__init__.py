"""Integrating out the hyperparameters θ: one Pyro model, and two samplers of it."""
