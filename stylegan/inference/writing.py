"""Writing generated images as they are made."""

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from stylegan import images
from stylegan.console import progress
from stylegan.errors import InputError

_MOST_GRID_BYTES = 2**30


def write_each(folder: Path, seeds: Sequence[int], batches: Iterator[np.ndarray]) -> Path:
    """A PNG a seed. One batch is written while the next is made."""
    paths = (folder / f"seed{seed:04d}.png" for seed in seeds)

    def write(batch: np.ndarray) -> None:
        for pixels, path in zip(batch, itertools.islice(paths, len(batch)), strict=True):
            images.save_png(path, pixels)
        advance(len(batch))

    with progress("Generating", len(seeds)) as advance, ThreadPoolExecutor(1) as writer:
        writing = writer.submit(write, next(batches))
        for batch in batches:
            writing.result()
            writing = writer.submit(write, batch)
        writing.result()
    return folder


def write_grid(folder: Path, seeds: Sequence[int], batches: Iterator[np.ndarray]) -> Path:
    made = []
    with progress("Generating", len(seeds)) as advance:
        for batch in batches:
            if len(seeds) > (most := _MOST_GRID_BYTES // batch[0].nbytes):
                raise InputError(f"A grid holds at most {most:,} images of this size, not {len(seeds):,}.")
            made.append(batch)
            advance(len(batch))
    images.save_png(folder / "grid.png", images.grid(np.concatenate(made)))
    return folder / "grid.png"
