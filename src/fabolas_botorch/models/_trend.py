"""Losses as gaps above a trend in the logs of the scales, for a target far from the trials.

The lower hull of `_frontier` passes through a lone trial at an extreme size, however poor that is.
Its configuration would then look like the best there, and a scaling law would be read into that.
So this frontier is a regression, which allows for how good each configuration is at other sizes.

It is a quadratic, fitted by generalised least squares, with a fixed process for the effect of the
configuration, and less weight for poor trials. Past the sizes that have run, each slope shrinks at
the rate that its curvature shows, as that of a power law above a floor does. The doubt about that
fall is the slope's standard error, and `FALL_SD`.
"""

import math

import torch
from torch import Tensor

from fabolas_botorch._columns import Columns
from fabolas_botorch._engine.formulas import linear, log_scales
from fabolas_botorch._engine.terms import Matern52
from fabolas_botorch._groups import quantile_of
from fabolas_botorch.models import _warp
from fabolas_botorch.models._frontier import LEVELLING_DISTANCE, USUAL_EXPONENT
from fabolas_botorch.models._gaps import GapWarp, required

# These were chosen on the development problems. Distances between sizes are in their logs.
RESOLUTION = 1.0  # δ, as a multiple of the median gap
GAP_NOISE = 0.5  # A poor trial follows the trend less closely: up to this share of its gap.
BEND_SD = 0.2  # of each term of the second order, as a share of the slopes
ROUNDS = 3  # of the regression, each of which weights the trials by the gaps of the last
FALL_SD = 0.1  # the relative error of a fall past the trials, which grows with √distance
FASTEST_LEVELLING = 0.5  # the largest share by which a slope shrinks over a distance of 1


class TrendWarp(GapWarp):
    """Gaps above a quadratic in the log scales, which levels off past the sizes that have run."""

    ends: Tensor  # The `2 x F` lowest and highest log of each scale among the trials.
    weights: Tensor  # Those of the `_features`.
    slopes: Tensor  # The `1 x F` slopes at the end that is nearest to the target.
    slope_errors: Tensor  # Their standard errors.
    levelling: Tensor  # The rates at which they shrink past the ends.

    def __init__(self, columns: Columns) -> None:
        super().__init__(TrendWarp.__annotations__)
        self.columns = columns
        self.conditioned_ends: Tensor | None  # The `ends`, with the points that were added later.
        self.register_buffer("conditioned_ends", None, persistent=False)

    def learn(self, losses: Tensor, X: Tensor) -> None:
        self._find_floor(losses)
        self.conditioned_ends, each = None, _warp.per_run(losses)
        log_loss, z = self._log(losses), self._log_scales(X)
        self.ends = _ends(z)
        features, F = self._features(z), z.shape[-1]
        # The first round knows no trend, so it takes the gaps above the lowest loss of all.
        gaps, steepness = log_loss, torch.full_like(z[..., 0, :], USUAL_EXPONENT)
        for _ in range(ROUNDS):
            weights, errors, misfit = self._regression(features, log_loss, gaps, steepness, X)
            steepness = weights[..., 1 : 1 + F].hypot(errors[..., 1 : 1 + F])
            gaps = log_loss - linear(features, weights)
            level = gaps.amin(-1, keepdim=True)
            gaps = gaps - level
        self.weights = weights + torch.nn.functional.pad(level, (0, weights.shape[-1] - 1))
        self.delta = RESOLUTION * _typical(gaps).view_as(gaps.amin(**each))
        self.slopes = weights[..., None, 1 : 1 + F]
        self.slope_errors = (misfit * errors)[..., None, 1 : 1 + F]
        # A power law above a floor has a slope that shrinks at a constant rate in the log scale.
        bends = 2 * weights[..., None, 1 + F :: F + 1]
        towards_target = -self._nearest().sign()
        rate = (-towards_target * bends / self.slopes).nan_to_num(0.0)
        self.levelling = rate.clamp(1 / LEVELLING_DISTANCE, FASTEST_LEVELLING)

    def count_as_seen(self, X: Tensor) -> None:
        before = self.ends if self.conditioned_ends is None else self.conditioned_ends
        z = self._log_scales(X.detach())
        self.conditioned_ends = _ends(torch.cat([before, z], dim=-2))

    def frontier(self, X: Tensor, fall: Tensor | float = 0.0) -> Tensor:
        z = self._log_scales(X)
        inside = z.clamp(*self.ends.split(1, dim=-2))
        ahead = unseen = self._levelled(z - inside)
        if self.conditioned_ends is not None:
            unseen = self._levelled(z - z.clamp(*self.conditioned_ends.split(1, dim=-2)))
        doubt = self.slope_errors.square() + (FALL_SD * self.slopes).square() * unseen.abs()
        sd = ((doubt * unseen.square()).sum(-1) + 1e-30).sqrt()  # Its slope at 0 must be finite.
        known = linear(self._features(inside), self.weights)
        return known + (self.slopes * ahead).sum(-1) - sd * fall

    def limits_at(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """Where the trend rises past the trials, the highest loss rises with it."""
        z, (lowest, highest) = self._log_scales(X), self.limits
        past = z - z.clamp(*self.ends.split(1, dim=-2))
        rise = (self.slopes * self._levelled(past)).sum(-1).clamp(0, 20)
        return lowest, highest + (highest - self.lowest + self.height) * rise.expm1()

    def _regression(
        self, features: Tensor, log_loss: Tensor, gaps: Tensor, steepness: Tensor, X: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the weights and their standard errors, by generalised least squares with a prior.

        The effect of the configuration is a Gaussian process that is the same at all sizes. The
        bends are expected to be in proportion to the `steepness` along each scale.
        The third result is the factor by which the residuals say that those errors are too small.
        """
        x, typical = self.columns.config_of(X).double(), _typical(gaps).double()
        (d, F), k = (x.shape[-1], len(self.columns.fidelities)), features.shape[-1]
        kernel = Matern52(torch.clone, x.new_full((d,), math.log(0.35 * math.sqrt(d))))
        noise = (GAP_NOISE * gaps).square() + (GAP_NOISE * typical / 3).square()
        covariance = 4 * typical[..., None].square() * kernel.covariance(x, x) + noise.diag_embed()
        # Losses that differ little between configurations also fall little as a scale grows.
        usual = (2 * typical).clamp_max(USUAL_EXPONENT)
        bend_sd = BEND_SD * (steepness[..., None] * steepness[..., None, :]).sqrt().flatten(-2)
        level_sd, slope_sd = (
            torch.full_like(usual, 100.0),
            torch.full_like(steepness, USUAL_EXPONENT),
        )
        sd = torch.cat([level_sd, slope_sd, bend_sd], dim=-1)
        slopes = -usual * (self._nearest()[..., 0, :] != 0)
        mean = torch.nn.functional.pad(slopes, (1, k - 1 - F))
        both = torch.cat([features, (log_loss - linear(features, mean))[..., None]], -1).double()
        cholesky, _ = torch.linalg.cholesky_ex(covariance)
        whitened = torch.linalg.solve_triangular(cholesky, both, upper=False)
        products = whitened[..., :k].mT @ whitened
        posterior, _ = torch.linalg.inv_ex(products[..., :k] + sd.pow(-2).diag_embed())
        weights = mean + (posterior @ products[..., k:])[..., 0]
        variances = posterior.diagonal(dim1=-2, dim2=-1)
        squares = (whitened[..., k] - linear(whitened[..., :k], weights - mean)).square()
        misfit = (squares.sum(-1, keepdim=True) + k) / (x.shape[-2] + k)
        # An error that comes from the prior, as where a scale has had one value, stays as it is.
        misfit = misfit.lerp(torch.ones_like(misfit), variances / sd.square())
        return weights.to(X), variances.sqrt().to(X), misfit.sqrt().to(X)

    def _features(self, z: Tensor) -> Tensor:
        """Return 1, the F distances from the `_nearest` size, and their `F · F` products."""
        z = z - self._nearest()
        products = (z[..., None] * z[..., None, :]).flatten(-2)
        return torch.cat([torch.ones_like(z[..., :1]), z, products], dim=-1)

    def _nearest(self) -> Tensor:
        """Return the `1 x F` log scales within the `ends` that are nearest to the target."""
        low, high = self.ends.split(1, dim=-2)
        return torch.zeros_like(low).clamp(low, high)

    def _levelled(self, distance: Tensor) -> Tensor:
        """Return a distance past the ends, as it counts for a fall that levels off."""
        levelled = -distance.sign() * (-self.levelling * distance.abs()).expm1() / self.levelling
        return levelled.where(self.slopes * distance <= 0, distance)

    def _log_scales(self, X: Tensor) -> Tensor:
        return log_scales(self.columns.fidelities_of(required(X)))


def _ends(z: Tensor) -> Tensor:
    return torch.stack(z.aminmax(dim=-2), dim=-2)


def _typical(gaps: Tensor) -> Tensor:
    """Return the `... x 1` median of the gaps that are not 0, or a small gap if there is none."""
    positive = gaps.where(gaps > 1e-9, torch.nan)
    return quantile_of(positive, 0.5).view(*gaps.shape[:-1], 1).nan_to_num(1e-3)
