"""Arrays of images that a notebook can show, and enlarging and captioning them."""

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
    """A NumPy array of uint8 images, [N, H, W, C] or [H, W, C], that notebooks display and Pillow accepts."""

    def _repr_png_(self) -> bytes | None:
        if self.dtype != np.uint8 or self.ndim not in (3, 4) or self.shape[-1] not in (1, 3, 4) or not self.size:
            return None
        shown = np.asarray(self).reshape(-1, *self.shape[-3:])[:_MOST_SHOWN]
        picture = images.grid(enlarged(shown, readable_scale(shown.shape[1:])), min(len(shown), 8))
        stride = math.ceil(max(picture.shape) / _MOST_SHOWN_SIDE)
        return images.encode_png(picture[::stride, ::stride])

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """The array as `Image.fromarray` sees it: a grey image loses its channel axis, as Pillow requires.

        NumPy itself does not read this property.
        """
        plain = np.asarray(self)
        return (plain[..., 0] if self.ndim == 3 and self.shape[-1] == 1 else plain).__array_interface__

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        """Make arithmetic return plain arrays, and reductions such as `sum` plain numbers."""
        return array[()] if return_scalar else np.asarray(array)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle as a plain array, so that the pickle opens without this package."""
        return np.asarray(self).__reduce_ex__(protocol)


def readable_scale(image_shape: Sequence[int]) -> int:
    """The enlargement that makes an image of the shape [H, W, C] wide enough for a caption."""
    return math.ceil(_SHOWN_SIDE / image_shape[1])


def enlarged(pixels: np.ndarray, scale: int) -> np.ndarray:
    """Images [..., H, W, C] with each pixel repeated as a square of `scale` pixels a side."""
    return pixels if scale == 1 else pixels.repeat(scale, axis=-3).repeat(scale, axis=-2)


def captioned(pixels: np.ndarray, captions: Sequence[str]) -> np.ndarray:
    """Add a white-on-black caption below each of the images [N, H, W, C]. A caption that is too long is cut off."""
    _, _, width, channels = pixels.shape
    size = max(width // 16, _SMALLEST_FONT)
    return np.concatenate([pixels, np.stack([text_strip(each, width, channels, size) for each in captions])], axis=1)


def text_strip(text: str, width: int, channels: int, size: int) -> np.ndarray:
    """A line of white text on black, as uint8 [H, width, channels]. `size` is the font's height in pixels."""
    line = Image.new("L", (width, size * 3 // 2))
    ImageDraw.Draw(line).text((size // 4, size // 8), text, fill=255, font=ImageFont.load_default(size))
    return np.atleast_3d(np.asarray(line.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels])))
