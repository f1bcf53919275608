"""`metrics.jsonl`: an object a line, each logged step once and in order. It may be too long to parse whole."""

import io
import itertools
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from stylegan.io.atomic import replacing
from stylegan.tracking.lines import Lines

Row = dict[str, float]

SCORES = "fid/", "kid/", "precision/", "recall/"
_BLOCK_BYTES = 1 << 18


class History(Lines):
    def continue_from(self, step: int) -> None:
        """Drop the rows after `step`, which will be written again, and a line that a kill tore."""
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
        """Add to the last row if it is that of `step`, and otherwise begin that row."""
        self.write(b"")
        with self._reading() as file:
            start, _, last = next(_from_the_end(file), (0, 0, {}))
        if last.get("step") != step:
            self.append({"step": step, **scores})
        elif last | scores != last:
            # On a copy, because a kill can cut even a single write short, and this row would not be written again.
            with replacing(self.path, durable=True) as partial:
                shutil.copyfile(self.path, partial)
                os.truncate(partial, start)
                History(partial).append(last | scores)

    def last(self, count: int) -> list[Row]:
        with self._reading() as file:
            return [row for *_, row in itertools.islice(_from_the_end(file), count)][::-1]

    def sample(self, count: int) -> list[Row]:
        """About `count` rows, evenly spread from the first to the last, or all where there are no more than that."""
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
        marks = [score.encode() for score in SCORES]
        with self._reading() as file:
            while block := file.read(_BLOCK_BYTES) + file.readline():
                starts = {block.rfind(b"\n", 0, place) + 1 for mark in marks for place in _places(mark, block)}
                rows += _rows(block[start : block.find(b"\n", start) + 1 or None] for start in sorted(starts))
        return rows


def score_at(scored: Iterable[Row], step: int | None) -> str:
    """The first score of a step, as in `fid 12.5`. Empty if it has none."""
    scores = (each for row in scored if row["step"] == step for each in row.items() if each[0].startswith(SCORES))
    return next((f"{name.partition('/')[0]} {value:.4g}" for name, value in scores), "")


def _length_up_to(step: int, file: BinaryIO) -> int:
    return next((end + 1 for _, end, row in _from_the_end(file) if row["step"] <= step), 0)


def _from_the_end(file: BinaryIO) -> Iterator[tuple[int, int, Row]]:
    """Each whole row, last first, after the offsets at which its text starts and ends."""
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
