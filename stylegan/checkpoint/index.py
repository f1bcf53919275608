"""The JSON index and fixed footer that follow the pickle in a checkpoint file. See docs/checkpoint-format.md."""

import dataclasses
import functools
import json
import struct
from typing import Any

from stylegan.io.records import checksum, from_json, records_in, to_json

FORMAT_VERSION = 1
HEADER_KEYS = ("format_version", "step", "meta")

MAGIC = b"SG2CKPT\n"
FOOTER_FIELDS = struct.Struct("<QQQ")  # format version, size of the index, checksum of the index
FOOTER = struct.Struct(f"<{FOOTER_FIELDS.size}sQ8s")  # those fields, their checksum, the magic


@dataclasses.dataclass(frozen=True)
class Index:
    """A checkpoint file's index: its whole tree, with each array replaced by its type, shape, offset and checksum.

    Readers share one parsed index, so `tree` must not be changed.
    """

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
    @functools.lru_cache(maxsize=16)  # Each rotation opens the same few files several times.
    def parse(cls, text: bytes, pickle_size: int) -> "Index":
        """Parse an index's JSON. Raises ValueError if it is malformed or disagrees with `pickle_size`."""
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
