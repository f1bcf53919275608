"""An append-only text file that loses no line when the disk is full for a while."""

import contextlib
import io
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from stylegan.io.atomic import sync_file


class Lines:
    """An append-only text file. Lines that could not be written stay in memory, and the next `write` retries them.

    `check_folder` is called before every change to the file. It raises if the folder is no longer this run's.
    """

    def __init__(self, path: Path, check_folder: Callable[[], None] = lambda: None) -> None:
        self.path, self.check_folder = path, check_folder
        self._backlog = bytearray()
        self._lock = threading.RLock()  # The thread that uploads to checkpoint.dir reads `content`.

    def write(self, content: bytes) -> None:
        self.check_folder()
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
        """Replace the file's content with `content`.

        The file is cut at its first line that differs, and the next `write` appends the rest of `content`.
        """
        self.check_folder()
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
        """Flush all lines to the drive, so that they survive a power cut."""
        self.write(b"")
        if self.path.is_file():
            with self.path.open("ab") as file:
                sync_file(file.fileno())

    def _reading(self) -> BinaryIO:
        return self.path.open("rb") if self.path.is_file() else io.BytesIO()
