"""What follows the pickle in a file: a JSON index and a fixed footer. docs/checkpoint-format.md is the reference."""

import base64
import dataclasses
import json
import math
import struct
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest as checksum

from stylegan.checkpoint import arrays, trees

FORMAT_VERSION = 1
HEADER_KEYS = ("format_version", "step", "meta")

MAGIC = b"SG2CKPT\n"
FOOTER_FIELDS = struct.Struct("<QQQ")  # format version, size of the index, checksum of the index
FOOTER = struct.Struct(f"<{FOOTER_FIELDS.size}sQ8s")  # those fields, their checksum, the magic


@dataclasses.dataclass(frozen=True)
class ArrayRecord:
    """Where an array's bytes are in the file, and what they must hash to."""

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


@dataclasses.dataclass(frozen=True)
class Index:
    """The whole checkpoint, with a record in place of each array."""

    tree: dict[str, Any]
    pickle_size: int
    opcodes_checksum: int  # of every byte of the pickle that is in no array
    permanent: bool = False  # whether rotation must leave the file alone

    def with_footer(self) -> bytes:
        document = {
            "pickle_size": self.pickle_size,
            "opcodes_xxh3": f"{self.opcodes_checksum:016x}",
            **({"permanent": True} if self.permanent else {}),
            "tree": to_json(self.tree),
        }
        text = json.dumps(document, separators=(",", ":"), allow_nan=False).encode()
        fields = FOOTER_FIELDS.pack(FORMAT_VERSION, len(text), checksum(text))
        return text + FOOTER.pack(fields, checksum(fields), MAGIC)

    @classmethod
    def parse(cls, text: bytes, pickle_size: int) -> "Index":
        """Read an index that follows `pickle_size` bytes. Raises ValueError unless all that it claims is possible."""
        try:
            document = json.loads(text)
            tree, opcodes_checksum = from_json(document["tree"]), int(document["opcodes_xxh3"], 16)
            index = cls(tree, document["pickle_size"], opcodes_checksum, bool(document.get("permanent")))
            index._check(pickle_size)
        except (TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
            raise ValueError(f"{type(error).__name__}: {error}") from error
        return index

    def _check(self, pickle_size: int) -> None:
        if type(self.pickle_size) is not int or self.pickle_size != pickle_size:
            raise ValueError(f"it describes {self.pickle_size} bytes, but follows {pickle_size}")
        if [type(self.tree[key]) for key in HEADER_KEYS] != [int, int, dict]:
            raise ValueError("its version, step or meta is of the wrong type")
        # Arrays that lie in order inside the file cannot ask for more memory than the file is long.
        end = 0
        for path, record in records_in(self.tree):
            if record.offset < end or record.offset + record.nbytes > pickle_size:
                raise ValueError(f"{path} claims {record.nbytes} bytes at {record.offset}")
            end = record.offset + record.nbytes


def to_json(value: Any) -> Any:
    """A plain tree, with records for arrays, in the types that JSON has."""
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
