"""The copy check's picture of samples beside their nearest training images, for a person to judge."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from stylegan.data import Dataset
from stylegan.images import to_pillow
from stylegan.metrics.copies import CopyCheck, Pair

_COLUMNS, _CELL, _GAP, _LINE, _FONT = 4, 128, 16, 22, 14  # All but the first are in pixels.
_WIDTH = _COLUMNS * (2 * _CELL + _GAP) + _GAP


def draw_pairs(check: CopyCheck, training: Dataset) -> np.ndarray:
    """Draw a copy check's nearest samples beside their training images, as uint8 [H, W, 3].

    The picture shows training images, so it is as private as they are.
    """
    heading = (
        "The samples (left) that are nearest to a training image (right). "
        f"A ratio below {check.threshold:.2f} counts as a copy."
    )
    parts = [_section(heading, check.nearest, training, check.threshold)]
    if check.duplicates:
        parts.append(_section("Some training images that are near duplicates.", check.duplicates, training, 0))
    return np.concatenate(parts)


def _section(heading: str, pairs: Sequence[Pair], training: Dataset, threshold: float) -> np.ndarray:
    row_height = _CELL + _LINE + _GAP // 2
    sheet = Image.new("RGB", (_WIDTH, 2 * _LINE + math.ceil(len(pairs) / _COLUMNS) * row_height), "white")
    draw = ImageDraw.Draw(sheet)
    draw.text((_GAP, _GAP), heading, "black", font_size=_FONT)
    for place, pair in enumerate(pairs):
        row, column = divmod(place, _COLUMNS)
        left, top = _GAP + column * (2 * _CELL + _GAP), 2 * _LINE + row * row_height
        for offset, pixels in ((0, pair.image), (_CELL, training.images([pair.nearest])[0])):
            cell = _fitted(to_pillow(pixels).convert("RGBA"))
            sheet.paste(cell, (left + offset, top), cell)
        is_copy = pair.ratio < threshold
        caption = f"{'Copy: ratio' if is_copy else 'Ratio'} {pair.ratio:.2f} to image {pair.nearest}"
        draw.text((left, top + _CELL + 2), caption, "darkred" if is_copy else "black", font_size=_FONT)
    return np.asarray(sheet)


def _fitted(picture: Image.Image) -> Image.Image:
    zoom = _CELL / max(picture.size)
    size = max(round(picture.width * zoom), 1), max(round(picture.height * zoom), 1)
    return picture.resize(size, Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.LANCZOS)
