"""What the models believe along one or two parameters, with the others at the incumbent's."""

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from torch import Tensor

from fabolas_botorch.plots._common import Run, scale_losses, show_fractions, start
from fabolas_botorch.tuning._run import RunState
from fabolas_botorch.tuning.strategies._candidates import Candidates

STEPS = 48


class _Along:
    """One parameter as an axis."""

    def __init__(self, state: RunState, index: int) -> None:
        self.space, self.index = state.history.space, index
        self.parameter = p = self.space.parameters[index]
        spaced = (np.geomspace if p.log else np.linspace)(p.lower, p.upper, STEPS)
        self.numbers = np.unique(spaced.round()) if p.whole else spaced

    def of(self, rows: Tensor) -> np.ndarray:
        return self.space.numbers(rows)[:, self.index].cpu().numpy()

    def label(self, ax: Axes, which: str) -> None:
        p, axis = self.parameter, getattr(ax, f"{which}axis")
        getattr(ax, f"set_{which}scale")("log" if p.log else "linear")
        axis.set_label_text(p.name, parse_math=False)
        if p.choices:
            axis.set_ticks(range(len(p.choices)), map(str, p.choices), parse_math=False)


def plot_landscape(
    run: Run, x: str | None = None, y: str | None = None, ax: Axes | None = None
) -> Axes:
    """The predicted full-data loss over the parameters `x` and `y`, with p_min as circles.

    By default they are the incumbent's first two. With `x` alone, the loss is drawn as a curve.
    """
    state, ax = start(run, ax)
    axes = _choose(state, {"x": x} if x is not None and y is None else {"x": x, "y": y})
    candidates = Candidates.of(state)
    rows, forbidden = _slice(state, axes)
    band = candidates.models.loss_band(state.history.space.points(rows, 1.0)).cpu().numpy()
    band[:, forbidden] = np.nan
    points = torch.cat([candidates.representers, candidates.best_row])
    if len(axes) == 2:
        loss = band[0].reshape(len(axes[0].numbers), -1).T
        norm = LogNorm() if 0 < 10 * np.nanmin(loss) < np.nanmax(loss) else None
        mesh = ax.pcolormesh(axes[0].numbers, axes[1].numbers, loss, norm=norm, cmap="Blues_r")
        ax.figure.colorbar(mesh, ax=ax, label="predicted loss on the full data")
        heights = axes[1].of(points)
        axes[1].label(ax, "y")
    else:
        ax.plot(axes[0].numbers, band[0], label="predicted")
        ax.fill_between(axes[0].numbers, *band[1:], alpha=0.2, label="90% interval")
        heights = (
            candidates.models.loss_band(state.history.space.points(points, 1.0))[0].cpu().numpy()
        )
        scale_losses(ax, band[0, ~forbidden])
        ax.set_ylabel("predicted loss on the full data")
    places, areas = (
        axes[0].of(points),
        1000 * candidates.entropy_search(state.overhead).p_min.cpu().numpy(),
    )
    ax.scatter(places[:-1], heights[:-1], areas, "none", edgecolors="C1", label="p_min, as area")
    ax.scatter(places[-1], heights[-1], marker="*", color="C3", label="incumbent", zorder=3)
    axes[0].label(ax, "x")
    for handle in ax.legend().legend_handles[-2:]:
        handle.set(sizes=[40])  # type: ignore[union-attr]
    return ax


def plot_gain(run: Run, x: str | None = None, ax: Axes | None = None) -> Axes:
    """Information gain per second over the parameter `x` and the size of the subset."""
    state, ax = start(run, ax)
    (along,), candidates = _choose(state, {"x": x}), Candidates.of(state)
    rows, forbidden = _slice(state, [along])
    alpha = candidates.entropy_search(state.overhead)(candidates.grid(rows)[:, None]).detach()
    rate = alpha.view(len(rows), -1).cpu().numpy()
    rate[forbidden] = np.nan
    # Cells that are even on the log scale.
    sizes = np.log2(candidates.fractions.cpu().numpy())
    edges = 2 ** np.concatenate([sizes[:1] - 0.5, (sizes[1:] + sizes[:-1]) / 2, [0.5]])
    places = along.numbers
    between = np.concatenate([places[:1], (places[1:] + places[:-1]) / 2, places[-1:]])
    mesh = ax.pcolormesh(between, edges, rate.T, vmin=0)
    ax.figure.colorbar(mesh, ax=ax, label="information gain, nats per second")
    along.label(ax, "x")
    show_fractions(ax, "y")
    return ax


def _choose(state: RunState, given: dict[str, str | None]) -> list[_Along]:
    """The parameters that were named, and for those that were not, the first that vary."""
    parameters, config = state.history.space.parameters, state.best_config or {}
    free = {p.name: i for i, p in enumerate(parameters) if p.name in config and p.lower < p.upper}
    for argument, name in given.items():
        if name is not None and name not in free:
            raise ValueError(f"{argument} must be one of the incumbent's {[*free]}, not {name!r}.")
    if not free:
        raise ValueError("run has no parameter that varies.")
    others = (name for name in free if name not in given.values())
    names = dict.fromkeys(name or next(others, None) for name in given.values())
    return [_Along(state, free[name]) for name in names if name is not None]


def _slice(state: RunState, axes: list[_Along]) -> tuple[Tensor, np.ndarray]:
    """The rows of a grid through the incumbent, and which of them the space forbids."""
    space = state.history.space
    centre = space.numbers(state.history.rows[state.ranking[:1]].nan_to_num(0.5)).cpu().numpy()
    grids = np.meshgrid(*(along.numbers for along in axes), indexing="ij")
    numbers = centre.repeat(grids[0].size, axis=0)
    for along, grid in zip(axes, grids, strict=True):
        numbers[:, along.index] = grid.ravel()
    numbers, allowed = space.constrain(numbers)
    return space.rows(space.tensor(numbers.tolist())), ~allowed
