"""Converting a tree to and from JSON, with an `ArrayRecord` in place of each array.

A checkpoint's index and an export's manifest both hold such a tree.
"""

import base64
import dataclasses
import math
from typing import Any

import numpy as np
import xxhash

from stylegan.io import arrays, trees

checksum = xxhash.xxh3_64_intdigest


@dataclasses.dataclass(frozen=True)
class ArrayRecord:
    """The description of one stored array: its dtype, shape, offset in the file and checksum."""

    dtype: np.dtype
    shape: tuple[int, ...]
    offset: int
    checksum: int
    prng_impl: str | None = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def records_in(tree: Any) -> list[tuple[str, ArrayRecord]]:
    """Each array's path and record, in the order of the file."""
    return [(path, leaf) for path, leaf in trees.leaves(tree) if isinstance(leaf, ArrayRecord)]


def to_json(value: Any) -> Any:
    """Convert a tree whose arrays are `ArrayRecord`s to JSON's types. Other types are tagged for `from_json`."""
    match value:
        case ArrayRecord():
            fields = {"dtype": arrays.dtype_name(value.dtype), "shape": value.shape, "offset": value.offset}
            key_fields = {"prng_impl": value.prng_impl} if value.prng_impl else {}
            return {"array": {**fields, "xxh3": f"{value.checksum:016x}", **key_fields}}
        case dict():
            return {"dict": [[to_json(key), to_json(child)] for key, child in value.items()]}
        case list():
            return [to_json(child) for child in value]
        case tuple() | set() | frozenset():
            return {type(value).__name__: [to_json(child) for child in value]}
        case bytes():
            return {"bytes": base64.b64encode(value).decode()}
        case complex():
            return {"complex": [to_json(value.real), to_json(value.imag)]}
        case float() if not math.isfinite(value):
            return {"float": repr(value)}
    return value


def from_json(value: Any) -> Any:
    if isinstance(value, list):
        return [from_json(child) for child in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    match tag:
        case "array":
            return _record_from_json(content)
        case "dict":
            return {from_json(key): from_json(child) for key, child in content}
        case "tuple" | "set" | "frozenset":
            return {"tuple": tuple, "set": set, "frozenset": frozenset}[tag](from_json(content))
        case "bytes":
            return base64.b64decode(content)
        case "complex":
            return complex(*from_json(content))
        case "float":
            return float(content)
    raise ValueError(f"unknown tag {tag!r}")


def _record_from_json(fields: dict[str, Any]) -> ArrayRecord:
    dtype, shape, offset = arrays.parse_dtype(fields["dtype"]), tuple(fields["shape"]), fields["offset"]
    if not all(type(number) is int and number >= 0 for number in (*shape, offset)):
        raise ValueError("a shape or an offset is not a whole number")
    # An empty array takes no bytes however long its other axes are, so the file's size does not bound them.
    if len(shape) > 64 or math.prod(filter(None, shape)) * dtype.itemsize >= 2**63:
        raise ValueError("a shape is larger than any array can be")
    if not isinstance(fields.get("prng_impl", ""), str):
        raise ValueError("a key's generator is not a name")
    return ArrayRecord(dtype, shape, offset, int(fields["xxh3"], 16), fields.get("prng_impl"))
