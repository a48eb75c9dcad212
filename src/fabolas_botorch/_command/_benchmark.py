"""Compare tuning methods over many seeds, on a table of training runs.

It prints the summary, and writes trials.csv and summary.csv to the --output
folder. It refuses to start if it would write over the table. In both files,
text that a spreadsheet would take for a formula gets an apostrophe in front,
as in '=1+1.
"""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from fabolas_botorch._command import _files


def describe(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("table", type=_files.path, help="a CSV file with parameters, fraction, loss and seconds")
    add("--methods", nargs="+", default=["fabolas", "random"], help="such as paper, ei or gibbon")
    add("--parameters", nargs="+", help="their columns, if there are others too")
    add("--seeds", type=int, default=64, help="runs of each method")
    add("--max-trials", type=int)
    add("--budget", type=float, help="seconds; by default ten full runs")
    add("--max-fraction", type=float, help="the largest that a trial may have")
    add("--workers", type=int, default=1, help="simulated workers in each run, sharing its clock")
    add("--device", help="such as cuda")
    add("--batch-size", type=int, help="runs that share each call")
    add("--seed", type=int, default=0)
    add("-o", "--output", type=_files.path, help="a folder for the results, to resume from")
    add("--plot", type=_files.path, help="a picture to write, such as regret.pdf")


def run(args: Namespace) -> None:
    from fabolas_botorch.benchmark._compare import compare
    from fabolas_botorch.benchmark._csv import write_csv
    from fabolas_botorch.benchmark._problem import Problem
    from fabolas_botorch.benchmark._storage import own_files

    if args.output:
        trials, summary = args.output / "trials.csv", args.output / "summary.csv"
        written = trials, summary, *own_files(Path(os.path.realpath(args.output)))
        _files.keep_input(args.table, "table", "--output", written)
    if args.plot:  # A missing extra must show before the work is done.
        with _files.needing_the_plot_extra():
            from matplotlib import rcParams
            from matplotlib.figure import Figure

        # Matplotlib adds a suffix to a name without one.
        suffixed = Path(f"{str(args.plot).rstrip('.')}.{rcParams['savefig.format']}")
        picture = args.plot if args.plot.suffix else suffixed
        _files.keep_input(args.table, "table", "--plot", [picture])
    problem = Problem.from_table(
        args.table, args.budget, parameters=args.parameters, max_fraction=args.max_fraction
    )
    options = {name: getattr(args, name) for name in ("workers", "device", "batch_size", "seed")}
    results = compare(
        problem, args.methods, args.seeds, args.max_trials, storage=args.output, **options
    )
    print(results)
    if args.output:
        write_csv(results.trials, trials)
        write_csv(results.summary().reset_index(), summary)
    if args.plot:
        figure = Figure((5.5, 3.8), layout="constrained")
        results.plot(figure.subplots())
        figure.savefig(args.plot, dpi=200)
