"""Writing generated images as they are made."""

import collections
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from stylegan import images, runtime
from stylegan.console import progress
from stylegan.errors import InputError
from stylegan.inference.pictures import captioned, enlarged, readable_scale

File = tuple[Path, dict[str, str]]  # a PNG's path, and what it says of itself
_MOST_GRID_BYTES = 2**30
_MOST_WRITERS = 8


def write_each(files: Iterator[File], batches: Iterable[np.ndarray], count: int, scale: int = 1) -> None:
    """A PNG an image. A few batches are written while the next is made, and no more are held."""
    writers = min(runtime.cores(), _MOST_WRITERS)
    pending: collections.deque[Future[int]] = collections.deque()
    with progress("Generating", count) as advance, ThreadPoolExecutor(writers) as pool:
        for batch in batches:
            pending.append(pool.submit(_write_batch, list(itertools.islice(files, len(batch))), batch, scale))
            if len(pending) > writers:
                advance(pending.popleft().result())
        for writing in pending:
            advance(writing.result())


def _write_batch(files: list[File], batch: np.ndarray, scale: int) -> int:
    for (path, record), pixels in zip(files, batch, strict=True):
        images.save_png(path, enlarged(pixels, scale), record)
    return len(batch)


def writing_frames(
    folder: Path, frames: Iterable[np.ndarray], scale: int, record: dict[str, str]
) -> Iterator[np.ndarray]:
    """Pass the frames on, each after it has been written."""
    for number, frame in enumerate(frames):
        images.save_png(folder / f"frame{number:05d}.png", enlarged(frame, scale), record)
        yield frame


def checked_scale(scale: int | None, count: int, image_shape: tuple[int, int, int], captions: bool = False) -> int:
    """The scale of a picture of `count` images, which must not be too large. Captions need some width."""
    scale = scale or (readable_scale(image_shape) if captions else 1)
    most = _MOST_GRID_BYTES // (math.prod(image_shape) * scale**2)
    if not most:
        raise InputError(f"At a scale of {scale:,}, one image would take more than 1 GiB. Use a smaller scale.")
    if count > most:
        raise InputError(f"A grid holds at most {most:,} images of this size, not {count:,}.")
    return scale


def write_grid(
    file: File, pixels: np.ndarray, scale: int, captions: Sequence[str] | None, columns: int | None = None
) -> None:
    (path, record), cells = file, enlarged(pixels, scale)
    images.save_png(path, images.grid(captioned(cells, captions) if captions else cells, columns), record)


def collect(batches: Iterable[np.ndarray], count: int) -> np.ndarray:
    """All the images, as [count, H, W, C]."""
    made = []
    with progress("Generating", count) as advance:
        for batch in batches:
            made.append(batch)
            advance(len(batch))
    return np.concatenate(made)
