"""A labelled picture of what edit directions do."""

from collections.abc import Mapping, Sequence

import numpy as np

from stylegan import images
from stylegan.inference.generator import Direction, TrainedGenerator
from stylegan.inference.pictures import captioned, enlarged, readable_scale, text_strip
from stylegan.inference.writing import checked_scale

_STOPS = -1, -0.5, 0, 0.5, 1  # as shares of the largest amount
_SWEEPS_A_ROW = 3
_GAP = 12


def direction_sheet(
    generator: TrainedGenerator,
    w: np.ndarray,
    directions: Mapping[str, Direction],
    amount: float,
    styles: Sequence[int] | None = None,
) -> np.ndarray:
    """Draw a captioned picture of what each edit direction does, as uint8 [H, W, C].

    `directions` maps headings to directions. Under each heading, every row of `w` is shown moved along that direction,
    from -amount to amount.
    """
    amounts = [amount * stop for stop in _STOPS]
    captions = [f"{each:+g}" if each else "0" for each in amounts]
    shape = generator.image_shape
    scale = checked_scale(readable_scale(shape), len(directions) * len(w) * len(amounts), shape)

    def sweep(start: np.ndarray, direction: Direction) -> np.ndarray:
        pixels = generator.synthesise(generator.edit(start[None], direction, amounts, styles=styles))
        row = images.grid(captioned(enlarged(pixels, scale), captions), len(amounts))
        return np.pad(row, [(0, 0), (0, _GAP), (0, 0)])

    parts = []
    for heading, direction in directions.items():
        sweeps = images.grid(np.stack([sweep(start, direction) for start in w]), min(len(w), _SWEEPS_A_ROW))[:, :-_GAP]
        parts += [text_strip(heading, sweeps.shape[1], shape[2], size=max(shape[1] // 10, 18)), sweeps]
    return np.concatenate(parts)
