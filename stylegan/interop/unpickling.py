"""Reading a pickle as data. No global that it names is imported: each is refused, or has a stand-in of ours."""

import collections
import contextlib
import io
import pickle
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from stylegan.checkpoint import DamagedCheckpointError
from stylegan.errors import InputError, StyleGANError

StandIns = Mapping[str, Any]


class ForbiddenGlobal(pickle.UnpicklingError):
    """Its text is the dotted name that a pickle asked for."""


class _Dtype:
    """A real dtype would take its flags from the file, and with them could read a number as a pointer."""

    def __init__(self, code: str, *_: Any) -> None:
        self.code, self.byte_order = code, "<"

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.byte_order = state[1]


class _Unread:
    """A NumPy array. Networks keep their weights in tensors, so nothing looks inside."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


def _scalar(dtype: _Dtype, data: bytes) -> Any:
    return np.frombuffer(data, dtype.byte_order + dtype.code).item()


_PLAIN_DATA: StandIns = {
    "builtins.set": set,
    "collections.OrderedDict": collections.OrderedDict,
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Unread,
    # NumPy 2 renamed `core`.
    **{f"numpy.{core}.multiarray.scalar": _scalar for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray._reconstruct": _Unread for core in ("core", "_core")},
    **{f"numpy.{core}.numeric._frombuffer": _Unread for core in ("core", "_core")},
    # How protocol 2 spells a set and bytes.
    "__builtin__.set": set,
    "_codecs.encode": lambda text, _: text.encode("latin1"),
}


def unpickle(file: io.BufferedIOBase, stand_ins: StandIns, persistent_load: Callable[[Any], Any] | None = None) -> Any:
    """The next pickle in `file`, which may name plain data and the keys of `stand_ins`."""
    unpickler = _Unpickler(file, encoding="latin1")
    unpickler.stand_ins = {**_PLAIN_DATA, **stand_ins}
    if persistent_load:
        unpickler.persistent_load = persistent_load  # type: ignore[assignment]
    return unpickler.load()


class _Unpickler(pickle._Unpickler):
    """Python's own. The one in C makes its memo as long as any index that a file names."""

    stand_ins: StandIns

    def find_class(self, module: str, name: str) -> Any:
        found = self.stand_ins.get(f"{module}.{name}")
        if found is None:
            raise ForbiddenGlobal(f"{module}.{name}")
        # A pickle can set attributes on whatever it is given, so it gets a class or a function of its own.
        if isinstance(found, type):
            return type(found.__name__, (found,), {})
        return (lambda *arguments: found(*arguments)) if callable(found) else found


@contextlib.contextmanager
def explaining_faults(location: str, kind: str) -> Iterator[None]:
    """Turn whatever a bad pickle raises, which may be any exception, into a message."""
    try:
        yield
    except (StyleGANError, OSError):
        raise
    except ForbiddenGlobal as name:
        raise InputError(
            f"{location} was refused: it names {str(name)!r}, which is no part of {kind}. Nothing in it was run."
        ) from None
    except Exception as error:
        raise DamagedCheckpointError(
            f"{location} is damaged, or is not {kind}: {str(error) or type(error).__name__}."
        ) from error
