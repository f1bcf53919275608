"""A file of lines that only grows, and that loses none of them to a disk which is full for a while."""

import contextlib
import io
import os
import threading
from pathlib import Path
from typing import BinaryIO


class Lines:
    """What could not be written waits in memory, and goes first at the next try."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._backlog = bytearray()
        self._lock = threading.RLock()  # `content` is asked for by another thread.

    def write(self, content: bytes) -> None:
        with self._lock:
            self._backlog += content
            if not self._backlog:
                return
            with self.path.open("ab", buffering=0) as file:
                end, written = file.tell(), 0
                try:
                    while written < len(self._backlog):
                        written += file.write(self._backlog[written:])
                except OSError:
                    with contextlib.suppress(OSError):
                        file.truncate(end)  # Half a line would spoil the next one too.
                    raise
            self._backlog.clear()

    def content(self) -> bytes:
        with self._lock, self._reading() as file:
            return file.read() + self._backlog

    def become(self, content: bytes) -> None:
        """Keep as much of the file as `content` begins with. The next `write` adds the rest."""
        with self._lock:
            self._backlog.clear()
            kept = 0
            with self._reading() as file:
                for line in file:
                    if not (line.endswith(b"\n") and content.startswith(line, kept)):
                        break
                    kept += len(line)
            if self.path.is_file():
                os.truncate(self.path, kept)
            self._backlog += content[kept:]

    def sync(self) -> None:
        """Make the lines so far last through a power cut."""
        self.write(b"")
        if self.path.is_file():
            with self.path.open("ab") as file:
                os.fsync(file.fileno())

    def _reading(self) -> BinaryIO:
        return self.path.open("rb") if self.path.is_file() else io.BytesIO()
