"""Pixels that a notebook shows, and grids with captions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from stylegan import images

_SHOWN_SIDE = 96  # Smaller images are enlarged, in a notebook and over a caption.
_MOST_SHOWN = 64
_MOST_SHOWN_SIDE = 2048
_SMALLEST_FONT = 12


class Pictures(np.ndarray):
    """uint8 [N, H, W, C], or one image of it. It is a NumPy array that a notebook shows and Pillow takes."""

    def _repr_png_(self) -> bytes | None:
        if self.dtype != np.uint8 or self.ndim not in (3, 4) or self.shape[-1] not in (1, 3, 4) or not self.size:
            return None
        shown = np.asarray(self).reshape(-1, *self.shape[-3:])[:_MOST_SHOWN]
        picture = images.grid(enlarged(shown, readable_scale(shown.shape[1:])), min(len(shown), 8))
        stride = math.ceil(max(picture.shape) / _MOST_SHOWN_SIDE)
        return images.encode_png(picture[::stride, ::stride])

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """What `Image.fromarray` reads, and NumPy does not. Pillow takes grey only without its channel axis."""
        plain = np.asarray(self)
        return (plain[..., 0] if self.ndim == 3 and self.shape[-1] == 1 else plain).__array_interface__

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        """Arithmetic gives plain arrays, and a sum a plain number."""
        return array[()] if return_scalar else np.asarray(array)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A pickle of it opens without this package."""
        return np.asarray(self).__reduce_ex__(protocol)


def readable_scale(image_shape: Sequence[int]) -> int:
    return math.ceil(_SHOWN_SIDE / image_shape[1])


def enlarged(pixels: np.ndarray, scale: int) -> np.ndarray:
    """[..., H, W, C] with each pixel as a square of that side."""
    return pixels if scale == 1 else pixels.repeat(scale, axis=-3).repeat(scale, axis=-2)


def captioned(pixels: np.ndarray, captions: Sequence[str]) -> np.ndarray:
    """[N, H, W, C] with a line of white on black below each image. A line that is too long is cut off."""
    _, _, width, channels = pixels.shape
    size = max(width // 16, _SMALLEST_FONT)
    font = ImageFont.load_default(size)

    def strip(caption: str) -> np.ndarray:
        line = Image.new("L", (width, size * 3 // 2))
        ImageDraw.Draw(line).text((size // 4, size // 8), caption, fill=255, font=font)
        return np.atleast_3d(np.asarray(line.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels])))

    return np.concatenate([pixels, np.stack([strip(caption) for caption in captions])], axis=1)
