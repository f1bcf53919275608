"""Searching a set of images for near-copies of a query image, allowing for mirroring, shifts, blur and changes of tone.

It compares grey thumbnails, and needs no pretrained network. A quick correlation shortlists candidates. Then a least
squares fit tries to rebuild the query from each candidate, and the distance measures the fit's residual.
"""

from typing import NamedTuple

import numpy as np
import scipy  # It imports a subpackage on first use, which spares each start of a run a quarter of a second.
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from stylegan.images import to_pillow

SIDE = 32
_SHIFT = 3  # The largest shift that is tried, in pixels of a thumbnail. A margin this wide is not compared.
_WINDOW = SIDE - 2 * _SHIFT
_FREQUENCIES = 8  # of each axis, in the quick correlation
_SHORTLIST, _RIVALS, _RIVALS_DEPTH = 12, 5, 128
_TILE = 1024  # Correlations are held for this many candidates at a time.
_BLURS = 0.8, 1.6  # standard deviations, in pixels of a thumbnail
_FLAT = 0.25  # A variance of this many squared grey levels counts as rounding, and not as a picture.


class Matches(NamedTuple):
    """The result of a search: for each image, the most similar images in the gallery, nearest first."""

    indices: np.ndarray
    """[images, candidates], into the gallery."""
    distances: np.ndarray
    """[images, candidates]: the root of the share of the image's variance that each cannot rebuild, from 0 to 1."""
    ratios: np.ndarray
    """[images, candidates]: each distance, over the median distance of a few rivals.

    The rivals are similar images too, but from far enough down the list not to be duplicates of the nearest.
    """


def thumbnail(image: np.ndarray) -> np.ndarray:
    """From uint8 [H, W, C] to grey uint8 [SIDE, SIDE]. Transparent pixels are laid over mid-grey."""
    picture = to_pillow(image)
    if picture.mode == "RGBA":
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "grey"), picture)
    return np.asarray(picture.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR))


class Gallery:
    """A searchable set of grey thumbnails [N, SIDE, SIDE]."""

    def __init__(self, thumbnails: np.ndarray) -> None:
        self.thumbnails = thumbnails
        tiles = (thumbnails[start : start + _TILE].astype(np.float32) for start in range(0, len(thumbnails), _TILE))
        # Each is kept both sharp and blurred, since a blurred copy can correlate better with a stranger than with its
        # sharp original.
        self._outlines = np.concatenate(
            [np.stack([_outline(_centre(x)) for x in (tile, _blurred(tile, _BLURS[-1]))]) for tile in tiles], 1
        )

    def search(self, thumbnails: np.ndarray, own_indices: np.ndarray | None = None) -> Matches:
        """Find the gallery's nearest matches for each thumbnail. Pass a few dozen thumbnails at a time.

        If they come from the gallery itself, pass their `own_indices`, so that none is matched with itself.
        """
        rows = np.arange(len(thumbnails))[:, None]
        if own_indices is not None and len(self.thumbnails) == 1:
            return Matches(rows, np.ones(rows.shape), np.ones(rows.shape))
        both_ways = np.stack([thumbnails, thumbnails[:, :, ::-1]], 1)
        windows = sliding_window_view(both_ways, (_WINDOW, _WINDOW), (2, 3))  # [N, mirrored, down, right, H, W]
        outlines = _outline(windows).reshape(len(thumbnails), -1, _FREQUENCIES**2 - 1)
        indices = self._shortlist(outlines, own_indices)
        best_window = (self._outlines[:, indices] @ outlines.swapaxes(1, 2)).max(0).argmax(-1)
        aligned = windows[rows, *np.unravel_index(best_window, windows.shape[1:4])]
        distances = _unexplained(aligned, self.thumbnails[indices])
        order = distances[:, :-_RIVALS].argsort(1, kind="stable")
        # Among so few images, the rivals would include the nearest itself.
        usual = np.median(distances[:, -_RIVALS:], 1, keepdims=True) if len(self.thumbnails) > 2 else 1
        return Matches(indices[rows, order], distances[rows, order], distances[rows, order] / usual)

    def _shortlist(self, outlines: np.ndarray, own_indices: np.ndarray | None) -> np.ndarray:
        """The gallery indices [N, candidates] that are worth a full comparison with each query image.

        First come the gallery images that correlate best with any shifted or mirrored crop of the query. The last
        `_RIVALS` indices are from further down the ranking. They show how far a merely similar image is from the query.
        """
        count, windows, size = outlines.shape
        correlations = np.empty((count, len(self.thumbnails)), np.float32)
        for start in range(0, len(self.thumbnails), _TILE):
            products = outlines.reshape(-1, size) @ self._outlines[:, start : start + _TILE].swapaxes(1, 2)
            correlations[:, start : start + _TILE] = products.reshape(2, count, windows, -1).max(2).max(0)
        if own_indices is not None:
            correlations[np.arange(count), own_indices] = -np.inf
        depth = min(_RIVALS_DEPTH, len(self.thumbnails) - (own_indices is not None))
        best = np.argpartition(-correlations, depth - 1, 1)[:, :depth]
        best = np.take_along_axis(best, np.take_along_axis(-correlations, best, 1).argsort(1, kind="stable"), 1)
        return best[:, [*range(min(_SHORTLIST, depth)), *np.linspace(depth // 2, depth - 1, _RIVALS, dtype=int)]]


def _outline(windows: np.ndarray) -> np.ndarray:
    """A descriptor of each crop [..., _WINDOW, _WINDOW]: its lowest DCT coefficients, without DC, normalised."""
    waves = scipy.fft.dct(np.eye(_WINDOW, dtype=np.float32), norm="ortho")[:, :_FREQUENCIES]
    spectrum = np.tensordot(np.tensordot(windows.astype(np.float32), waves, 1), waves, (-2, 0))
    vectors = spectrum.reshape(*windows.shape[:-2], -1)[..., 1:]
    return vectors / np.sqrt(np.square(vectors).sum(-1, keepdims=True) + _FLAT * _WINDOW**2)


def _centre(x: np.ndarray, down: int = 0, right: int = 0) -> np.ndarray:
    return x[..., _SHIFT + down : SIDE - _SHIFT + down, _SHIFT + right : SIDE - _SHIFT + right]


def _blurred(x: np.ndarray, sigma: float) -> np.ndarray:
    matrix = scipy.ndimage.gaussian_filter1d(np.eye(SIDE, dtype=np.float32), sigma, axis=0)
    return matrix @ x @ matrix.T


def _unexplained(windows: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """The distance, from 0 to 1, between each window [..., _WINDOW, _WINDOW] and its candidate thumbnail.

    The window is fitted by least squares with shifted, blurred and tone-mapped versions of the candidate. The distance
    is the square root of the fraction of the window's variance that the fit leaves unexplained.
    """
    sharp = candidates.astype(np.float32) / 255
    soft, softer = (_blurred(sharp, sigma) for sigma in _BLURS)
    # Mixing a pixel with its neighbours makes a shift by part of a pixel. Squares and roots make a tone curve.
    versions = [_centre(sharp, down, right) for down in (-1, 0, 1) for right in (-1, 0, 1)]
    versions += [_centre(soft), _centre(softer), *(f(_centre(x)) for x in (sharp, soft) for f in (np.square, np.sqrt))]
    columns = np.stack([*versions, windows / np.float32(255)], -3).reshape(*windows.shape[:-2], len(versions) + 1, -1)
    columns -= columns.mean(-1, keepdims=True)
    covariance = (columns @ columns.swapaxes(-1, -2)).astype(np.float64) / _WINDOW**2
    covariance += _FLAT / 255**2 * np.eye(len(versions) + 1)
    # The last pivot of a Cholesky factor is the deviation that the other columns leave in the last one.
    return np.linalg.cholesky(covariance)[..., -1, -1] / np.sqrt(covariance[..., -1, -1])
