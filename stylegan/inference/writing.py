"""Writing generated images as they are made."""

import collections
import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from stylegan import images, runtime
from stylegan.console import progress
from stylegan.errors import InputError

_MOST_GRID_BYTES = 2**30
_MOST_WRITERS = 8


def write_each(paths: Iterator[Path], batches: Iterable[np.ndarray], count: int) -> None:
    """A PNG an image. A few batches are written while the next is made, and no more are held."""
    writers = min(runtime.cores(), _MOST_WRITERS)
    pending: collections.deque[Future[int]] = collections.deque()
    with progress("Generating", count) as advance, ThreadPoolExecutor(writers) as pool:
        for batch in batches:
            pending.append(pool.submit(_write_batch, list(itertools.islice(paths, len(batch))), batch))
            if len(pending) > writers:
                advance(pending.popleft().result())
        for writing in pending:
            advance(writing.result())


def _write_batch(paths: list[Path], batch: np.ndarray) -> int:
    for path, pixels in zip(paths, batch, strict=True):
        images.save_png(path, pixels)
    return len(batch)


def check_grid_size(count: int, image_shape: tuple[int, int, int]) -> None:
    if count > (most := _MOST_GRID_BYTES // int(np.prod(image_shape))):
        raise InputError(f"A grid holds at most {most:,} images of this size, not {count:,}.")


def collect(batches: Iterable[np.ndarray], count: int) -> np.ndarray:
    """All the images, as [count, H, W, C]."""
    made = []
    with progress("Generating", count) as advance:
        for batch in batches:
            made.append(batch)
            advance(len(batch))
    return np.concatenate(made)
