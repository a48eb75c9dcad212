"""A hash of a user's function or object that changes when its code or its values do."""

import copyreg
import dis
import functools
import hashlib
import importlib.util
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import torch
from torch import Tensor

LIBRARY_FOLDERS = Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1]


def fingerprint(value: Any) -> str:
    """Return a hash of the value and of all that it refers to, which is the same in each process.

    For a function, that is its code, defaults and closure, and the globals that it names. For an
    object, it is its state and its class. An installed library is not followed: each of its modules
    that is reached counts by its file. What cannot be pickled, such as a lock, counts by its type.
    """
    return _Hasher().digest(value)


class _Hasher:
    """Pickle would not do: it takes a function by its name, and a set in an order that varies."""

    def __init__(self) -> None:
        self.seen: dict[int, tuple[Any, str]] = {}  # Holding an object keeps its id from reuse.

    def digest(self, value: Any) -> str:
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            return repr(value)
        if id(value) not in self.seen:
            self.seen[id(value)] = value, "itself"  # This ends a circle of references.
            parts = list(map(self.digest, self._parts(value)))
            self.seen[id(value)] = value, hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
        return self.seen[id(value)][1]

    def _parts(self, value: Any) -> list[Any]:
        """Return the values that make this one what it is."""
        kind = type(value)
        if kind in (list, tuple):
            return [kind.__name__, *value]
        if kind in (dict, types.MappingProxyType):
            return ["dict", *value.items()]
        if kind in (set, frozenset):
            return ["set", *sorted(map(self.digest, value))]
        match value:
            case Tensor():
                data = value.detach().cpu().to_dense().flatten().contiguous().view(torch.uint8)
                return [str(value.dtype), tuple(value.shape), data.numpy()]
            case np.ndarray() if kind is np.ndarray and not value.dtype.hasobject:
                return [joblib.hash(value)]
            case types.CodeType():  # Its file and its lines are left out, so that it may move.
                arguments = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
                steps = value.co_code, value.co_exceptiontable
                return [*steps, value.co_consts, value.co_names, *arguments]
            case types.FunctionType():
                return _parts_of_function(value)
            case types.MethodType():
                return [value.__func__, value.__self__]
            case types.ModuleType():
                return [value.__name__, _source(vars(value).get("__file__"))]
            case type():
                return _parts_of_class(value)
            case staticmethod() | classmethod():
                return [kind, value.__func__]
            case property():
                return [value.fget, value.fset]
            case functools.cached_property():
                return [value.func]
        return self._digests_of_object(value)

    def _digests_of_object(self, value: Any) -> list[str]:
        """The object's parts cover its class, so a method's mention of the class adds nothing."""
        kind, is_new = type(value), id(type(value)) not in self.seen
        self.seen.setdefault(id(kind), (kind, "its class"))
        digests = list(map(self.digest, _parts_of_object(value)))
        if is_new:
            del self.seen[id(kind)]
        return digests


def _parts_of_function(function: types.FunctionType) -> list[Any]:
    code, scope = function.__code__, function.__globals__
    # Two cells are equal if both are empty, as one is until its variable gets a value.
    closure = [c.cell_contents for c in function.__closure__ or () if types.CellType() != c]
    own = [code, function.__defaults__, function.__kwdefaults__, closure, vars(function)]
    if is_library(scope.get("__name__", "")):
        return [*own, sys.modules.get(scope["__name__"])]
    steps = list(_instructions(code))
    names = sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
    used = {name: scope[name] for name in names if name in scope}
    attributes = sorted({step.argval for step in steps if step.opcode in dis.hasname})
    modules = [value for value in (*used.values(), *closure) if isinstance(value, types.ModuleType)]
    imported = [step.argval for step in steps if step.opname == "IMPORT_NAME"]
    return [
        *own,
        used,
        [_named_in(module, attributes) for module in modules],
        [_imported_source(name, scope.get("__package__")) for name in imported],
    ]


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    """Yield the steps of the code, and of the functions and comprehensions inside it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _named_in(module: types.ModuleType, names: list[str]) -> dict[str, Any]:
    """Return what a user's module and those below it hold under these names."""
    if is_library(module.__name__):
        return {}
    found = {name: vars(module)[name] for name in names if name in vars(module)}
    return found | {
        f"{name}.": _named_in(inner, names)
        for name, inner in found.items()
        if isinstance(inner, types.ModuleType) and inner.__name__.startswith(f"{module.__name__}.")
    }


def _parts_of_class(kind: type) -> list[Any]:
    if is_library(kind.__module__):
        return [kind.__qualname__, sys.modules.get(kind.__module__)]
    return [kind.__qualname__, kind.__bases__, _members(kind)]


def _members(kind: type) -> dict[str, Any]:
    """Return a class's own members, without the notes that Python keeps in it."""
    return {
        name: member
        for name, member in vars(kind).items()
        if callable(member) or not name.startswith(("__", "_abc_"))
    }


def _parts_of_object(value: Any) -> list[Any]:
    kind, state = type(value), getattr(value, "__dict__", {})
    # A class's default that the object has replaced makes no difference to it.
    classes = [
        _parts_of_class(base)
        if is_library(base.__module__)
        else {name: member for name, member in _members(base).items() if name not in state}
        for base in kind.__mro__
    ]
    try:
        reduce = copyreg.dispatch_table.get(kind)
        recipe: Any = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception:  # Pickling a user's object can raise anything.
        return [classes, state]
    if isinstance(recipe, str):  # It is pickled by its name, as a function with a cache is.
        return [classes, recipe, state.get("__wrapped__")]
    return [classes, *(list(part) if isinstance(part, Iterator) else part for part in recipe)]


def is_library(name: str) -> bool:
    """Return whether the module with this name is Python's, ours, or an installed package's."""
    file = getattr(sys.modules.get(name), "__file__", None)
    if file is None:
        return name in sys.builtin_module_names
    folders = Path(file).parents
    return any(
        f in LIBRARY_FOLDERS or f.name in ("site-packages", "dist-packages") for f in folders
    )


def _imported_source(name: str, package: str | None) -> bytes | None:
    """Return the hash of a module's file, for an import inside a function that may not have run."""
    for full_name in name, f"{package}.{name}":  # The second is that of a relative import.
        try:
            if spec := importlib.util.find_spec(full_name):
                return _source(spec.origin)
        except (ImportError, ValueError):
            continue
    return None


def _source(file: str | None) -> bytes | None:
    if file is None or not Path(file).is_file():
        return None
    return hashlib.sha256(Path(file).read_bytes()).digest()
