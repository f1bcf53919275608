"""Encoding a plain tree as the bytes of a checkpoint file.

dill would copy each array into the pickle and keep the copy in its memo. To avoid that, the tree is pickled without the
arrays' bytes. Those are then written, uncopied, at their places between the pickle's opcodes.
"""

import dataclasses
import io
import pickle
import pickletools
import struct
from collections.abc import Iterator
from typing import Any

import dill
import numpy as np
import xxhash

from stylegan.checkpoint.index import Index
from stylegan.io import arrays, trees
from stylegan.io.records import ArrayRecord, checksum


def encode(tree: dict[str, Any], *, permanent: bool = False) -> Iterator[bytes | memoryview]:
    """Yield the bytes of the file in pieces. A `permanent` checkpoint is marked so that rotation never deletes it."""
    contents = [leaf for _, leaf in trees.leaves(tree) if trees.array_in(leaf) is not None]
    *runs, last_run = _opcodes_around_arrays(tree)
    opcodes_hash, records, position = xxhash.xxh3_64(), [], 0

    for run, leaf in zip(runs, contents, strict=True):
        array, prng_impl = (leaf.data, leaf.impl) if isinstance(leaf, trees.KeyData) else (leaf, None)
        data = arrays.bytes_of(array)
        opcodes = run + pickle.BYTEARRAY8 + struct.pack("<Q", len(data))
        opcodes_hash.update(opcodes)
        records.append(ArrayRecord(array.dtype, array.shape, position + len(opcodes), checksum(data), prng_impl))
        position += len(opcodes) + len(data)
        yield opcodes
        yield data

    opcodes_hash.update(last_run)
    yield last_run
    in_order = iter(records)
    described = trees.map_leaves(lambda leaf: leaf if trees.array_in(leaf) is None else next(in_order), tree)
    yield Index(described, position + len(last_run), opcodes_hash.intdigest(), permanent).with_footer()


@dataclasses.dataclass
class _ArrayCall:
    """Pickles as `numpy.ndarray(shape, dtype, buffer)`, which means the same to NumPy 1 and 2."""

    shape: tuple[int, ...]
    dtype: str

    def __reduce__(self) -> tuple[Any, ...]:
        return np.ndarray, (self.shape, self.dtype, pickle.PickleBuffer(bytearray()))


class _Pickler(dill.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # dill would spell this type as a call of its own, and the file must open without dill.
        return "complex" if value is complex else NotImplemented


def _stand_in(leaf: Any) -> Any:
    """What is pickled in place of a leaf. For an array, that is a call that rebuilds it from bytes added later."""
    if isinstance(leaf, trees.KeyData):
        return {"__prng_impl__": leaf.impl, "data": _stand_in(leaf.data)}
    if not isinstance(leaf, np.ndarray):
        return leaf
    if arrays.is_extended(leaf.dtype):
        return {"__dtype__": leaf.dtype.name, "data": _ArrayCall(leaf.shape, np.dtype(f"u{leaf.itemsize}").str)}
    return _ArrayCall(leaf.shape, leaf.dtype.str)


def _opcodes_around_arrays(tree: dict[str, Any]) -> list[bytes]:
    """Pickle the tree without its arrays' bytes, and split the opcodes at each place where an array's bytes go."""
    buffer = io.BytesIO()
    _Pickler(buffer, protocol=5, buffer_callback=lambda _: False).dump(trees.map_leaves(_stand_in, tree))
    skeleton = buffer.getvalue()

    runs, start = [b""], 0
    for opcode, _, position in pickletools.genops(skeleton):
        assert position is not None
        # Frames are optional, and their lengths would be wrong once the arrays are in.
        if opcode.name == "FRAME":
            runs[-1] += skeleton[start:position]
            start = position + len(pickle.FRAME) + 8
        elif opcode.name == "NEXT_BUFFER":
            runs[-1] += skeleton[start:position]
            runs.append(b"")
            start = position + len(pickle.NEXT_BUFFER)
    runs[-1] += skeleton[start:]
    return runs
