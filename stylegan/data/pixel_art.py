"""Recognising pixel art by its content, and finding the grid of art that was saved enlarged."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

LARGEST_PALETTE = 256
_AGREEING_SHARE = 2 / 3  # Of the images. A set of sprites has some with gradients or a soft shadow.
_MOST_COLOURS = 64
_SIDES = range(8, 513)  # At the art's own grid.
_MOST_SOFT_SHARE = 0.02  # Of the visible pixels.
_LEAST_FLAT_SHARE = 0.2
_LEAST_INNER_SHARE = 0.15
_MOST_BLENDED_SHARE = 0.12
_BLEND_TOLERANCE = 1.01
_LEAST_STEP = 80  # The mean distance in RGBA across an edge. It is about 180 in sprites, and 50 in 16-colour photos.


class Look(NamedTuple):
    """One image, seen as pixel art. The size is that at its own grid, and the defaults describe a photo."""

    width: int
    height: int
    colours: int = LARGEST_PALETTE
    """All fully transparent pixels count as one colour."""
    hard_alpha: bool = True
    """Whether nearly every pixel is either opaque or fully transparent."""
    is_pixel_art: bool = False


class PixelArt(NamedTuple):
    """What a data set's pixel art is like, and so what a generator's samples should be like."""

    palette_size: int
    hard_alpha: bool

    @classmethod
    def of_entry(cls, dataset: Mapping[str, Any]) -> Self | None:
        """Read it from the `dataset` entry of a checkpoint or an export. None if the data was not pixel art."""
        return cls(**stored) if (stored := dataset.get("pixel_art")) else None


def pixel_art_of(looks: Sequence[Look], *, is_declared: bool) -> PixelArt | None:
    """Describe a data set from a sample of its images. None unless most are pixel art, or the user says they are."""
    needed = _AGREEING_SHARE * len(looks)
    if not looks or not (is_declared or sum(look.is_pixel_art for look in looks) >= needed):
        return None
    colours = statistics.median_high(look.colours for look in looks)
    return PixelArt(max(colours, 2), sum(look.hard_alpha for look in looks) >= needed)


def look_of(image: Image.Image) -> Look:
    """Measure an image. Pixel art is small, and has few colours, hard transparency, flat areas and sharp edges."""
    small = at_own_grid(image)
    pixels = _rgba(small)
    alpha, counts = pixels[..., 3], Image.fromarray(pixels).getcolors(LARGEST_PALETTE)
    colours = len(counts) if counts else LARGEST_PALETTE
    hard_alpha = bool(np.sum((alpha > 0) & (alpha < 255)) <= _MOST_SOFT_SHARE * np.sum(alpha > 0))
    may_be = hard_alpha and colours <= _MOST_COLOURS and small.width in _SIDES and small.height in _SIDES
    return Look(*small.size, colours, hard_alpha, may_be and _is_drawn_by_pixel(pixels, small.size != image.size))


def at_own_grid(image: Image.Image) -> Image.Image:
    """Undo an enlargement by a whole factor: if the image consists of flat squares, make each of them one pixel."""
    codes = _codes(_rgba(image))
    changes = [np.flatnonzero((lines[1:] != lines[:-1]).any(axis=1)) + 1 for lines in (codes, codes.T)]
    factor = int(np.gcd.reduce(np.concatenate([image.size, *changes])))
    return image.resize((image.width // factor, image.height // factor), Image.Resampling.NEAREST)


def clear_transparent(pixels: NDArray[np.uint8]) -> None:
    """Make the fully transparent pixels of RGBA [..., 4] black, in place.

    With black, a generator's imprecise edge comes out as a dark outline, and not as a pale fringe.
    """
    pixels[pixels[..., 3] == 0] = 0


def _rgba(image: Image.Image) -> NDArray[np.uint8]:
    pixels = np.array(image.convert("RGBA"))
    clear_transparent(pixels)
    return pixels


def _codes(pixels: NDArray[np.uint8]) -> NDArray[np.uint32]:
    """One number for each pixel of RGBA [H, W, 4]."""
    return pixels.view(np.uint32)[..., 0]


def _is_drawn_by_pixel(pixels: NDArray[np.uint8], was_enlarged: bool) -> bool:
    """Tell pixel art from other images of few colours, by every three neighbouring pixels in a row or a column."""
    codes = _codes(pixels)
    border, counts = np.unique(np.concatenate([codes[[0, -1]], codes.T[[0, -1]]], axis=None), return_counts=True)
    views = np.lib.stride_tricks.sliding_window_view
    triples = np.concatenate([views(codes, 3, axis).reshape(-1, 3) for axis in (0, 1)])
    is_drawn = triples[:, :2] != border[counts.argmax()]  # and not the background
    first, middle, last = np.moveaxis(triples[..., None].view(np.uint8).astype(np.float32), 1, 0)
    before, after, across = (np.linalg.norm(step, axis=1) for step in (middle - first, last - middle, last - first))
    is_edge = before > 0
    # Noise and dithered photos have no flat areas.
    flat = np.sum(~is_edge & is_drawn.all(axis=1)) / max(is_drawn.any(axis=1).sum(), 1)
    # In line art and silhouettes, nearly every edge lies against the background.
    inner = np.sum(is_edge & is_drawn.all(axis=1)) / max(is_edge.sum(), 1)
    # Anti-aliasing and lenses leave pixels whose colour is a mixture of their two neighbours'.
    blended = np.sum(is_edge & (after > 0) & (before + after <= _BLEND_TOLERANCE * across)) / max(is_edge.sum(), 1)
    # A photo that was reduced to a palette has bands of similar colours.
    step = before.sum() / max(is_edge.sum(), 1)
    is_sharp = blended <= _MOST_BLENDED_SHARE and step >= _LEAST_STEP
    return bool((was_enlarged or flat >= _LEAST_FLAT_SHARE) and inner >= _LEAST_INNER_SHARE and is_sharp)
