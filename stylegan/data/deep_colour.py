"""Reading all 16 bits a channel of a colour PNG or TIFF. Pillow itself keeps only the upper 8."""

import re
import sys
from typing import Any

_SIXTEEN_BITS = re.compile(r"(RGB[AX]?|LA);16([BLN])")


def is_deep_colour(image: Any) -> bool:
    """Whether a colour image has 16 bits a channel. It must be open, but not yet loaded."""
    return image.format in ("PNG", "TIFF") and bool(image.tile and _SIXTEEN_BITS.fullmatch(_raw_mode(image.tile[0])))


def lower_bytes(image: Any) -> Any:
    """The lower 8 bits of a 16-bit colour image, as RGB. Pillow gives these when told the opposite byte order."""
    bands, _, order = _raw_mode(image.tile[0]).partition(";16")
    is_big_endian = order == "B" or (order == "N" and sys.byteorder == "big")
    # Grey with alpha has no such order, but its four bytes can be read as four channels.
    mode = "RGBA" if bands == "LA" else f"{bands};16{'L' if is_big_endian else 'B'}"
    image.tile = [tile._replace(args=mode if image.format == "PNG" else (mode, *tile.args[1:])) for tile in image.tile]
    return (image.getchannel("G") if bands == "LA" else image).convert("RGB")


def _raw_mode(tile: Any) -> str:
    return tile.args if isinstance(tile.args, str) else tile.args[0]
