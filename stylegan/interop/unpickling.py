"""Reading a pickle safely. The classes and functions that it names become `StandIn`s, and are never imported."""

import contextlib
import dataclasses
import functools
import io
import pickle
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar

import numpy as np

from stylegan.checkpoint import DamagedCheckpointError
from stylegan.errors import InputError, StyleGANError

_MOST_INSTRUCTIONS = 2_000_000  # A trainer's file at 1024 px has under a tenth of these.
_MOST_DEPTH = 200
_MOST_PARTS = 10_000  # of one network
_LONGEST_NAME = 200


class PastLimit(Exception):
    """A file exceeds a limit on its size or nesting. The message completes a sentence that begins "It"."""


@dataclasses.dataclass(eq=False, repr=False)
class StandIn:
    """A placeholder for a class or function that a pickle names, or for the result of calling one.

    It records the arguments, state and items that the pickle gave it.
    """

    name: str
    arguments: tuple[Any, ...] | None = None  # None if it was not called
    state: Any = None
    items: dict[Any, Any] = dataclasses.field(default_factory=dict)

    def __repr__(self) -> str:
        return self.name

    def extend(self, _: Iterable[Any]) -> None:
        """Discard items that the pickle appends. No supported format keeps weights in a subclass of list."""

    def append(self, _: Any) -> None:
        pass


def unpickle(
    file: io.BufferedIOBase,
    persistent_load: Callable[[Any], Any] | None = None,
    most_instructions: int = _MOST_INSTRUCTIONS,
) -> Any:
    """The next pickle in `file`, as built-in scalars, dicts, lists, tuples and stand-ins. A set becomes a list."""
    unpickler = _Unpickler(file, most_instructions)
    if persistent_load:
        unpickler.persistent_load = persistent_load  # type: ignore[assignment]
    return unpickler.load()


def fields_of(value: Any) -> dict[Any, Any]:
    """The items of a pickled dictionary of any kind, or the attributes of a pickled object. Otherwise empty."""
    if not isinstance(value, StandIn):
        return value if isinstance(value, dict) else {}
    state = value.state[-1] if isinstance(value.state, tuple) and value.state else value.state  # (dict, slots)
    candidates = value.items, *(value.arguments or ())[:1], state
    return next((each for each in candidates if each and isinstance(each, dict)), {})


def walk(root: Any, children: Callable[[Any], Iterable[tuple[Any, Any]]], separator: str) -> dict[str, Any]:
    """Map the path of each descendant of `root` to that descendant.

    Raises PastLimit if there are too many or they nest too deeply, because a pickle can hold cycles.
    """
    found: dict[str, Any] = {}
    pending = [("", root, 1)]
    for prefix, parent, depth in pending:
        for name, child in children(parent):
            if not _is_name(name):
                raise ValueError("a part of a network has no valid name")
            found[f"{prefix}{name}"] = child
            pending.append((f"{prefix}{name}{separator}", child, depth + 1))
            if len(pending) > _MOST_PARTS or depth > _MOST_DEPTH:
                raise PastLimit(f"has a network of over {_MOST_PARTS:,} parts or {_MOST_DEPTH} levels")
    return found


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and len(value) <= _LONGEST_NAME and value.isprintable()


def array_of(value: Any) -> np.ndarray:
    """A pickled NumPy or JAX array or scalar as a read-only NumPy array, without a copy."""
    if isinstance(value, int | float):
        return np.array(value)
    match value:
        # JAX and dill pass NumPy's state as an argument.
        case (
            StandIn(state=(_, shape, dtype, is_fortran, data))
            | StandIn(arguments=(_, _, (_, shape, dtype, is_fortran, data), *_))
        ):
            return _numbers(data, dtype).reshape(shape, order="F" if is_fortran else "C")
        case StandIn(arguments=(bytes(data), dtype, shape, "C" | "F" as order, *_)):
            return _numbers(data, dtype).reshape(shape, order=order)
        case StandIn(arguments=(bytes(data), dtype, shape, "K", axes)):
            return _numbers(data, dtype).reshape(shape).transpose(axes)
        case StandIn(arguments=(dtype, bytes(data))):
            return _numbers(data, dtype).reshape(())
    raise ValueError("it has something else where an array belongs")


def scalar_of(value: Any) -> Any:
    """Convert a pickled NumPy scalar to a Python number. Return any other value unchanged."""
    return array_of(value).item() if isinstance(value, StandIn) else value


def _numbers(data: bytes, dtype: Any) -> np.ndarray:
    match dtype:
        case StandIn(arguments=(str(code), *_), state=(_, str(order), *_)) if re.fullmatch("[biuf][1248]", code):
            return np.frombuffer(data, np.dtype(code).newbyteorder(">" if order == ">" else "<"))
    raise ValueError("it has an array of something other than numbers")


@contextlib.contextmanager
def explaining_faults(location: str, kind: str) -> Iterator[None]:
    """Turn any exception from parsing a bad file into an error that names `location` and the expected `kind`."""
    try:
        yield
    except (StyleGANError, OSError):
        raise
    except PastLimit as error:
        raise InputError(f"{location} was refused: it {error}, which is far beyond {kind}.") from None
    except Exception as error:
        cause = str(error).partition("\n")[0][:_LONGEST_NAME] or type(error).__name__
        raise DamagedCheckpointError(f"{location} is damaged, or is not {kind}: {cause}.") from error


class _Reader:
    """A file wrapper that refuses to read past the end, so that a false length cannot allocate memory."""

    def __init__(self, file: io.BufferedIOBase) -> None:
        start = file.tell()
        self._file, self.left = file, file.seek(0, io.SEEK_END) - start
        file.seek(start)

    def read(self, count: int) -> bytes:
        if count > self.left:
            raise EOFError("it ends early")
        self.left -= count
        return self._file.read(count)

    def readline(self) -> bytes:
        line = self._file.readline(2**16)
        self.left -= len(line)
        return line


class _Unpickler(pickle._Unpickler):
    """Python's unpickler, changed so that a file cannot make it call, hash or alter any real object.

    The C unpickler has no such hooks, and makes its memo as long as any index that a file names.
    """

    stack: list[Any]
    metastack: list[list[Any]]
    read: Callable[[int], bytes]
    pop_mark: Callable[[], list[Any]]

    def __init__(self, file: io.BufferedIOBase, most_instructions: int) -> None:
        reader = _Reader(file)
        super().__init__(reader, encoding="latin1")
        self._most_instructions, self._instructions, self._copies_left = most_instructions, 0, reader.left

    def find_class(self, module: str, name: str) -> StandIn:
        dotted = ".".join((module[:_LONGEST_NAME], name[:_LONGEST_NAME]))
        return StandIn(dotted if dotted.isprintable() else ascii(dotted))

    def _instantiate(self, callee: StandIn, arguments: Any) -> None:
        self.stack.append(self._called(callee, tuple(arguments)))

    def _called(self, callee: StandIn, arguments: Any) -> Any:
        if not isinstance(arguments, tuple):
            raise ValueError("it has a call without arguments")
        match callee.name, arguments:
            case "_codecs.encode", (text, *_):  # This is how protocol 2 spells bytes.
                return self._counted(text).encode("latin1")
            case "collections.OrderedDict", (list(pairs),):  # Python 2 gives its items as a list of pairs.
                return StandIn(callee.name, (), items={k: v for k, v in self._counted(pairs) if _is_name(k)})
        return StandIn(callee.name, arguments)

    def _counted(self, copied: Any) -> Any:
        """Add the length of `copied` to a running total, and return `copied` unchanged.

        Raises PastLimit once the total exceeds the file's size. A pickle can pass one value to any number of calls, so
        a small file could otherwise fill the memory.
        """
        self._copies_left -= len(copied)
        if self._copies_left < 0:
            raise PastLimit("unpacks to many times its size")
        return copied

    def _call(self) -> None:
        arguments = self.stack.pop()
        self.stack[-1] = self._called(self.stack[-1], arguments)

    def _call_with_keywords(self) -> None:
        self.stack.pop()
        self._call()

    def _build(self) -> None:
        state = self.stack.pop()
        if not isinstance(self.stack[-1], StandIn):
            raise ValueError("it gives attributes to plain data")
        self.stack[-1].state = state

    def _store(self, keys_and_values: list[Any]) -> None:
        target = self.stack[-1]
        for key, value in zip(keys_and_values[::2], keys_and_values[1::2], strict=True):
            # Weights go by name. Hashing another key can take any time, or overflow the C stack.
            if _is_name(key):
                (target.items if isinstance(target, StandIn) else target)[key] = value

    def _set_item(self) -> None:
        value, key = self.stack.pop(), self.stack.pop()
        self._store([key, value])

    def _set_items(self) -> None:
        self._store(self.pop_mark())

    def _dict(self) -> None:
        items = self.pop_mark()
        self.stack.append({})
        self._store(items)

    def _bytearray(self) -> None:
        self.stack.append(self.read(int.from_bytes(self.read(8), "little")))

    def _instruct(self, instruction: Callable[[Any], None] | None) -> None:
        self._instructions += 1
        if self._instructions > self._most_instructions:
            raise PastLimit(f"has over {self._most_instructions:,} instructions")
        if len(self.metastack) > _MOST_DEPTH:
            raise PastLimit(f"is nested over {_MOST_DEPTH} levels deep")
        if instruction is None:
            raise ValueError("it has a byte that is no instruction")
        instruction(self)

    dispatch: ClassVar[dict[int, Any]]


def _instructions() -> dict[int, Any]:
    stock: dict[int, Any] = pickle._Unpickler.dispatch
    replaced = {
        pickle.REDUCE: _Unpickler._call,
        pickle.NEWOBJ: _Unpickler._call,
        pickle.NEWOBJ_EX: _Unpickler._call_with_keywords,
        pickle.BUILD: _Unpickler._build,
        pickle.SETITEM: _Unpickler._set_item,
        pickle.SETITEMS: _Unpickler._set_items,
        pickle.DICT: _Unpickler._dict,
        pickle.BYTEARRAY8: _Unpickler._bytearray,
        pickle.EMPTY_SET: stock[pickle.EMPTY_LIST[0]],
        pickle.ADDITEMS: stock[pickle.APPENDS[0]],
        pickle.FROZENSET: stock[pickle.LIST[0]],
        # These look up classes by number, in a table that the whole process shares.
        **dict.fromkeys((pickle.EXT1, pickle.EXT2, pickle.EXT4)),
    }
    table = stock | {code[0]: instruction for code, instruction in replaced.items()}
    return {code: functools.partial(_Unpickler._instruct, instruction=table.get(code)) for code in range(256)}


_Unpickler.dispatch = _instructions()
