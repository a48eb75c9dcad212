"""Every public name has an example in its docstring, and the example gives what it shows."""

import doctest
import importlib

import pytest

PACKAGES = ["", ".kernels", ".sklearn", ".optuna", ".ax", ".plots", ".benchmark"]
PUBLIC = {
    name: getattr(module, name)
    for module in (importlib.import_module(f"fabolas_botorch{each}") for each in PACKAGES)
    for name in module.__all__
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(PUBLIC[name], name, globs={}):
        runner.run(example)
    assert (runner.tries > 0, runner.failures) == (True, 0)
