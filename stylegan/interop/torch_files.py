"""Reading and writing the files of `torch.save` without torch. Zip and legacy files are read, and zips written."""

import dataclasses
import functools
import io
import math
import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from stylegan.errors import InputError, cause_of
from stylegan.interop import pickling
from stylegan.interop.reading import Unsupported
from stylegan.interop.unpickling import PastLimit, StandIn, explaining_faults, fields_of, unpickle, walk
from stylegan.io.arrays import parse_dtype
from stylegan.locations import expand_home

ZIP_START = b"PK\x03\x04"
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
# A stride of 0 repeats a value, so a small file could otherwise ask for any amount of memory.
_MOST_REPEATS = 2**20
_MOST_COMPRESSION = 20  # Torch compresses nothing, and another program gains little on weights.
_HEADER_INSTRUCTIONS = 100

_STORAGE_DTYPES = {
    "torch.BoolStorage": "|b1",
    "torch.ByteStorage": "|u1",
    "torch.CharStorage": "|i1",
    "torch.ShortStorage": "<i2",
    "torch.IntStorage": "<i4",
    "torch.LongStorage": "<i8",
    "torch.BFloat16Storage": "bfloat16",
    "torch.HalfStorage": "<f2",
    "torch.FloatStorage": "<f4",
    "torch.DoubleStorage": "<f8",
}


@dataclasses.dataclass
class _Storage:
    """A torch storage: the flat data of one or more tensors.

    Its `content` is filled in later, because a file holds the data after the pickle that refers to it.
    """

    dtype: np.dtype
    content: Callable[[], bytes | memoryview] = bytes

    @functools.cached_property
    def values(self) -> np.ndarray:
        return np.frombuffer(self.content(), self.dtype)


def read_state_dict(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """The tensors, by name, of a file that `torch.save(module.state_dict(), path)` wrote. No code in it is run."""
    try:
        content = Path(expand_home(path)).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {cause_of(error)}.") from error
    with explaining_faults(os.fspath(path), "a torch state dict"):
        saved = fields_of(load(io.BytesIO(content)))
        if not saved or not all(map(is_tensor, saved.values())):
            raise InputError(f"{path} holds something other than tensors by name. Save a module's state_dict() alone.")
        return {name: np.array(tensor_of(tensor), order="C") for name, tensor in saved.items()}


def load(file: io.BufferedIOBase) -> Any:
    """Safely unpickle a file from `torch.save` or `pickle.dump`.

    Tensors are read lazily, so keep `file` open until the last call of `tensor_of` on the result.
    """
    file.seek(0)
    if file.read(len(ZIP_START)) == ZIP_START:
        return _load_zip(file)
    file.seek(0)
    saved = unpickle(file)
    if saved != _LEGACY_MAGIC:
        return saved
    file.seek(0)
    return _load_legacy(file.read(), unpickle)


def is_tensor(value: Any) -> bool:
    return isinstance(value, StandIn) and value.name.startswith("torch._utils._rebuild_")


def tensor_of(value: Any) -> np.ndarray:
    """A pickled torch tensor or parameter as a read-only NumPy array, without a copy."""
    if is_tensor(value) and "parameter" in value.name:
        value = value.arguments[0]
    if not is_tensor(value):
        raise ValueError("it has something else where a tensor belongs")
    storage, offset, shape, strides, *_ = value.arguments
    if isinstance(storage, StandIn):
        # In an ordinary pickle, each storage is a whole file of the legacy format.
        (content,) = storage.arguments or ()
        storage = _load_legacy(content, functools.partial(unpickle, most_instructions=_HEADER_INSTRUCTIONS))
    return view(storage.values, offset, shape, strides)


def arrays_of(state_dict: Any) -> dict[str, np.ndarray]:
    """A pickled state dict's tensors by name, without the prefix that DataParallel adds."""
    tensors = walk(state_dict, lambda part: fields_of(part).items() if part is state_dict else (), ".")
    if others := [name for name, tensor in tensors.items() if not is_tensor(tensor)]:
        raise Unsupported(f"has {others[0]}, which is no tensor")
    return {name.removeprefix("module."): tensor_of(tensor) for name, tensor in tensors.items()}


def view(values: np.ndarray, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray:
    """A strided view of a tensor's flat storage. Raises ValueError if it would reach outside `values`.

    `offset` and `strides` count elements, not bytes.
    """
    if len(shape) > 8 or not all(type(number) is int and 0 <= number < 2**63 for number in (offset, *shape, *strides)):
        raise ValueError("a tensor has no valid shape")
    if math.prod(shape) > max(values.size, _MOST_REPEATS):
        raise ValueError("a tensor is larger than its storage")
    if math.prod(shape) == 0:
        return np.empty(shape, values.dtype)
    if offset >= values.size:
        raise ValueError("a tensor starts outside its storage")
    steps = [stride * values.itemsize for stride in strides]
    return np.ndarray(shape, values.dtype, values.view(np.uint8), offset * values.itemsize, steps)


def encode(content: dict[str, Any], folder: str) -> bytes:
    """Serialise nested dictionaries of plain data and float32 arrays as `torch.save` would.

    The result is a zip, and `folder` names its one top-level folder.
    """
    storages: dict[int, np.ndarray] = {}

    def as_tensors(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: as_tensors(child) for key, child in value.items()}
        if not isinstance(value, np.ndarray):
            return value
        strides = tuple(math.prod(value.shape[axis + 1 :]) for axis in range(value.ndim))
        hooks = StandIn("collections.OrderedDict", ())
        return StandIn("torch._utils._rebuild_tensor_v2", (value, 0, value.shape, strides, False, hooks))

    def reference(value: Any) -> tuple[Any, ...] | None:
        if not isinstance(value, np.ndarray):
            return None
        storages[id(value)] = value
        return "storage", StandIn("torch.FloatStorage"), str(list(storages).index(id(value))), "cpu", value.size

    file, pickled = io.BytesIO(), pickling.dumps(as_tensors(content), protocol=2, persistent_id=reference)
    with zipfile.ZipFile(file, "w") as archive:
        # A ZipInfo has a fixed date, so the same network gives the same file.
        archive.writestr(zipfile.ZipInfo(f"{folder}/data.pkl"), pickled)
        archive.writestr(zipfile.ZipInfo(f"{folder}/version"), "3\n")
        for key, array in enumerate(storages.values()):
            archive.writestr(zipfile.ZipInfo(f"{folder}/data/{key}"), np.asarray(array, "<f4").tobytes())
    return file.getvalue()


def _load_zip(file: io.BufferedIOBase) -> Any:
    """Load the zip format of torch 1.6 and later: one folder, with a `data.pkl` and each storage in `data/`."""
    size, archive = file.seek(0, io.SEEK_END), zipfile.ZipFile(file)
    names = archive.namelist()
    folder = names[0].partition("/")[0]
    if f"{folder}/data.pkl" not in names:
        raise ValueError("it is a zip, such as a data set, that torch.save did not write")
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in archive.infolist()):
        raise ValueError("it is compressed in a way that torch cannot read")
    if sum(member.file_size for member in archive.infolist()) > _MOST_COMPRESSION * size:
        raise PastLimit("unpacks to many times its size")
    if f"{folder}/byteorder" in names and archive.read(f"{folder}/byteorder") != b"little":
        raise ValueError("it was written on a big-endian machine")
    storages: dict[str, _Storage] = {}
    saved = unpickle(io.BytesIO(archive.read(f"{folder}/data.pkl")), functools.partial(_storage_for, storages))
    for key, storage in storages.items():
        storage.content = functools.partial(archive.read, f"{folder}/data/{key}")
    return saved


def _load_legacy(content: bytes, next_pickle: Callable[..., Any]) -> Any:
    """Load the format that torch wrote before 1.6.

    It has five pickles (magic number, version, machine, the object, its storages' keys), and then each storage after
    its length.
    """
    file = io.BytesIO(content)
    magic, _, machine = (next_pickle(file) for _ in range(3))
    if magic != _LEGACY_MAGIC:
        raise ValueError("a storage does not begin as torch's files do")
    if not machine["little_endian"]:
        raise ValueError("it was written on a big-endian machine")
    storages: dict[str, _Storage] = {}
    saved = next_pickle(file, functools.partial(_storage_for, storages))
    for key in next_pickle(file):
        storage, count = storages[_checked_key(key)], int.from_bytes(file.read(8), "little")
        start, end = file.tell(), file.tell() + count * storage.dtype.itemsize
        if end > len(content):
            raise ValueError("it ends early")
        storage.content = memoryview(content)[start:end].toreadonly
        file.seek(end)
    return saved


def _storage_for(storages: dict[str, _Storage], reference: tuple[Any, ...]) -> _Storage:
    _, kind, key, _device, _count, *part = reference[:6]
    if any(part):
        raise ValueError("it has a storage that is part of another, as only the earliest versions of torch wrote")
    return storages.setdefault(_checked_key(key), _Storage(parse_dtype(_STORAGE_DTYPES[kind.name])))


def _checked_key(key: Any) -> str:
    if not isinstance(key, str) or len(key) > 100:
        raise ValueError("a storage has no valid name")
    return key
