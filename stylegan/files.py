"""Writing small files so that a kill never leaves half of one."""

import contextlib
from pathlib import Path

PARTIAL = ".*.partial"


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(PARTIAL.replace("*", path.name))
    try:
        partial.write_bytes(content)
        partial.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise
