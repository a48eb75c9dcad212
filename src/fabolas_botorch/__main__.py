"""The command `fabolas-botorch`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from fabolas_botorch import StorageError, load
from fabolas_botorch.records._store import path_of


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("fabolas-botorch")
    summary = "write a stored run, finished or not, as one self-contained page"
    command = parser.add_subparsers(required=True, dest="command").add_parser(
        "report", help=summary, description=summary
    )
    command.add_argument("storage", help="the run's SQLite file")
    command.add_argument("-o", "--output", type=Path, default=Path("report.html"))
    args = parser.parse_args(arguments)
    try:
        from fabolas_botorch.plots._report import report
    except ModuleNotFoundError as error:
        command.error(f"{error}: install fabolas-botorch with its plot extra.")
    try:
        result, storage = load(args.storage), path_of(args.storage)
        if args.output.exists() and args.output.samefile(storage):
            command.error("--output is the storage itself, which would be overwritten.")
        page = report(result, storage.name)
        args.output.write_text(page, encoding="utf-8", errors="backslashreplace")
    except (StorageError, OSError, ValueError) as error:
        command.error(str(error))
    print(f"Wrote {args.output}")


if __name__ == "__main__":
    main()
