"""Work on many images at once. Threads suffice, since Pillow, zlib and file reads release the interpreter lock."""

import collections
import contextlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_THREADS = 16  # Each may hold a whole decoded photo.
_MIN_PARALLEL_BYTES = 32 * 1024  # Smaller images are mostly Python's work, where threads only hinder each other.
_TASK_BYTES = 256 * 1024
_MAX_TASK_ITEMS = 64


def map_ahead(
    pool: Executor, function: Callable[[Item], Result], items: Iterable[Item], depth: int
) -> Iterator[Result]:
    """Like `pool.map`, but only `depth` items ahead of the consumer, so that `items` may be endless."""
    pending: collections.deque[Future[Result]] = collections.deque()
    for item in items:
        pending.append(pool.submit(function, item))
        if len(pending) > depth:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


@contextlib.contextmanager
def parallel_map(
    function: Callable[[Item], Result], items: Iterable[Item], *, item_bytes: int, remote: bool = False
) -> Iterator[Iterator[Result]]:
    """Map `function` over `items` on threads, in bounded memory. Yields an iterator of the results in order.

    Leaving the block cancels the work not begun. Small items are grouped by their typical size, `item_bytes`, so that a
    task outweighs the cost of handing it over, and is still short enough to wait for after Ctrl-C. Remote items are
    mostly waited for, so they get more threads.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = min(cores, _MAX_THREADS) if item_bytes >= _MIN_PARALLEL_BYTES else 1
    group_size = max(1, min(_TASK_BYTES // max(item_bytes, 1), _MAX_TASK_ITEMS))
    if remote:
        threads, group_size = _MAX_THREADS, 1
    remaining = iter(items)
    groups = iter(lambda: list(itertools.islice(remaining, group_size)), [])

    def run(group: list[Item]) -> list[Result]:
        return [function(item) for item in group]

    pool = ThreadPoolExecutor(threads, thread_name_prefix="decode")
    try:
        yield itertools.chain.from_iterable(map_ahead(pool, run, groups, depth=2 * threads))
    finally:
        pool.shutdown(cancel_futures=True)
