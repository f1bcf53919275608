"""Giving a generator's samples the hard transparency and the small palette of the pixel art that it was trained on."""

import numpy as np
from PIL import Image

from stylegan.data.pixel_art import PixelArt, clear_transparent

_UNSETTLED_SHARE = 0.01  # k-means stops once no more than this share of the pixels change colour.


def finished(pixels: np.ndarray, art: PixelArt | None, *, reduce_colours: bool = True) -> np.ndarray:
    """Turn raw samples, uint8 [N, H, W, C], into pixel art. If `art` is None, return them as they are.

    Each image gets a palette of its own, which depends on nothing but that image.
    """
    if art is None:
        return pixels
    pixels, has_alpha = np.array(pixels), pixels.shape[-1] == 4
    if has_alpha:
        if art.hard_alpha:
            pixels[..., 3] = np.where(pixels[..., 3] < 128, 0, 255)
        clear_transparent(pixels)
    for image in pixels if reduce_colours else ():
        visible = image[..., 3] > 0 if has_alpha else np.ones(image.shape[:2], bool)
        if visible.any():
            image[visible, :3] = _quantised(image[visible, :3], art.palette_size - int(not visible.all()))
    return pixels


def _quantised(colours: np.ndarray, count: int) -> np.ndarray:
    """Replace grey or RGB colours [N, 1 or 3] with at most `count` different ones, by k-means.

    It starts from colours that lie far apart, and not from the commonest, so that small accents such as eyes survive.
    """
    row = Image.fromarray(np.broadcast_to(colours, (1, len(colours), 3)))
    reduced = row.quantize(count, Image.Quantize.MAXCOVERAGE, kmeans=1 + int(_UNSETTLED_SHARE * len(colours)))
    return np.asarray(reduced.convert("RGB"))[0, :, : colours.shape[1]]
