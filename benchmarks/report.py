"""Tables and a picture from the saved runs of a race."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from benchmarks.clock import Trial
from benchmarks.loops import DESIGNS, LOOPS
from benchmarks.scoring import PLACE_FROM, geometric_mean, load_runs, readings, standard_error
from benchmarks.tables import HELD_OUT
from benchmarks.timing import table

SVM_TARGET = 0.016  # which 10 of its 400 configurations reach
RESAMPLES = 100  # of the seeds, for the standard error of a speed-up


class Race:
    """All saved runs on one problem."""

    def __init__(self, folder, problem):
        self.problem = problem
        self.runs = {tuner.name: load_runs(tuner) for tuner in sorted(folder.iterdir())}
        self.readings = {tuner: readings(runs, problem) for tuner, runs in self.runs.items()}

    def best_reading(self, tuner):
        return min(self.readings[tuner], key=lambda curves: curves.places().mean())

    def speed_ups(self, peer):
        """Over the reading that serves the peer better: as measured, then for each resample."""
        (ours,), random = self.readings["auto"], np.random.default_rng(0)
        theirs = min(self.readings[peer], key=ours.speed_up_over)
        again = (
            ours.resampled(random).speed_up_over(theirs.resampled(random)) for _ in range(RESAMPLES)
        )
        return [ours.speed_up_over(theirs), *again]


def speed_ups(races, peers):
    rows = []
    for peer in peers:
        each = np.array([race.speed_ups(peer) for race in races.values()])
        mean, *resampled = map(geometric_mean, each.T)
        cells = (f"{speed_up:.2f}" for speed_up in each[:, 0])
        rows.append((peer, *cells, f"{mean:.2f} ± {np.std(resampled):.2f}"))
    return table(rows, ("Speed-up over", *races, "Mean"))


def sooner(races, tuner, peers):
    """How much sooner a tuner reaches each peer's final loss, with an error from resampling."""

    def ratios(race, peer):
        (ours,), random = race.readings[tuner], np.random.default_rng(0)
        theirs = min(race.readings[peer], key=lambda curves: ours.speed_up_over(curves, [1.0]))
        again = [(ours.resampled(random), theirs.resampled(random)) for _ in range(RESAMPLES)]
        return [a.speed_up_over(b, [1.0]) for a, b in [(ours, theirs), *again]]

    rows = []
    for peer in peers:
        each = np.array([ratios(race, peer) for race in races.values()])
        mean, *resampled = map(geometric_mean, each.T)
        rows.append(
            (peer, *(f"{r:.1f}" for r in each[:, 0]), f"{mean:.1f} ± {np.std(resampled):.1f}")
        )
    return table(rows, ("Sooner than", *races, "Mean"))


def places(races, tuners, title="Place", start=PLACE_FROM):
    rows = []
    for tuner in tuners:
        each = [race.best_reading(tuner).places(start) for race in races.values()]
        means, errors = np.array([(p.mean(), standard_error(p)) for p in each]).T
        overall = f"{means.mean():.2f} ± {np.linalg.norm(errors) / len(errors):.2f}"
        rows.append((tuner, *(f"{mean:.2f}" for mean in means), overall))
    return table(rows, (title, *races, "Mean"))


def held(race, tuner, skip=0):
    """Return the share of each run's checks that held, without the first `skip`."""
    return [np.mean(checks) for run in race.runs[tuner] if (checks := run["checks"][skip:])]


def coverage(race):
    return f"{np.mean(shares):.0%}" if (shares := held(race, "auto")) else "none"


def endings(races, peers):
    def final(race, tuner):
        return min(curves.median[-1] for curves in race.readings[tuner])

    rows = {
        "the table's best": lambda race: f"{race.problem.full_losses.min():.4f}",
        "ours": lambda race: f"{final(race, 'auto'):.4f}",
        "the lowest peer's": lambda race: f"{min(final(race, peer) for peer in peers):.4f}",
        "our coverage": coverage,
    }
    cells = [(name, *map(row, races.values())) for name, row in rows.items()]
    return table(cells, ("Final loss", *races))


def arrivals(race, target):
    """For the tuner and the BoTorch loops: medians over seeds of when each settles at a loss."""

    def arrival(run):
        above = [i for i, (_, loss) in enumerate(run["curve"]) if loss > target]
        later = run["curve"][above[-1] + 1 if above else 0 :]
        if not later:
            return np.inf, np.inf
        moment = later[0][0]
        return moment, sum(t.cost for t in map(Trial._make, run["trials"]) if t.finished <= moment)

    rows = []
    for tuner in [tuner for tuner in ("auto", *LOOPS) if tuner in race.runs]:
        runs = race.runs[tuner]
        times = np.array([arrival(run) for run in runs])
        steps = [run["own"] / max(1, len(run["trials"]) - DESIGNS.get(tuner, 0)) for run in runs]
        reached = f"{np.isfinite(times[:, 0]).sum()} of {len(runs)}"
        seconds = (f"{t:,.0f}" if t < np.inf else "never" for t in np.median(times, axis=0))
        final = np.median([run["curve"][-1][1] for run in runs])
        step = f"{np.mean(steps):.2f} ± {standard_error(steps):.2f}"
        rows.append((tuner, reached, *seconds, f"{final:.4f}", step))
    header = f"To {target}", "Runs", "Seconds", "Of trials", "Final loss", "Seconds a step"
    return table(rows, header)


def draw(races, tuners, path):
    """Median loss against time, with our quartiles as a band."""
    columns = min(len(races), 3)
    rows = -(-len(races) // columns)
    figure = plt.figure(figsize=(3.8 * columns, 2.8 * rows + 0.6), layout="constrained")
    for i, (name, race) in enumerate(races.items()):
        ax, losses = figure.add_subplot(rows, columns, i + 1), race.problem.full_losses
        times = race.problem.budget * np.geomspace(3e-3, 1, 300)
        for tuner in tuners:
            low, median, high = np.percentile(race.best_reading(tuner).at(times), [25, 50, 75], 0)
            ax.plot(times, median, label=tuner, lw=2.5 if tuner == "auto" else 1)
            if tuner == "auto":
                ax.fill_between(times, low, high, alpha=0.15, lw=0)
        best, top = losses.min(), np.percentile(losses, 40)
        top = min(top, 4 * best)
        limits = best * (best / top) ** 0.05, top
        ax.set(xscale="log", yscale="log", xlim=times[[0, -1]], ylim=limits)
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
        ax.yaxis.set(major_formatter=FormatStrFormatter("%.3g"), minor_formatter=NullFormatter())
        ax.set_title(name + " (held out)" * (name in HELD_OUT), fontsize=10)
    figure.supxlabel("seconds, the tuner's own included", fontsize=10)
    figure.supylabel("the incumbent's true full-data loss", fontsize=10)
    legend = ax.get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper center", ncols=3 * columns - 1, frameon=False)
    figure.savefig(path, dpi=100)


def report(out, problems, peers):
    races = {name: Race(out / name, problem) for name, problem in problems.items()}
    tuners = sorted(set.intersection(*(set(race.runs) for race in races.values())))
    peers = [peer for peer in peers if peer in tuners]
    parts = [places(races, tuners), places(races, tuners, "Final place", start=1)]
    if peers and "auto" in tuners:
        parts += [speed_ups(races, peers), endings(races, peers)]
        draw(races, ["auto", *peers], out / "race.png")
    if "svm" in races and "short-loop" in races["svm"].runs:
        parts.append(arrivals(races["svm"], SVM_TARGET))
    text = "\n\n".join(parts)
    (out / "report.md").write_text(text + "\n", encoding="utf-8")
    print(text)
