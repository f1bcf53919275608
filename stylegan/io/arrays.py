"""Arrays as bytes: the dtypes that a file can hold, and fast allocation and copying of many arrays."""

import math
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ml_dtypes
import numpy as np

ALIGNMENT = 64
COPY_THREADS = 4

# Booleans, numbers, text and dates. Objects and records are left out, since their bytes can be pointers.
_NUMPY_DTYPE = re.compile(r"[<>|][biufcSUMm][1-9]\d*(\[\w+\])?")


def is_extended(dtype: np.dtype) -> bool:
    """Whether NumPy knows this dtype only through `ml_dtypes`, as it does bfloat16."""
    return dtype.type.__module__ == "ml_dtypes"


def is_storable(dtype: np.dtype) -> bool:
    return is_extended(dtype) or _NUMPY_DTYPE.fullmatch(dtype.str) is not None


def dtype_name(dtype: np.dtype) -> str:
    """A dtype's name in a checkpoint's index, such as `<f4` or `bfloat16`."""
    return dtype.name if is_extended(dtype) else dtype.str


def parse_dtype(name: str) -> np.dtype:
    if _NUMPY_DTYPE.fullmatch(name):
        return np.dtype(name)
    extended = getattr(ml_dtypes, name, None)
    if not (isinstance(extended, type) and issubclass(extended, np.generic)):
        raise ValueError(f"unknown dtype {name!r}")
    return np.dtype(extended)


def bytes_of(array: np.ndarray) -> memoryview:
    """An array's bytes in C order. Only a non-contiguous array is copied."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def empty_like_all(models: Sequence[Any]) -> list[np.ndarray]:
    """Allocate an uninitialised array with the `shape` and `dtype` of each of `models`, all in one block of memory.

    NumPy asks for huge pages for a large block, so it fills much faster than hundreds of small arrays would.
    """
    sizes = [math.prod(model.shape) * model.dtype.itemsize for model in models]
    block = np.empty(sum(sizes) + ALIGNMENT * len(sizes), np.uint8)
    arrays, start = [], 0
    for model, size in zip(models, sizes, strict=True):
        start += -(block.ctypes.data + start) % ALIGNMENT
        arrays.append(block[start : start + size].view(model.dtype).reshape(model.shape))
        start += size
    return arrays


def copy_all(originals: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Copy the arrays on several threads, to use the full memory bandwidth, since training waits for the copy."""
    copies = empty_like_all(originals)
    largest_first = sorted(zip(copies, originals, strict=True), key=lambda pair: -pair[0].nbytes)

    def copy_share(thread: int) -> None:
        for copy, original in largest_first[thread::COPY_THREADS]:
            np.copyto(copy, original)

    with ThreadPoolExecutor(COPY_THREADS) as pool:
        list(pool.map(copy_share, range(COPY_THREADS)))
    return copies
