"""Training progress: a bar on a terminal, and plain lines in a log file."""

import datetime
import time
from typing import Self

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from stylegan.console import PLAIN_LINE_SECONDS, console
from stylegan.tracking.history import Row


class Display:
    def __init__(self, step: int, last_step: int) -> None:
        self._step, self._last_step, self._last_line = step, last_step, -float("inf")
        self._figures = self._time_left = ""
        self._live = Live(self, console=console, redirect_stderr=False, refresh_per_second=2)

    def __enter__(self) -> Self:
        if console.is_terminal:
            self._live.start(refresh=True)
        return self

    def __exit__(self, *_: object) -> None:
        if console.is_terminal:
            self._live.stop()

    def advance(self, step: int) -> None:
        self._step = step

    def show(self, row: Row, seconds_left: float) -> None:
        self._step, self._time_left = int(row["step"]), f"{datetime.timedelta(seconds=round(seconds_left))} left"
        speed = f"{row['kimg']:.1f} kimg  {row['images/s']:.1f} img/s"
        self._figures = f"{speed}  G {row['loss/G']:.2f}  D {row['loss/D']:.2f}"
        if "augment/p" in row:
            self._figures += f"  p {row['augment/p']:.3f}"
        is_due = self._step == self._last_step or time.monotonic() - self._last_line >= PLAIN_LINE_SECONDS
        if is_due and not console.is_terminal:
            self._last_line = time.monotonic()
            console.print(f"{self._position()}  {self._figures}  {self._time_left}")

    def __rich__(self) -> Group:
        """Render the progress bar, with the speed and losses below it, since both would not fit in 80 columns."""
        line = Table.grid(padding=(0, 2), expand=True)
        for ratio in (None, 1, None):
            line.add_column(ratio=ratio, no_wrap=True)
        line.add_row(self._position(), ProgressBar(self._last_step, self._step), self._time_left)
        return Group(line, Text(self._figures, no_wrap=True, overflow="ellipsis"))

    def _position(self) -> str:
        return f"step {self._step}/{self._last_step}"
