"""`metrics.jsonl`: an object a line, each logged step once and in order."""

import json
from pathlib import Path

from stylegan.files import write_atomically

Row = dict[str, float]


class History:
    def __init__(self, path: Path) -> None:
        self._path = path

    def continue_from(self, step: int) -> None:
        """Drop the rows after `step`, which will be written again, and any line that a kill tore."""
        if self._path.exists():
            content = self._path.read_bytes()
            kept = b"".join(line + b"\n" for line in content.splitlines() if _step_of(line) <= step)
            if kept != content:
                write_atomically(self._path, kept)

    def append(self, row: Row) -> None:
        line = json.dumps(row, allow_nan=False).encode() + b"\n"
        with self._path.open("ab", buffering=0) as file:
            end = file.tell()
            try:
                while line:
                    line = line[file.write(line) :]
            except OSError:
                file.truncate(end)  # Half a line on a full disk would spoil the next line too.
                raise


def _step_of(line: bytes) -> float:
    try:
        return float(json.loads(line)["step"])
    except (ValueError, KeyError, TypeError):
        return float("inf")
