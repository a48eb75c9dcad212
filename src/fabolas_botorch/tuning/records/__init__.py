"""The trials of a run: in memory, as a data frame, and in a SQLite file."""
