"""All 16 bits of a colour PNG or TIFF, of which Pillow keeps the upper 8."""

import re
import sys
from typing import Any

_SIXTEEN_BITS = re.compile(r"(RGB[AX]?|LA);16([BLN])")


def is_deep_colour(image: Any) -> bool:
    """Whether an image that is open, and not yet loaded, has a lower byte in each value."""
    return image.format in ("PNG", "TIFF") and bool(image.tile and _SIXTEEN_BITS.fullmatch(_raw_mode(image.tile[0])))


def lower_bytes(image: Any) -> Any:
    """Load such an image in the opposite byte order, in which Pillow keeps the lower bytes. They come as RGB."""
    bands, _, order = _raw_mode(image.tile[0]).partition(";16")
    is_big_endian = order == "B" or (order == "N" and sys.byteorder == "big")
    # Grey with alpha has no such order, but its four bytes can be read as four channels.
    mode = "RGBA" if bands == "LA" else f"{bands};16{'L' if is_big_endian else 'B'}"
    image.tile = [tile._replace(args=mode if image.format == "PNG" else (mode, *tile.args[1:])) for tile in image.tile]
    return (image.getchannel("G") if bands == "LA" else image).convert("RGB")


def _raw_mode(tile: Any) -> str:
    return tile.args if isinstance(tile.args, str) else tile.args[0]
