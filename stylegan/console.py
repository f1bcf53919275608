"""Progress on standard error: a bar on a terminal, and a plain line now and then in a log file."""

import atexit
import contextlib
import datetime
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

PLAIN_LINE_SECONDS = 10


class _StandardError:
    """Standard error that ignores failed writes, so that a closed terminal or pipe cannot end a run before it saves."""

    def write(self, text: str) -> None:
        with contextlib.suppress(OSError):
            sys.stderr.write(text)

    def flush(self) -> None:
        with contextlib.suppress(OSError):
            sys.stderr.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


@atexit.register
def _drop_unwritten() -> None:
    """At exit, drop standard error if it cannot be flushed. Otherwise Python would change the exit status to 120."""
    try:
        if sys.stderr and not sys.stderr.closed:
            sys.stderr.flush()
    except OSError:
        sys.stderr = None


# Markup is off because file and class names such as `run[1]` must stay text.
console = Console(file=_StandardError(), markup=False, highlight=False, emoji=False, soft_wrap=True)  # type: ignore[arg-type]


def say_at_once(message: str) -> None:
    """Print a line from a signal handler. It uses no buffer or lock, since the interrupted code may hold them."""
    with contextlib.suppress(OSError):
        os.write(2, f"{message}\n".encode(errors="backslashreplace"))


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            console.print(record.getMessage())
        else:
            console.print(f"{record.levelname.capitalize()}: {record.getMessage()}", style="yellow")


@contextlib.contextmanager
def showing_notices() -> Iterator[None]:
    """Print what the package logs, unless the program has set up logging of its own."""
    logger, handler = logging.getLogger("stylegan"), _ConsoleHandler()
    if logger.hasHandlers():
        yield
        return
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(level or logging.INFO)
    logger.propagate = False  # A library that we import later may give the root logger a handler.
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = True


@contextlib.contextmanager
def progress(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Show a progress bar, or periodic lines if not on a terminal. Yields a function that adds finished work."""
    if console.is_terminal:
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
        with Progress(*columns, TimeRemainingColumn(), console=console, transient=True, redirect_stderr=False) as bar:
            task = bar.add_task(description, total=total)
            yield lambda amount: bar.advance(task, amount)
        return

    done = 0
    started = last_line = time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done, last_line
        done += amount
        if time.monotonic() - last_line >= PLAIN_LINE_SECONDS:
            last_line = time.monotonic()
            line = f"{description}: {done:,}"
            if total and done:
                left = datetime.timedelta(seconds=round((last_line - started) * (total - done) / done))
                line += f" of {total:,}, {left} left"
            console.print(line)

    yield advance
