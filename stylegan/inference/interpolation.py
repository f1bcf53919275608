"""A smooth, closed walk through w."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.interpolate import CubicSpline

from stylegan import images
from stylegan.inference.generator import TrainedGenerator, model_of


def walk(
    generator: TrainedGenerator, keyframes: np.ndarray, w_frames: int, columns: int, advance: Callable[[int], None]
) -> Iterator[np.ndarray]:
    """The frames of a loop through `keyframes` [K, cells, styles, w_dim], each a grid of the cells.

    There are K · `w_frames`, and frame k · `w_frames` is keyframe k. The spline is periodic, so that neither speed nor
    acceleration jumps, at a keyframe or where the loop closes.
    """
    count, cells, *w_shape = keyframes.shape
    spline = CubicSpline(np.arange(count + 1) * w_frames, [*keyframes, keyframes[0]], bc_type="periodic")
    at_once = math.lcm(model_of(generator).sampler.batch, cells) // cells
    for start in range(0, count * w_frames, at_once):
        w = spline(np.arange(start, min(start + at_once, count * w_frames)))
        for frame in generator.synthesise(w.reshape(-1, *w_shape)).reshape(-1, cells, *generator.image_shape):
            yield images.grid(frame, columns)
            advance(1)
