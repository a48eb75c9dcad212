"""The other outcomes of a run: whether the incumbent meets its limits, and what they cost."""

import pandas as pd
import torch
from torch import Tensor

from fabolas_botorch._groups import config_keys, is_repeat
from fabolas_botorch.records import to_frame
from fabolas_botorch.search import Standing, outcome_key, standing, standing_at
from fabolas_botorch.tuning._run import Run
from fabolas_botorch.tuning.answers._bands import Bands


@torch.inference_mode()
def incumbent_standing(run: Run, epochs: list[int | None]) -> Standing:
    """Return how the incumbent stands with the limits after each of these numbers of epochs."""
    sizes, predict = incumbent_sizes(run, epochs), run.predictor() if run.models else None
    return standing_at(run.setup, run.table, predict, run.best_unit.expand(len(sizes), -1), sizes)


def incumbent_sizes(run: Run, epochs: list[int | None]) -> Tensor:
    """Return the incumbent's full-data sizes after these epochs, as the table would have them.

    There, a training that has ended by itself has the full length.
    """
    space, own = run.history.space, run.table.is_of(run.best_unit)[0].tolist()
    sizes = space.tensor([space.size(1.0, count) for count in epochs])
    if ended := [r.epochs or 1 for r in run.history.records if own[r.id] and r.ended]:
        sizes[:, 1] = (space.tensor(epochs) / max(ended)).clamp_max(1)
    return sizes


def full_data_values(
    bands: Bands, name: str, configs: Tensor, sizes: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the band of an outcome, which is one value where it was measured, and that mask."""
    measured = bands.table_with(name).measured(configs, outcome_key(name), sizes)
    band = bands.of_outcome(name, bands.run.setup.points(configs, sizes))
    return band.where(measured.isnan(), measured), ~measured.isnan()


@torch.no_grad()
def trade_off(bands: Bands, name: str) -> pd.DataFrame:
    """Return the tried configurations that no other beats in both the loss and this outcome.

    Less of the outcome is better, unless it only has a lower limit. The other limits must hold.
    """
    run, table, history = bands.run, bands.run.table, bands.run.history
    trials = run.predictor().models.trials
    trials = trials[~is_repeat(config_keys(table.configs[trials]))]
    configs, limits = table.configs[trials], run.setup.limits
    others = run.setup.with_limits([each for each in limits if each.name != name])
    chance, _, sizes = standing(others, table, run.predictor(), configs)
    values, is_measured = full_data_values(bands, name, configs, sizes)
    measured = table.measured(configs, "loss", sizes)
    loss = bands.lowest_loss(run.setup.points(configs, sizes))[0].where(measured.isnan(), measured)
    works = run.predictor().chance(run.setup.points(configs)) > 0.5

    frame = to_frame([history.records[id] for id in trials.tolist()], history.space)
    frame = frame.set_axis(pd.Index(trials.tolist(), name="id"))
    column = (
        outcome_key(name)
        if name in ("measured", "epochs", *frame.filter(regex="^param_"))
        else name
    )
    columns = {column: values[0], "loss": loss, "measured": is_measured & ~measured.isnan()}
    if most := history.space.max_epochs:
        columns["epochs"] = (most * sizes[:, 1]).round().long()
    found = pd.DataFrame({key: each.tolist() for key, each in columns.items()}, frame.index)
    found = pd.concat([found, frame.filter(regex="^param_")], axis=1)
    found = found[((chance > 0.5) & (works | ~measured.isnan())).tolist()]
    more_is_better = any(each.name == name and each.high == torch.inf for each in limits)
    found = found.sort_values([column, "loss"], ascending=[not more_is_better, True])
    front = found[found.loss < found.loss.cummin().shift(fill_value=torch.inf)]
    return front.assign(loss=history.sign * front.loss).sort_values(column)
