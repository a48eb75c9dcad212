"""The command of the benchmarks, and the manual's tables."""

import importlib
import sys
import types

import pytest

from benchmarks import manual
from benchmarks.__main__ import ABOUT, main
from benchmarks.saved import Case, Saved, cases


@pytest.fixture
def made_up(monkeypatch):
    """Put a benchmark in the place of tables.race that fails or is cut off as it is told."""

    def run(case, options):
        module.ran.append(case)
        if error := module.errors.pop(case, None):
            raise error
        return {"loss": case.seed / 3}

    module = types.SimpleNamespace(CASES=cases("ab", "m", 2), run=run, ran=[], errors={})
    module.tables = lambda runs: {"places": manual.table(["Runs"], [[len(runs)]])}
    monkeypatch.setitem(sys.modules, "benchmarks.tables.race", module)
    return module


def test_a_run_outlasts_a_failure_and_resumes(made_up, tmp_path, capsys):
    command = ["run", "tables.race", "--results", str(tmp_path)]
    made_up.errors = {Case("b", "m", 0): MemoryError, Case("b", "m", 1): KeyboardInterrupt}
    with pytest.raises(KeyboardInterrupt):
        main(command)
    assert Saved(tmp_path, "tables.race").frame().problem.tolist() == ["a", "a"]
    made_up.ran.clear()
    main(command)
    assert made_up.ran == [("b", "m", 0), ("b", "m", 1)]
    assert capsys.readouterr().out.endswith("| 4 |\n")
    made_up.errors = {Case("a", "m", 0): MemoryError}
    with pytest.raises(SystemExit, match=r"1 cases failed, and .* holds 3 results"):
        main([*command, "--again", "--problems", "a", "--seeds", "1"])


def test_a_case_that_does_not_exist_is_refused_with_those_that_do(made_up, tmp_path):
    with pytest.raises(SystemExit, match=r"no such case: 'n'\. The methods are m"):
        main(["run", "tables.race", "--methods", "m", "n", "--results", str(tmp_path)])
    assert made_up.ran == []


@pytest.mark.parametrize("name", ABOUT)
def test_each_listed_benchmark_has_distinct_cases(name):
    found = importlib.import_module(f"benchmarks.{name}").CASES
    assert len(set(found)) == len(found) > 0


def test_the_manuals_tables_are_those_of_the_saved_results():
    tables = manual.saved_tables(ABOUT)
    for page in manual.PAGES:
        text = (manual.ROOT / page).read_text("utf-8")
        assert {match[2] for match in manual.PLACE.finditer(text)} <= set(tables)
        assert manual.filled(text, tables) == text != manual.filled(text, dict.fromkeys(tables, ""))


@pytest.mark.parametrize("method", ["ours", "tpe-median"])
def test_a_real_race_on_a_table_with_epochs(method, tmp_path, monkeypatch):
    from benchmarks.tables import scores

    monkeypatch.setattr(scores, "OWN_LIMIT", 1)
    chosen = ["--problems", "rounds", "--methods", method, "--seeds", "1"]
    main(["run", "tables.epochs", *chosen, "--results", str(tmp_path)])
    (run,) = Saved(tmp_path, "tables.epochs").frame().itertuples()
    (_, worst, _), *_, (end, loss, _) = run.curves[0]
    assert 0 < end <= 1
    assert run.best <= loss < worst
