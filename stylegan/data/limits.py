"""Limits on the size of a data set and its files. Each is far above real use, and docs/data.md states it."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from stylegan.errors import InputError

MAX_IMAGES = 100_000_000
MAX_PIXELS = 300_000_000
MAX_IMAGE_BYTES = 1_000_000_000
MAX_LABEL_FILE_BYTES = 500_000_000
MAX_PAGES = 20_000  # Of one TIFF file.
MAX_UNPACKED_ARRAY_BYTES = 8_000_000_000  # Of idx and CIFAR files, which are read into memory.
MAX_CLASSES = 100_000  # A larger number is an identifier, and its one-hot vectors would fill the memory.
MAX_MULTI_HOT_VALUES = 1_000_000_000
MAX_DEPTH = 64  # Of folders, and of JSON.
MAX_ROUTES = 1000  # To one folder through links, whose combinations can grow exponentially.
MAX_TAR_HEADER_BYTES = 1_000_000
_FREE_EXPANSION_BYTES = 1_000_000_000
_MAX_EXPANSION = 200


def check(subject: object, amount: int, limit: int, unit: str) -> None:
    """Raise InputError if `subject` has more than `limit` of something."""
    if amount > limit:
        raise InputError(f"{subject} has {amount:,} {unit}, which is above the limit of {limit:,}.")


def check_expansion(subject: object, packed_bytes: int, unpacked_bytes: int) -> None:
    """Raise InputError for a small file that would unpack to fill the disk or the memory."""
    if unpacked_bytes > max(_FREE_EXPANSION_BYTES, _MAX_EXPANSION * packed_bytes):
        raise InputError(
            f"{subject} would unpack from {packed_bytes:,} to {unpacked_bytes:,} bytes or more, which is above the "
            f"limit of {_MAX_EXPANSION} times its size. If that is right, store it uncompressed."
        )


@contextlib.contextmanager
def refusing_past_memory(subject: object) -> Iterator[None]:
    """Turn running out of memory into an InputError. Data within the limits may still be too much for a machine."""
    try:
        yield
    except MemoryError as error:
        raise InputError(f"There is not enough memory to read {subject}.") from error


def parse_json(text: str | bytes, subject: object, **options: Any) -> Any:
    """Parse JSON as `json.loads` does, but raise InputError for a document that is nested too deeply."""
    try:
        document = json.loads(text, **options)
    except RecursionError:
        pass
    else:
        level = [document]
        for _ in range(MAX_DEPTH + 1):
            members = (node.values() if type(node) is dict else node for node in level if type(node) in (dict, list))
            if not (level := [member for each in members for member in each]):
                return document
    raise InputError(f"{subject} is nested deeper than the limit of {MAX_DEPTH} levels.")
