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

File = tuple[Path, dict[str, str]]  # a PNG's path, and its text chunks
_MOST_GRID_BYTES = 2**30
_MOST_WRITERS = 8


def write_each(files: Iterator[File], batches: Iterable[np.ndarray], count: int, scale: int = 1) -> None:
    """Write a PNG for each image. Threads write a few batches while the next is made, so memory stays bounded."""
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
    """Save each frame as a numbered PNG in `folder`, and then yield it."""
    for number, frame in enumerate(frames):
        images.save_png(folder / f"frame{number:05d}.png", enlarged(frame, scale), record)
        yield frame


def checked_scale(scale: int | None, count: int, image_shape: tuple[int, int, int], captions: bool = False) -> int:
    """The factor by which to enlarge a grid of `count` images.

    It is `scale` if that is given. The default is 1, or with `captions`, a factor that makes room for them. Raises
    InputError if the grid would take more than 1 GiB.
    """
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
    """Concatenate batches of images into one array [count, H, W, C], with a progress bar."""
    made = []
    with progress("Generating", count) as advance:
        for batch in batches:
            made.append(batch)
            advance(len(batch))
    return np.concatenate(made)
