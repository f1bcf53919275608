"""Style mixing, and its table (figure 3 of Karras et al. 2019)."""

from collections.abc import Iterator, Sequence

import numpy as np

from stylegan.inference.arguments import NoiseMode, style_mask
from stylegan.inference.generator import TrainedGenerator
from stylegan.inference.writing import collect

_MOST_COARSE_STYLES = 7  # Up to 32×32, which decides pose and shape in a large image.


def coarse_styles(count: int) -> range:
    return range(min(count // 2, _MOST_COARSE_STYLES))


def mixed(w: np.ndarray, other: np.ndarray, styles: Sequence[int] | None) -> np.ndarray:
    """Mix styles: `w` with the styles numbered `styles` taken from `other`. By default the coarse ones are taken."""
    count = w.shape[-2]
    return np.where(style_mask(coarse_styles(count) if styles is None else styles, count), other, w)


def mixing_table(
    generator: TrainedGenerator,
    row_w: np.ndarray,
    column_w: np.ndarray,
    styles: Sequence[int] | None = None,
    noise_mode: NoiseMode = "const",
) -> np.ndarray:
    """Draw a style-mixing table, as uint8 [1 + rows, 1 + columns, H, W, C].

    The source images are along the top and the left, and the corner is blank. Each other cell takes `styles` from its
    column and the rest from its row.
    """
    mixed(row_w[:1], column_w[:1], styles)  # A wrong style is refused before anything is drawn.
    shape = 1 + len(row_w), 1 + len(column_w)

    def rows() -> Iterator[np.ndarray]:
        yield np.zeros((1, *generator.image_shape), np.uint8)
        yield generator.synthesise(column_w, noise_mode=noise_mode)
        for w in row_w:
            yield generator.synthesise([w, *mixed(w, column_w, styles)], noise_mode=noise_mode)

    return collect(rows(), shape[0] * shape[1]).reshape(*shape, *generator.image_shape)
