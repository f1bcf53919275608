"""`metrics.jsonl`: one JSON object for each logged step, in order. It can be long, so readers parse only a part."""

import io
import itertools
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from stylegan.config.metrics import PREFIXES, higher_is_better, is_score
from stylegan.io.atomic import replacing
from stylegan.tracking.lines import Lines

Row = dict[str, float]

_BLOCK_BYTES = 1 << 18


class History(Lines):
    def continue_from(self, step: int) -> None:
        """For a resume: drop the rows after `step`, which will be written again, and any line left unfinished."""
        self.check_folder()
        if self._backlog:
            content = self.content()
            self.become(content[: _length_up_to(step, io.BytesIO(content))])
        elif self.path.is_file():
            with self.path.open("r+b") as file:
                kept, size = _length_up_to(step, file), file.seek(0, os.SEEK_END)
                if size > kept:
                    file.truncate(kept)
                elif size < kept:
                    self._backlog += b"\n"  # The kill came between a row and its line's end.

    def append(self, row: Row) -> None:
        self.write(json.dumps(row, allow_nan=False).encode() + b"\n")

    def amend(self, step: int, scores: Row) -> None:
        """Add scores to the last row if that row is for `step`. Otherwise append a new row with them."""
        self.write(b"")
        with self._reading() as file:
            start, _, last = next(_from_the_end(file), (0, 0, {}))
        if last.get("step") != step:
            self.append({"step": step, **scores})
        elif last | scores != last:
            # Edit a copy: a kill could tear the row, and a resume from this step would not write it again.
            with replacing(self.path, durable=True) as partial:
                shutil.copyfile(self.path, partial)
                os.truncate(partial, start)
                History(partial).append(last | scores)

    def last(self, count: int) -> list[Row]:
        with self._reading() as file:
            return [row for *_, row in itertools.islice(_from_the_end(file), count)][::-1]

    def sample(self, count: int) -> list[Row]:
        """About `count` rows, evenly spaced through the file. If it has no more than `count`, all of them."""
        with self._reading() as file:
            lines = list(itertools.islice(file, count + 1))
            if len(lines) > count:
                size, lines = file.seek(0, os.SEEK_END), lines[:1]
                for index in range(1, count):
                    file.seek(size * index // count)
                    file.readline()
                    lines.append(file.readline())
        return list({row["step"]: row for row in (*_rows(lines), *self.last(1))}.values())

    def scored(self) -> list[Row]:
        """The rows that hold evaluation scores."""
        rows: list[Row] = []
        marks = [f'"{prefix}'.encode() for prefix in PREFIXES]
        with self._reading() as file:
            while block := file.read(_BLOCK_BYTES) + file.readline():
                starts = {block.rfind(b"\n", 0, place) + 1 for mark in marks for place in _places(mark, block)}
                rows += _rows(block[start : block.find(b"\n", start) + 1 or None] for start in sorted(starts))
        return rows


def score_names(rows: Iterable[Row]) -> list[str]:
    """The full names of the scores in the rows, in the order in which they first appear."""
    return list(dict.fromkeys(name for row in rows for name in row if is_score(name)))


def best_row(scored: Iterable[Row], name: str) -> Row | None:
    """The row with the best value of the score `name`, the earliest in a tie. None if no row has that score."""
    choose = max if higher_is_better(name) else min
    return choose((row for row in scored if name in row), key=lambda row: row[name], default=None)


def _length_up_to(step: int, file: BinaryIO) -> int:
    return next((end + 1 for _, end, row in _from_the_end(file) if row["step"] <= step), 0)


def _from_the_end(file: BinaryIO) -> Iterator[tuple[int, int, Row]]:
    """Yield (start offset, end offset, row) for each complete row, from the last to the first."""
    position, head = file.seek(0, os.SEEK_END), b""
    while position:
        size = min(position, _BLOCK_BYTES)
        position = file.seek(position - size)
        block = file.read(size) + head
        lines, end = block.split(b"\n"), position + len(block)
        head = lines.pop(0) if position else b""
        for line in reversed(lines):
            for row in _rows([line]):
                yield end - len(line), end, row
            end -= len(line) + 1


def _rows(lines: Iterable[bytes]) -> Iterator[Row]:
    for line in lines:
        try:
            row = json.loads(line)
        except ValueError:
            continue
        if isinstance(row, dict) and isinstance(row.get("step"), int | float):
            yield row


def _places(mark: bytes, block: bytes) -> Iterator[int]:
    place = -1
    while (place := block.find(mark, place + 1)) >= 0:
        yield place
