"""Identifying the code that a function would run, without running it, so that its compiled program can be reused.

That is possible only for this package's own code, as it is on disk. Nothing here imports JAX.
"""

import dataclasses
import functools
import hashlib
import sys
import types
from pathlib import Path
from typing import Any

# Their code is covered by `_installed`.
_KNOWN_PACKAGES = "stylegan", "jax", "flax", "optax", "numpy", "builtins"
_at_start: str | None = None


class UnknownCodeError(Exception):
    """A value holds code or data that `described` cannot identify."""


def note_start() -> None:
    """Record the installed code as a command starts, unless the process could have changed it in memory.

    A script cannot patch a traced function, or register a part, without first importing JAX or the config.
    """
    global _at_start
    _at_start = _installed() if {"jax", "stylegan.config"}.isdisjoint(sys.modules) else None


def is_unpatched() -> bool:
    """Whether this process is a `stylegan` command that runs the package's code as it is on disk."""
    return _at_start is not None


def digest(*values: Any) -> str:
    """A hash of the installed code and of `values`, which may hold functions. Raises `UnknownCodeError`."""
    # After an edit since the start, the modules in memory may be of either version. Hashing both matches neither.
    text = repr((_at_start, _installed(), described(values)))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _installed() -> str:
    """A hash of the package's source, and of the versions of Python and of every installed package."""
    versions = sorted({found.name for folder in sys.path for found in Path(folder).glob("*.dist-info")})
    result, package = hashlib.sha256(repr((sys.version, versions)).encode()), Path(__file__).parent
    for file in sorted(package.rglob("*.py")):
        if file.is_file():  # An editor's lock is a link to nothing.
            result.update(f"\0{file.relative_to(package)}\0".encode() + file.read_bytes())
    return result.hexdigest()


def described(value: Any) -> Any:
    """`value` as nested lists of plain values, which are the same in every process that builds it alike.

    A function is described by its place in the source and the values that it closes over.
    """
    kind = type(value)
    if value is None or kind in (bool, int, float, str, bytes, range):
        return value
    if isinstance(value, functools.partial):
        return ["partial", described((value.func, value.args, value.keywords))]
    if isinstance(value, types.MethodType):
        return ["method", described((value.__func__, value.__self__))]
    if isinstance(value, types.FunctionType):
        code, closed_over = value.__code__, [cell.cell_contents for cell in value.__closure__ or ()]
        place = _known(value.__globals__.get("__name__", "")), code.co_qualname, list(code.co_positions())
        return ["function", repr(place), described((closed_over, value.__defaults__, value.__kwdefaults__))]
    if isinstance(value, type) and "<locals>" not in value.__qualname__:
        return ["class", _known(value.__module__), value.__qualname__]
    if isinstance(value, tuple | list | dict):
        return [described(kind), *map(described, value.items() if isinstance(value, dict) else value)]
    if dataclasses.is_dataclass(kind):
        return [described(kind), *(described(getattr(value, field.name)) for field in dataclasses.fields(kind))]
    if kind.__module__.startswith("stylegan.") and hasattr(value, "__dict__"):
        return [described(kind), described(vars(value))]
    raise UnknownCodeError(kind)


def _known(module: str) -> str:
    if module.partition(".")[0] not in _KNOWN_PACKAGES:
        raise UnknownCodeError(module)
    return module
