"""Tables and a picture from the saved runs of a race."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from benchmarks.ours import ABLATIONS
from benchmarks.peers import PEERS
from benchmarks.problems import BUDGETS, DEVELOPMENT, HELD_OUT
from benchmarks.scoring import Curve, excess_loss, geometric_mean, load_runs, losses_at
from benchmarks.timing import table

DRAWN = ["auto", "dehb", "optuna-halving-wait", "optuna-gp", "smac", "random", "paper"]


class Race:
    """All saved runs on one problem."""

    def __init__(self, folder):
        self.budget = BUDGETS[folder.name]
        self.runs = {tuner.name: load_runs(tuner) for tuner in sorted(folder.iterdir())}
        self.curves = {tuner: Curve(runs, self.budget) for tuner, runs in self.runs.items()}
        self.peers = [tuner for tuner in self.curves if tuner in PEERS]

    def speed_up(self, tuner):
        """Over the strongest peer, and that peer's name."""
        return min((self.curves[tuner].speed_up_over(self.curves[p]), p) for p in self.peers)


def standings(races):
    rows = []
    for name, race in races.items():
        speed_up, peer = race.speed_up("auto")
        lowest, owner = min((race.curves[peer].final, peer) for peer in race.peers)
        checks = [check for run in race.runs["auto"] for check in run["checks"]]
        unmeasured = [check for check in checks if not check["measured"]]
        held = [
            f"{np.mean([c['held'] for c in some]):.0%}" for some in (checks, unmeasured) if some
        ]
        final = f"{race.curves['auto'].final:.4f}", f"{lowest:.4f}, {owner}"
        rows.append((name, f"{speed_up:.2f}×", peer, *final, " / ".join(held)))
    for label, names in [("development", DEVELOPMENT), ("held out", HELD_OUT)]:
        if set(names) <= set(races):
            mean = geometric_mean([races[name].speed_up("auto")[0] for name in names])
            rows.append((f"geometric mean, {label}", f"{mean:.2f}×", "", "", "", ""))
    header = "Problem", "Speed-up", "Strongest peer", "Final loss", "Lowest peer's", "Coverage"
    return table(rows, header)


def arrivals(races):
    """Seconds to fixed losses on the SVM table."""
    rows = []
    for name in ("svm", "svm-long"):
        for tuner, curve in races[name].curves.items() if name in races else ():
            if tuner not in ABLATIONS:
                times = [curve.time_to(target) for target in (0.02, 0.016)]
                shown = [f"{t:,.0f}" if t <= curve.budget else "never" for t in times]
                seeds = len(races[name].runs[tuner])
                rows.append((tuner, f"{curve.budget:,}", str(seeds), *shown, f"{curve.final:.4f}"))
    return table(rows, ("Tuner", "Budget", "Seeds", "To 0.02", "To 0.016", "Final loss"))


def ablations(races):
    races = {name: race for name, race in races.items() if name in DEVELOPMENT}
    rows = []
    for tuner in ["auto", *ABLATIONS, "paper", "paper-short"]:
        if races and all(tuner in race.curves for race in races.values()):
            speed_ups = [race.speed_up(tuner)[0] for race in races.values()]
            shown = (f"{s:.2f}" for s in [*speed_ups, geometric_mean(speed_ups)])
            excess = np.concatenate(
                [excess_loss(r.runs[tuner], r.runs["auto"], r.budget) for r in races.values()]
            )
            loss = f"{np.expm1(excess.mean()):+.1%} ± {excess.std() / len(excess) ** 0.5:.1%}"
            rows.append((tuner, *shown, "" if tuner == "auto" else loss))
    names = (name.removeprefix("xgboost-") for name in races)
    return table(rows, ("Variant", *names, "Mean", "Loss"))


def draw(races, path):
    """Median loss against time, with the quartiles as a band."""
    columns = min(len(races), 5)
    rows = -(-len(races) // columns)
    figure = plt.figure(figsize=(3 * columns, 2.8 * rows + 0.4), layout="constrained")
    lines = {}
    for i, (name, race) in enumerate(races.items()):
        ax = figure.add_subplot(rows, columns, i + 1)
        times, medians = race.budget * np.geomspace(1e-3, 1, 300), []
        for colour, tuner in enumerate(DRAWN):
            if tuner in race.runs:
                low, median, high = np.percentile(
                    losses_at(race.runs[tuner], times), [25, 50, 75], 0
                )
                style = {"color": f"C{colour}", "zorder": 3 + (tuner == "auto")}
                (lines[tuner],) = ax.plot(times, median, lw=1 + 1.5 * (tuner == "auto"), **style)
                ax.fill_between(times, low, high, color=style["color"], alpha=0.12, lw=0)
                medians.append(median)
        bottom = max(np.min(medians), 1e-2)  # some surrogates reach zero
        top = min(1, 2 * medians[0][100])
        ax.set(xscale="log", yscale="log", xlim=times[[0, -1]], ylim=(0.9 * bottom, top))
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
        ax.yaxis.set(major_formatter=FormatStrFormatter("%g"), minor_formatter=NullFormatter())
        ax.set_title(name + " (held out)" * (name in HELD_OUT), fontsize=10)
    figure.supxlabel("seconds, the tuner's own included", fontsize=10)
    figure.supylabel("the incumbent's true full-data loss", fontsize=10)
    figure.legend(
        lines.values(), lines, loc="outside upper center", ncols=len(lines), frameon=False
    )
    figure.savefig(path, dpi=100)


def report(out):
    races = {name: Race(out / name) for name in BUDGETS if (out / name).exists()}
    ours = {name: race for name, race in races.items() if "auto" in race.runs and race.peers}
    text = "\n\n".join([standings(ours), arrivals(races), ablations(ours)])
    (out / "report.md").write_text(text + "\n", encoding="utf-8")
    print(text)
    if ours:
        draw(ours, out / "race.png")
