"""Interpolating between keyframes in w, as a smooth loop for a video."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.interpolate import CubicSpline

from stylegan import images
from stylegan.inference.generator import TrainedGenerator, model_of
from stylegan.inference.palette import finished


def walk(
    generator: TrainedGenerator, keyframes: np.ndarray, w_frames: int, columns: int, advance: Callable[[int], object]
) -> Iterator[np.ndarray]:
    """Yield the frames of a looping video that interpolates through `keyframes` [K, cells, styles, w_dim].

    Each frame is a grid of `cells` images. There are K · `w_frames` frames, and frame k · `w_frames` is keyframe k. The
    interpolation is a periodic cubic spline, so that neither speed nor acceleration jumps, at a keyframe or where the
    loop closes.
    """
    count, cells, *w_shape = keyframes.shape
    spline = CubicSpline(np.arange(count + 1) * w_frames, [*keyframes, keyframes[0]], bc_type="periodic")
    model = model_of(generator)
    at_once = math.lcm(model.sampler.batch, cells) // cells
    for start in range(0, count * w_frames, at_once):
        w = spline(np.arange(start, min(start + at_once, count * w_frames)))
        raw = np.concatenate(list(model.synthesise(w.reshape(-1, *w_shape), raw=True)))
        # A palette that is chosen anew for each frame would flicker.
        for frame in finished(raw, model.pixel_art, reduce_colours=False).reshape(-1, cells, *generator.image_shape):
            yield images.grid(frame, columns)
            advance(1)
