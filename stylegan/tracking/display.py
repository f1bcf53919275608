"""Training progress: a bar on a terminal, and plain lines in a log file."""

import datetime
import time
from typing import Self

from rich.progress import BarColumn, Progress, TextColumn

from stylegan.console import PLAIN_LINE_SECONDS, console
from stylegan.tracking.history import Row


class Display:
    def __init__(self, step: int, last_step: int) -> None:
        self._last_step, self._last_line, self._figures = last_step, -float("inf"), ""
        columns = BarColumn(bar_width=None), TextColumn("{task.description}", markup=False)
        self._bar = Progress(*columns, console=console, redirect_stderr=False, expand=True, refresh_per_second=2)
        self._task = self._bar.add_task(self._line(step), completed=step, total=last_step)

    def __enter__(self) -> Self:
        if console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if console.is_terminal:
            self._bar.stop()

    def advance(self, step: int) -> None:
        self._bar.update(self._task, completed=step, description=self._line(step))

    def show(self, row: Row, seconds_left: float) -> None:
        step, left = int(row["step"]), datetime.timedelta(seconds=round(seconds_left))
        self._figures = (
            f"  {row['kimg']:.1f} kimg  {row['images/s']:.1f} img/s  "
            f"G {row['loss/G']:.2f}  D {row['loss/D']:.2f}  {left} left"
        )
        self.advance(step)
        is_due = step == self._last_step or time.monotonic() - self._last_line >= PLAIN_LINE_SECONDS
        if is_due and not console.is_terminal:
            self._last_line = time.monotonic()
            console.print(self._line(step))

    def _line(self, step: int) -> str:
        return f"step {step}/{self._last_step}{self._figures}"
