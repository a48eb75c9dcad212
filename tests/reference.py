"""A dense Gaussian process in NumPy, written from the formulas and sharing no code with ours."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal


def scale(s):
    return np.log(1 + s / 1e-3) / np.log(1 + 1e3)


def loss_basis(s):
    return np.stack([np.ones_like(s), (1 - scale(s)) ** 2], -1)


def cost_basis(s):
    return np.stack([np.ones_like(s), scale(s)], -1)


class DenseGP:
    """For one θ of a model with two features, on standardised targets."""

    def __init__(self, blocks, basis=loss_basis):
        self.blocks, self.basis = {k: v.numpy() for k, v in blocks.items()}, basis

    def kernel(self, A, B):
        b = self.blocks
        r = np.sqrt(5) * cdist(*(X[:, :-1] / np.exp(b["log_lengthscale"]) for X in (A, B)))
        F = np.diag(np.exp(b["log_diagonal"])) + np.diag(b["off_diagonal"], -1)
        in_s = self.basis(A[:, -1]) @ F @ F.T @ self.basis(B[:, -1]).T
        in_s += np.exp(b.get("log_residual", -np.inf)).sum() * np.minimum.outer(
            scale(A[:, -1]), scale(B[:, -1])
        )
        return (1 + r + r**2 / 3) * np.exp(-r) * in_s

    def mean(self, X):
        return self.basis(X[:, -1]) @ self.blocks["mean_weights"]

    def noise(self, X):
        w = self.blocks["noise_weights"]
        return 1e-6 + np.exp(w[0] + w[1] * (1 - scale(X[:, -1])))

    def log_likelihood(self, X, y):
        return multivariate_normal(self.mean(X), self.kernel(X, X) + np.diag(self.noise(X))).logpdf(
            y
        )

    def posterior(self, X, y, at):
        """In the units of y."""
        shift, spread = y.mean(), y.std(ddof=1)
        cross = self.kernel(at, X)
        weights = cross @ np.linalg.inv(self.kernel(X, X) + np.diag(self.noise(X)))
        mean = self.mean(at) + weights @ ((y - shift) / spread - self.mean(X))
        return shift + spread * mean, spread**2 * (self.kernel(at, at) - weights @ cross.T)
