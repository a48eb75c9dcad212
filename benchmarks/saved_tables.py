"""Markdown tables that are saved row by row, so that a run that is cut off keeps its figures."""

import sys
import traceback

from benchmarks.timing import table


class SavedTables:
    """Prints each line, and adds it to the end of the file. Earlier runs' figures stay there."""

    def __init__(self, file):
        self.file, self.failures = file, 0
        file.parent.mkdir(parents=True, exist_ok=True)

    def write(self, text):
        print(text, flush=True)
        with self.file.open("a", encoding="utf-8") as stream:
            stream.write(text + "\n")

    def add(self, title, header, jobs):
        """Each job is a `partial` that yields rows. One that fails does not stop the others."""
        self.write(f"\n## {title}\n\n{table([], header)}")
        for job in jobs:
            try:
                for row in job():
                    self.write(f"| {' | '.join(row)} |")
            except Exception as error:
                traceback.print_exc()
                self.failures += 1
                self.write(f"| {job.func.__name__}{job.args} failed: {type(error).__name__} |")

    def exit_if_any_failed(self):
        if self.failures:
            sys.exit(f"{self.failures} of the jobs failed. The other figures are in {self.file}.")
