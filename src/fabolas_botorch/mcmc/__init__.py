"""Integrating out the hyperparameters θ: their density as a Pyro model, and two samplers of it."""
