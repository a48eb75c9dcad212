"""A fingerprint follows what a user's function does, and nothing else."""

import os
import subprocess
import sys

import pytest

from fabolas_botorch.space import _fingerprint
from fabolas_botorch.space._fingerprint import fingerprint

IMPORTS = """
import dataclasses, enum, functools, logging, threading, numpy, pandas, torch
"""

# Each defines `f`, in which one number is left open.
PROGRAMS = [
    "f = lambda x: x + NUMBER",
    "def f(x): return [(lambda: y * NUMBER)() for y in x]",
    "def f(x, a=NUMBER): pass",
    "def f(x, *, a=NUMBER): pass",
    "f = (lambda a: lambda: a)(NUMBER)",
    "A = {'rate': NUMBER}\ndef g(): return A\ndef f(): return f() + g()",
    "f = functools.partial(max, NUMBER)",
    "def g(): return NUMBER\nf = functools.partial(g)",
    "@torch.no_grad()\ndef f(): return NUMBER",
    "@functools.cache\ndef g(): return NUMBER\ndef f(): return g()",
    "class A:\n def __call__(self): return NUMBER\nf = A()",
    "class A:\n rate = NUMBER\nclass B(A): pass\nf = B()",
    "class A:\n def g(self): return NUMBER\ndef f(): return A().g()",
    "class A:\n @property\n def g(self): return NUMBER\nf = A()",
    "class A:\n @staticmethod\n def g(): return NUMBER\nf = A()",
    "class A:\n def g(self): pass\na = A(); a.rate = NUMBER; f = a.g",
    "@dataclasses.dataclass(slots=True)\nclass A:\n rate: int\nf = A(NUMBER)",
    "class A(enum.Enum):\n ONE = 1\n TWO = 2\nf = A(NUMBER)",
    "f = torch.nn.Linear(1, 1, bias=False); f.weight.data.fill_(NUMBER)",
    "A = torch.zeros(9999); A[5000] = NUMBER\ndef f(): return A",
    "A = numpy.zeros(9999); A[5000] = NUMBER\ndef f(): return A",
    "A = pandas.DataFrame({'a': [NUMBER], 'b': ['text']})\ndef f(): return A",
    "A, B = threading.Lock(), logging.getLogger()\ndef f(): return A, B, NUMBER",
    "def f(x): return x in {'a', 'b', 'c', 'd', NUMBER}",
]


def made(program, number, lines_above=0):
    scope = {"__name__": __name__}
    exec(IMPORTS + "\n" * lines_above + program.replace("NUMBER", str(number)), scope)
    return scope["f"]


@pytest.mark.parametrize("program", PROGRAMS)
def test_an_edit_changes_it_and_a_move_does_not(program):
    assert fingerprint(made(program, 1)) == fingerprint(made(program, 1, lines_above=3))
    assert fingerprint(made(program, 1)) != fingerprint(made(program, 2))


@pytest.mark.parametrize(
    "program", ["import my_helper\ndef f(): my_helper.g()", "def f():\n import my_helper"]
)
def test_an_edit_to_a_users_module_changes_it(program, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    prints = set()
    for number in 1, 22:
        (tmp_path / "my_helper.py").write_text(f"def g(): return {number}")
        prints.add(fingerprint(made(program, number)))
        sys.modules.pop("my_helper", None)
    assert len(prints) == 2


def test_it_is_the_same_in_another_process():
    script = f"""
import runpy
fingerprint = runpy.run_path({_fingerprint.__file__!r})["fingerprint"]
for program in {PROGRAMS!r}:
    exec({IMPORTS!r} + program.replace("NUMBER", "1"))
    print(fingerprint(f))
"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}, text=True
        ).split()
        for seed in "12"
    )
    assert first == second
    assert len(set(first)) == len(PROGRAMS)
