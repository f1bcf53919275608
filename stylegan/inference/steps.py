"""Reporting the progress of a job that takes many steps, to the console or to the caller."""

import contextlib
import itertools
from collections.abc import Callable, Iterator

from stylegan.console import progress

# It is called after each step with the share of the job that is done. If it raises, the job ends with that exception.
OnProgress = Callable[[float], object]


@contextlib.contextmanager
def counting_steps(description: str, total: int, on_progress: OnProgress | None) -> Iterator[Callable[[], object]]:
    """Yield a function to call after each step. Without `on_progress`, a bar is shown on the console.

    The bar starts after the first step. That step compiles, and would spoil the estimate of the time left.
    """
    if on_progress:
        done = itertools.count(1)
        yield lambda: on_progress(next(done) / total)
        return
    with contextlib.ExitStack() as stack:
        advance = None

        def count() -> None:
            nonlocal advance
            if advance:
                advance(1)
            else:
                advance = stack.enter_context(progress(description, total - 1))

        yield count
