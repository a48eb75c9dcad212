"""The command `fabolas-botorch`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from fabolas_botorch import StorageError, load
from fabolas_botorch.benchmark._compare import METHODS, compare
from fabolas_botorch.benchmark._problem import Problem
from fabolas_botorch.records._store import path_of


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("fabolas-botorch")
    commands = parser.add_subparsers(required=True, dest="command")

    summary = "write a stored run, finished or not, as one self-contained page"
    command = commands.add_parser("report", help=summary, description=summary)
    command.add_argument("storage", help="the run's SQLite file")
    command.add_argument("-o", "--output", type=Path, default=Path("report.html"))

    summary = "compare tuning methods over many seeds, on a table of training runs"
    command = commands.add_parser("benchmark", help=summary, description=summary)
    command.add_argument("table", help="a CSV file with parameters, fraction, loss and seconds")
    command.add_argument("--methods", nargs="+", choices=METHODS, default=["fabolas", "random"])
    command.add_argument("--parameters", nargs="+", help="their columns, if there are others too")
    command.add_argument("--seeds", type=int, default=64, help="runs of each method")
    command.add_argument("--max-trials", type=int)
    command.add_argument("--budget", type=float, help="seconds; by default ten full runs")
    command.add_argument("--device", help="such as cuda")
    command.add_argument("--batch-size", type=int, help="runs that share each call")
    command.add_argument("--seed", type=int, default=0)
    command.add_argument(
        "-o", "--output", type=Path, help="a folder for the results, to resume from"
    )
    command.add_argument("--plot", type=Path, help="a picture to write, such as regret.pdf")

    args = parser.parse_args(arguments)
    command = commands.choices[args.command]
    try:
        (_report if args.command == "report" else _benchmark)(args)
    except ModuleNotFoundError as error:
        command.error(f"{error}: install fabolas-botorch with its plot extra.")
    except (StorageError, OSError, ValueError, MemoryError) as error:
        command.error(str(error))


def _report(args: argparse.Namespace) -> None:
    from fabolas_botorch.plots._report import report

    result, storage = load(args.storage), path_of(args.storage)
    if args.output.exists() and args.output.samefile(storage):
        raise ValueError("--output is the storage itself, which would be overwritten.")
    args.output.write_text(report(result, storage.name), "utf-8", errors="backslashreplace")
    print(f"Wrote {args.output}")


def _benchmark(args: argparse.Namespace) -> None:
    if args.plot:  # A missing extra must show before the work is done.
        from matplotlib.figure import Figure
    problem = Problem.from_table(args.table, args.budget, parameters=args.parameters)
    options = {name: getattr(args, name) for name in ("device", "batch_size", "seed")}
    results = compare(
        problem, args.methods, args.seeds, args.max_trials, storage=args.output, **options
    )
    print(results)
    if args.output:
        results.trials.to_csv(args.output / "trials.csv", index=False)
        results.summary().to_csv(args.output / "summary.csv")
    if args.plot:
        figure = Figure((5.5, 3.8), layout="constrained")
        results.plot(figure.subplots())
        figure.savefig(args.plot, dpi=200)


if __name__ == "__main__":
    main()
