"""Reading one image file outside a data set, such as a photo to project."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stylegan.config.data import Fit, parse_range
from stylegan.data import limits
from stylegan.data.decoding import (
    Target,
    UnreadableImageError,
    decode,
    quiet_pillow,
    read_values,
    unreadable_on_failure,
)
from stylegan.data.pixel_art import PixelArt
from stylegan.data.values import Range, Storage, default_range, own_range
from stylegan.errors import InputError
from stylegan.locations import expand_home


def read_image(
    path: str | os.PathLike[str],
    *,
    width: int,
    height: int,
    channels: int,
    fit: Fit = "crop",
    background: str = "white",
    range: str | None = None,
    pixel_art: PixelArt | None = None,
    clear_transparent: bool = True,
) -> NDArray[np.uint8]:
    """Read one image file as training would: uint8 [height, width, channels]. Raises InputError if unreadable.

    `range` gives the values of black and white, in the same form as `data.range`. It has no effect on an 8-bit image.
    """
    try:
        with unreadable_on_failure(), quiet_pillow():
            file = Path(expand_home(path))
            limits.check(path, file.stat().st_size, limits.MAX_IMAGE_BYTES, "bytes")
            content = file.read_bytes()
            values = read_values(content)
            used = default_range(values.range, values.storage)
            if values.storage and range:
                used = own_range(values.range) if range == "auto" else Range(*parse_range(range))
            ranges, clears = (used,) * len(Storage), clear_transparent and channels == 4
            target = Target(width, height, channels, fit, background, ranges, None, pixel_art, clears)
            return decode(content, target).pixels
    except UnreadableImageError as reason:
        raise InputError(f"Cannot read the image {path}: {reason}.") from reason
