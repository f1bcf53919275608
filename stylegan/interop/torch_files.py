"""Tensors in the two formats of `torch.save`, read without torch."""

import dataclasses
import io
import math
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from stylegan.errors import InputError, cause_of
from stylegan.interop.unpickling import StandIns, explaining_faults, unpickle
from stylegan.io.arrays import parse_dtype
from stylegan.locations import expand_home

ZIP_START = b"PK\x03\x04"
LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
# A stride of 0 repeats a value, so a small file could otherwise ask for any amount of memory.
_MOST_REPEATS = 2**20

_STORAGE_DTYPES = {
    "Bool": "|b1",
    "Byte": "|u1",
    "Char": "|i1",
    "Short": "<i2",
    "Int": "<i4",
    "Long": "<i8",
    "BFloat16": "bfloat16",
    "Half": "<f2",
    "Float": "<f4",
    "Double": "<f8",
}


@dataclasses.dataclass
class Storage:
    """The flat values behind one or more tensors. They come later in a file than the pickle that mentions them."""

    dtype: np.dtype
    values: np.ndarray | None = None


@dataclasses.dataclass
class Tensor:
    storage: Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements

    def view(self) -> np.ndarray:
        """The values, read-only and uncopied. NumPy raises ValueError if they would reach outside the storage."""
        values, itemsize = self.storage.values, self.storage.dtype.itemsize
        if type(values) is not np.ndarray or min((self.offset, *self.shape, *self.strides)) < 0:
            raise ValueError("a tensor has no values")
        if math.prod(self.shape) > max(values.size, _MOST_REPEATS):
            raise ValueError("a tensor is larger than its storage")
        if math.prod(self.shape) == 0:
            return np.empty(self.shape, values.dtype)
        if self.offset >= values.size:
            raise ValueError("a tensor starts outside its storage")
        strides = [stride * itemsize for stride in self.strides]
        return np.ndarray(self.shape, values.dtype, values.view(np.uint8), self.offset * itemsize, strides)


def read_state_dict(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """The tensors, by name, of a file that `torch.save(module.state_dict(), path)` wrote. No code in it is run."""
    try:
        content = Path(expand_home(path)).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {cause_of(error)}.") from error
    with explaining_faults(os.fspath(path), "a torch state dict"):
        saved = _load_zip(content) if content.startswith(ZIP_START) else _load_legacy(content)
        if not isinstance(saved, dict) or not all(isinstance(value, Tensor) for value in saved.values()):
            raise InputError(f"{path} holds something other than tensors by name. Save a module's state_dict() alone.")
        return {name: np.array(tensor.view(), order="C") for name, tensor in saved.items()}


def _load_zip(content: bytes) -> Any:
    """The format since torch 1.6: one folder, with the pickle in `data.pkl` and each storage in `data/`."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        folder = archive.namelist()[0].partition("/")[0]
        if f"{folder}/byteorder" in archive.namelist() and archive.read(f"{folder}/byteorder") != b"little":
            raise ValueError("it was written on a big-endian machine")
        saved, storages = _unpickle_tensors(io.BytesIO(archive.read(f"{folder}/data.pkl")))
        for key, storage in storages.items():
            storage.values = np.frombuffer(archive.read(f"{folder}/data/{key}"), storage.dtype)
    return saved


def _load_legacy(content: bytes) -> Any:
    """Five pickles (magic, version, machine, the object, its storages' keys), then each storage after its length."""
    file = io.BytesIO(content)
    if not content.startswith(b"\x80") or unpickle(file, _TENSORS) != LEGACY_MAGIC:
        raise ValueError("it does not begin as torch's files do")
    unpickle(file, {})
    if not unpickle(file, {})["little_endian"]:
        raise ValueError("it was written on a big-endian machine")
    saved, storages = _unpickle_tensors(file)
    for key in unpickle(file, {}):
        storage, count = storages[key], int.from_bytes(file.read(8), "little")
        if file.tell() + count * storage.dtype.itemsize > len(content):
            raise ValueError("it ends early")
        storage.values = np.frombuffer(content, storage.dtype, count, file.tell())
        file.seek(storage.values.nbytes, io.SEEK_CUR)
    return saved


def _unpickle_tensors(file: io.BytesIO) -> tuple[Any, dict[str, Storage]]:
    """The object, and by key the storages that it needs, which are still empty."""
    storages: dict[str, Storage] = {}

    def storage_for(reference: tuple[Any, ...]) -> Storage:
        _, dtype, key, _device, _count, *part = reference
        if any(part):
            raise ValueError("it has a storage that is part of another, as only the earliest versions of torch wrote")
        return storages.setdefault(key, Storage(parse_dtype(dtype)))

    return unpickle(file, _TENSORS, storage_for), storages


def _tensor(storage: Storage, offset: int, shape: Any, strides: Any, *_: Any) -> Tensor:
    return Tensor(storage, offset, tuple(shape), tuple(strides))


_TENSORS: StandIns = {
    "torch.Size": tuple,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
    **{f"torch.{kind}Storage": dtype for kind, dtype in _STORAGE_DTYPES.items()},
}

# In an ordinary pickle, each storage is a whole legacy file, which torch itself would unpickle with no restriction.
PICKLED_TENSORS: StandIns = {**_TENSORS, "torch.storage._load_from_bytes": _load_legacy}
