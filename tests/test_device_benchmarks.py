"""The commands that measure a device, and what they count of a batched step."""

from functools import partial

import pytest

from benchmarks import batched_loop, cuda, device_calls, many_runs
from benchmarks.saved_tables import SavedTables


def test_a_step_of_the_loop_waits_no_more_for_more_runs(monkeypatch):
    monkeypatch.setattr(batched_loop, "FIRST_TRANSITIONS", 1)
    (few,), (many,) = (device_calls.loop_steps(runs, 1, trials=6, steps=1) for runs in (2, 12))
    assert 0 < many.waits_at.total() <= few.waits_at.total()
    assert 0 < many.calls < 1.1 * few.calls


def test_the_steps_of_compare_are_counted_apart_and_are_alike_for_any_number_of_runs():
    one, many = (device_calls.compare_steps("random", runs, 2, 5, steps=3) for runs in (1, 1024))
    assert one == many == [one[0]] * 3
    assert one[0].waits_at.total() == 4


def test_figures_are_saved_as_they_come_and_outlast_a_failure(tmp_path):
    def job(name, error=None):
        yield name, "1 ms"
        assert file.read_text().endswith(f"| {name} | 1 ms |\n")
        if error:
            raise error

    tables = SavedTables(file := tmp_path / "results/cuda.md")
    jobs = [partial(job, "a", error=MemoryError), partial(job, "b", KeyboardInterrupt)]
    with pytest.raises(KeyboardInterrupt):
        tables.add("First", ("What", "Measured"), jobs)
    with pytest.raises(SystemExit, match="1 of the jobs failed"):
        tables.exit_if_any_failed()
    SavedTables(file).write("A later run")
    rows = ["| a | 1 ms |", "| job('a',) failed: MemoryError |", "| b | 1 ms |", "A later run"]
    assert file.read_text().splitlines()[-4:] == rows


@pytest.mark.parametrize("error", [2 * batched_loop.FLOAT32_TOLERANCE, float("nan")])
def test_float32_is_not_timed_where_it_is_inaccurate(error, monkeypatch):
    monkeypatch.setattr(many_runs, "_float32_error", lambda *_: error)
    (row,) = many_runs.loop_row(64, "float32", 2, "cpu", 30, 1)
    assert len(row) == len(many_runs.LOOP_HEADER)
    assert row[2].startswith("float32 is not timed")


def test_a_device_that_cannot_be_used_is_named_before_anything_is_written(tmp_path, capsys):
    with pytest.raises(SystemExit):
        cuda.main(["--device", "cuda:99", "--out", str(tmp_path / "cuda.md")])
    assert "device 'cuda:99' cannot be used" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
