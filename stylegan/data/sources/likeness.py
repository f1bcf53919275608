"""Comparing the pixels of paired images, to tell if one is the other's mask or thumbnail, or shows the same scene."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stylegan.data.decoding import Content, has_colour, rough_image

_SAMPLED_SIDE = 64
_OUTLINE_SIDE = 16
_DETAIL_SIDE = 128
_COVERED_SHARE = 0.95  # Of the pixels. The rest may be a mask's smoothed edges, or JPEG noise.
_MOST_MASK_COLOURS = 32
_RICHER = 8  # A photo has at least this many times the colours of its mask.
_SAME_SHAPE = 0.03  # Of the aspect ratio.
_MOST_PAIRS = 0.75  # The share of pairs that must agree.
_SAME_PICTURE, _SAME_SCENE = 0.9, 0.3  # Correlations.
_BEYOND_CHANCE = 6  # By chance about one image is most like its partner, however many pairs there are.
_FEWEST_RANKED = 6  # With fewer pairs, the best match may well be chance.


class Look(NamedTuple):
    """A summary of one image for comparing it with others: its size, its colours and tiny greyscale versions of it."""

    width: int
    height: int
    colours: int
    """How many distinct colours cover nearly all of it."""
    is_grey: bool
    outline: NDArray[np.float64]
    """Its brightness, at a very small size."""
    middle: NDArray[np.float64]
    """The same for the largest square at its centre, which is what a square thumbnail shows."""
    detail: NDArray[np.float64]
    """How many edges each part of it has, at the same small size."""


Pairs = Sequence[tuple[Look, Look]]


def look_at(content: Content) -> Look:
    image, width, height = rough_image(content)
    sampled = image.resize(
        (min(image.width, _SAMPLED_SIDE), min(image.height, _SAMPLED_SIDE)), Image.Resampling.NEAREST
    )
    counts = sorted((count for count, _ in sampled.getcolors(_SAMPLED_SIDE**2) or []), reverse=True)
    colours = int(np.searchsorted(np.cumsum(counts), _COVERED_SHARE * sum(counts))) + 1
    grey, side = image.convert("F"), min(image.size)
    left, top = (image.width - side) / 2, (image.height - side) / 2
    fine = np.asarray(grey.resize((_DETAIL_SIDE,) * 2, Image.Resampling.BILINEAR))
    edges = Image.fromarray(np.hypot(*np.gradient(fine)))
    outline, middle, detail = (
        np.asarray(each.resize((_OUTLINE_SIDE,) * 2, Image.Resampling.BILINEAR, box), np.float64)
        for each, box in ((grey, None), (grey, (left, top, left + side, top + side)), (edges, None))
    )
    return Look(width, height, colours, not has_colour(sampled), outline, middle, detail)


def are_masks(pairs: Pairs) -> bool:
    """Whether, in most pairs, the second image looks like a mask: the same aspect ratio, and far fewer colours."""
    return _most([
        _same_shape(a, b) and b.colours <= _MOST_MASK_COLOURS and a.colours >= _RICHER * max(b.colours, 2)
        for a, b in pairs
    ])  # fmt: skip


def are_grey_maps(pairs: Pairs) -> bool:
    """Whether most pairs are a colour image and a grey one of the same aspect ratio, such as its depth map."""
    return _most([_same_shape(a, b) and b.is_grey and not a.is_grey for a, b in pairs])


def are_thumbnails(pairs: Pairs) -> bool:
    """Whether, in most pairs, the second image is a smaller copy of the first, or of its centre crop."""
    firsts = [a.outline if _same_shape(a, b) else a.middle for a, b in pairs]
    scores = _correlations(np.array(firsts), np.array([b.outline for _, b in pairs]))
    is_smaller = _most([b.width * b.height < a.width * a.height for a, b in pairs])
    return is_smaller and _most(_matches(scores, _SAME_PICTURE))


def belong_together(pairs: Pairs) -> bool:
    """Whether the two images of each pair are more alike than those of different pairs, in size or in layout."""
    sizes = [((a.width, a.height), (b.width, b.height)) for a, b in pairs]
    if all(a == b for a, b in sizes) and len(set(sizes)) >= 3:
        return True
    least = _SAME_SCENE if len(pairs) >= _FEWEST_RANKED else _SAME_PICTURE
    outlines = np.array([(a.outline, b.outline) for a, b in pairs]).swapaxes(0, 1)
    details = np.array([(a.detail, b.detail) for a, b in pairs]).swapaxes(0, 1)
    contours = np.hypot(*np.gradient(outlines, axis=(2, 3)))
    # A mask shares its photo's contours, or its light and dark either way round. An edge map shares its fine detail.
    scores = np.abs(_correlations(*outlines)), _correlations(*contours), _correlations(*details)
    return any(sum(_matches(each, least)) >= min(_MOST_PAIRS * len(pairs), _BEYOND_CHANCE) for each in scores)


def _same_shape(a: Look, b: Look) -> bool:
    return abs(a.width * b.height / (a.height * b.width) - 1) <= _SAME_SHAPE


def _most(facts: Sequence[bool]) -> bool:
    return sum(facts) >= _MOST_PAIRS * len(facts)


def _correlations(firsts: NDArray[np.float64], seconds: NDArray[np.float64]) -> NDArray[np.float64]:
    """The correlation of each image in `firsts` with each in `seconds`, [n, n]. It is 0 for a constant image."""
    a, b = (each.reshape(len(each), -1) - each.mean(axis=(1, 2))[:, None] for each in (firsts, seconds))
    return a @ b.T / (np.outer(np.linalg.norm(a, axis=1), np.linalg.norm(b, axis=1)) + 1)


def _matches(scores: NDArray[np.float64], least: float) -> list[bool]:
    """For each row of the [n, n] `scores`, whether its diagonal score is at least `least` and beats all its others."""
    own = scores.diagonal()
    return ((own >= least) & ((scores >= own[:, None]).sum(axis=1) == 1)).tolist()
