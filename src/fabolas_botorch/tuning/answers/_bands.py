"""Medians with 90% intervals."""

import math
from functools import cached_property
from statistics import NormalDist, fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fabolas_botorch._engine.latent import LatentPosterior
from fabolas_botorch._fidelities import Amount
from fabolas_botorch._random import sobol_normal
from fabolas_botorch._threads import one_thread
from fabolas_botorch.kernels._bases import CostBasis, epsilon_for
from fabolas_botorch.models._cost import POWER_SD
from fabolas_botorch.models._gaps import GapWarp
from fabolas_botorch.models._latent import latent_posterior
from fabolas_botorch.models._loss import FabolasModel, standardised
from fabolas_botorch.models._warp import LossWarp, highest_prediction, typical_gap
from fabolas_botorch.search import Table, fit_outcome, most_important, outcome_key, outcome_model
from fabolas_botorch.search._fit import FOR_OTHERS, highest_size
from fabolas_botorch.search._predictor import Predictor
from fabolas_botorch.tuning._measurements import at_epochs, number_in, outcome_curve
from fabolas_botorch.tuning._run import Run
from fabolas_botorch.tuning._table import table_of

LEVELS = 0.5, 0.05, 0.95  # the probabilities of the median, and of the ends of an interval
DRAWS = 1024  # quasi-random ones, from which the quantiles of a loss are taken
# A search by scaling laws spreads its trials over the sizes, and so measures the cost's power. This
# doubt remains. It was chosen on the development problems.
LAW_POWER_SD = 0.25


class Bands:
    """A band of C points is `3 x C` values: the median, and the lower and upper end of an interval.

    It is of what a trial would give, with its noise, and in the user's direction.
    """

    def __init__(self, run: Run) -> None:
        self.run, self._outcome_models = run, dict[str, Any]()

    def of_trial(
        self, config: Tensor, amount: Amount, epochs: int | None, name: str = "loss"
    ) -> tuple[float, float, float]:
        """Return the band of the loss or an outcome in one trial of a `1 x p` configuration.

        If that very trial has run, the interval holds what it gave. For any outcome but the loss,
        the median is that value too, since a limit takes a measurement as it is.
        """
        X = self.run.setup.points(config, self.run.sizes_of(config, amount, [epochs]))
        band = self.at_last_epoch(X) if name == "loss" else self.of_outcome(name, X)
        median, lower, upper = band[:, 0].tolist()
        if not (seen := self._measurements(config, amount, epochs, name)):
            return median, lower, upper
        median = median if name == "loss" else fmean(seen)
        return median, min(lower, *seen), max(upper, *seen)

    def seconds_of_trial(
        self, config: Tensor, amount: Amount, epochs: int | None
    ) -> tuple[float, float, float]:
        """Return the expected cost of one trial, and the ends of its interval."""
        median, least, most = self.of_trial(config, amount, epochs, "cost")
        if self.run.setup.fidelities.needs_laws:  # Far from the trials, a mean is mostly its tail.
            return median, least, most
        X = self.run.setup.points(config, self.run.sizes_of(config, amount, [epochs]))
        return float(self.seconds(X)), least, most

    def _measurements(
        self, config: Tensor, amount: Amount, epochs: int | None, name: str
    ) -> list[float]:
        """Return what each trial of the configuration gave at this size."""
        last = self.run.last_epoch(config, amount)
        curves = (
            np.array(r.losses or [r.loss]) if name == "loss" else outcome_curve([r], name)
            for r in self.run.results_of(config, amount)
            if not (name == "cost" and r.cold and r.fraction < 1)  # That may be mostly start-up.
        )
        values = (float(at_epochs(curve, [min(epochs or last, last)])[0]) for curve in curves)
        return [value for value in values if not math.isnan(value)]

    def cost(self, X: Tensor) -> Tensor:
        log_cost = self.run.predictor().log_cost
        _, sd = log_cost.marginals(X).mixture(noisy=True)
        median = log_cost.marginals(self._capped(X)).mixture()[0] + self._log_growth(X)
        # A few members cannot show how unsure the power is past the sizes that have run.
        sizes, seen = self.run.setup.columns.fidelities_of(X), self.run.table
        largest = seen.sizes[seen.has("cost")].amax(0)
        beyond = (sizes / largest).clamp_min(1).log().norm(dim=-1)
        power_sd = LAW_POWER_SD if self.run.setup.fidelities.needs_laws else POWER_SD
        return _normal_band(median, sd.hypot(power_sd * beyond)).exp()

    def of_outcome(self, name: str, X: Tensor) -> Tensor:
        """Return the band of "cost", or of any other number that the trials have reported."""
        if name == "cost":
            return self.cost(X)
        model = self.run.predictor().models.limited.get(outcome_key(name)) or self._model_of(name)
        posterior = latent_posterior(model)
        return posterior.outcome(_gaussian_band(posterior, X), X)

    def table_with(self, name: str) -> Table:
        """Return the run's table with this outcome, unless no trial has reported it."""
        history = self.run.history
        table = table_of(history, (), others=[name], has_earlier=self.run.setup.earlier is not None)
        if not table.has(outcome_key(name)).any():
            known = {k for r in history.records for k in r.attrs if not math.isnan(number_in(r, k))}
            raise ValueError(
                f"The outcome must be one of {['cost', *sorted(known)]}, not {name!r}."
            )
        return table

    @torch.inference_mode(False)
    @torch.no_grad()
    @one_thread()
    def _model_of(self, name: str) -> Any:
        """Fit the model of an outcome that has no limit, when a prediction first needs it."""
        if name not in self._outcome_models:
            table, key = self.table_with(name).within_space(), outcome_key(name)
            X = self.run.points(entries := most_important(table, key, FOR_OTHERS.entries))
            model = outcome_model(key, self.run.setup, X, table.outcomes[key][entries, None])
            self._outcome_models[name] = fit_outcome(model, 0)
        return self._outcome_models[name]

    def seconds(self, X: Tensor) -> Tensor:
        """Return the `C` expected costs."""
        return self.run.predictor().seconds(self._capped(X)) * self._log_growth(X).exp()

    def _log_growth(self, X: Tensor) -> Tensor:
        """Return how the log cost rises past the full data: as over its last two doublings.

        The cost model alone would go on with its slope over all sizes, which a fixed cost distorts.
        """
        growth, capped = torch.zeros_like(X[:, 0]), self._capped(X)
        for column in self.run.setup.columns.fidelities:
            ends = capped.repeat(2, 1)
            ends[len(X) :, column] /= 4
            full, quarter = self.run.predictor().log_cost.marginals(ends).mixture()[0].chunk(2)
            growth += (full - quarter).clamp_min(0) * (X / capped)[:, column].log2() / 2
        return growth

    def _capped(self, X: Tensor) -> Tensor:
        """Return the points at no more than the largest size that the run's models accept."""
        return X.clamp_max(highest_size(self.run.setup))

    def at_best_epoch(self, X: Tensor) -> Tensor:
        """Return the band of the lowest loss up to each point's epoch."""
        return self._directed(self.lowest_loss(X))

    def at_last_epoch(self, X: Tensor) -> Tensor:
        """Return the band of the loss at each point's very epoch, and not the lowest so far."""
        band, table = self.lowest_loss(X), self.run.table
        if (table.outcomes["overshoot"] > 0).any():
            posterior, X = latent_posterior(self._overshoot_model), self._capped(X)
            above = posterior.outcome(_gaussian_band(posterior, X), X).clamp_min(0)
            seen = (table.loss + table.outcomes["overshoot"].nan_to_num(0.0))[table.has("loss")]
            band = (band + above).minimum(highest_prediction(seen, typical_gap(seen))).maximum(band)
        return self._directed(band)

    def lowest_loss(self, X: Tensor) -> Tensor:
        """Return the band of `at_best_epoch` as a loss, whatever the run's direction."""
        predict = self.run.predictor()
        if (draws := _loss_draws(predict, X)) is not None:
            median, *ends = _quantiles(draws)
            if self.run.setup.earlier is not None and self.run.without_earlier.models is not None:
                _, *ends = _quantiles(self._with_doubt_of_earlier(draws, X))
            return torch.stack([median, ends[0].minimum(median), ends[1].maximum(median)])
        if (self.run.setup.columns.fidelities_of(X) > 1).any():
            raise ValueError(
                "fraction can only be above 1 with the model of FabolasModel.for_losses: "
                "others do not know how learning curves go on."
            )
        return predict.loss.outcome(_gaussian_band(predict.loss, X), X)

    def _with_doubt_of_earlier(self, draws: Tensor, X: Tensor) -> Tensor:
        """Replace some of the draws by those of a model that knows today's trials alone.

        Small trials can agree with an earlier run that is wrong about the full data. After n
        results, Laplace's rule of succession gives 1 / (n + 2) for the chance that it misleads.
        """
        count = len(draws) // (2 + self.run.predictor().models.results)
        alone = _loss_draws(self.run.without_earlier.predictor(), X)
        assert alone is not None
        return torch.cat([alone[:count], draws[count:]])

    def _directed(self, band: Tensor) -> Tensor:
        return band if self.run.history.sign > 0 else -band[[0, 2, 1]]

    @cached_property
    @torch.inference_mode(False)
    @torch.no_grad()
    @one_thread()
    def _overshoot_model(self) -> Any:
        """A model of how far the loss at an epoch is above the lowest before it, from overfitting.

        The search has no use for it, so it is fitted when a prediction first needs it.
        """
        table, columns = self.run.table.within_space(), self.run.setup.columns
        entries = most_important(table, "overshoot", 256)
        X, y = self.run.points(entries), table.outcomes["overshoot"][entries, None]
        basis = CostBasis(
            epsilon=epsilon_for(columns.fidelities_of(X)), highest=highest_size(self.run.setup)
        )
        options: dict[str, Any] = {
            "fraction_dim": columns.fidelities,
            "basis": basis,
            "residual": True,
        }
        return fit_outcome(FabolasModel(X, y, None, standardised(LossWarp()), **options), 0)


def _loss_draws(predict: Predictor, X: Tensor) -> Tensor | None:
    """Return `DRAWS x C` losses of trials, or None if the model is not one of gaps.

    The gap and the frontier's fall are both uncertain, which leaves no closed form.
    """
    warp = next((m for m in predict.models.loss.modules() if isinstance(m, GapWarp)), None)
    if warp is None:
        return None
    mean, sd = predict.loss.marginals(X).mixture(noisy=True)
    gap, fall = sobol_normal(DRAWS, 2, 0, X.device).split(1, dim=1)
    return warp.unwarp(mean + sd * gap, X, fall)


def _quantiles(draws: Tensor) -> list[Tensor]:
    return [draws.kthvalue(round(level * len(draws)), 0).values for level in LEVELS]


def _gaussian_band(posterior: LatentPosterior, X: Tensor) -> Tensor:
    return _normal_band(*posterior.marginals(X).mixture(noisy=True))


def _normal_band(mean: Tensor, sd: Tensor) -> Tensor:
    return torch.stack([mean + NormalDist().inv_cdf(level) * sd for level in LEVELS])
