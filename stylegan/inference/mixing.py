"""The style-mixing table (figure 3 of Karras et al. 2019)."""

from collections.abc import Iterator, Sequence

import numpy as np

from stylegan.errors import InputError
from stylegan.inference.arguments import NoiseMode
from stylegan.inference.generator import TrainedGenerator
from stylegan.inference.writing import collect

_MOST_COARSE_STYLES = 7  # Up to 32×32, which decides pose and shape in a large image.


def mixing_table(
    generator: TrainedGenerator,
    row_w: np.ndarray,
    column_w: np.ndarray,
    styles: Sequence[int] | None = None,
    noise_mode: NoiseMode = "const",
) -> np.ndarray:
    """uint8 [1 + rows, 1 + columns, H, W, C], with the sources along the top and the left, and zeros in the corner.

    Each other cell takes `styles` from its column and the rest from its row. By default they are the coarse ones.
    """
    count = generator.num_styles
    if styles is None:
        styles = range(min(count // 2, _MOST_COARSE_STYLES))
    if max(styles) >= count:
        raise InputError(f"There is no style {max(styles)}. This generator has the styles 0-{count - 1}.")
    from_column = np.isin(np.arange(count), styles)[:, None]
    shape = 1 + len(row_w), 1 + len(column_w)

    def rows() -> Iterator[np.ndarray]:
        yield np.zeros((1, *generator.image_shape), np.uint8)
        yield generator.synthesise(column_w, noise_mode=noise_mode)
        for w in row_w:
            yield generator.synthesise([w, *np.where(from_column, column_w, w)], noise_mode=noise_mode)

    return collect(rows(), shape[0] * shape[1]).reshape(*shape, *generator.image_shape)
