"""DiffAugment draws the paper's transforms."""

import jax
import numpy as np
import pytest

from stylegan.augment import UNIFORMS, augment

COUNT, HEIGHT, WIDTH = 2000, 16, 24


@pytest.fixture(scope="module")
def transform():
    uniforms = np.random.default_rng(0).random((COUNT, UNIFORMS), np.float32)
    compiled = jax.jit(augment, static_argnums=3)
    return lambda image, p: np.asarray(compiled(np.float32([image] * COUNT), uniforms, p, ("diffaugment",)))


def test_at_p_zero_nothing_changes(transform):
    image = np.random.default_rng(1).normal(size=(HEIGHT, WIDTH, 4)).astype(np.float32)
    assert (transform(image, 0.0) == image).all()


def test_shifts_reach_an_eighth_of_each_side_and_the_cutout_a_fifth(transform):
    """Alpha is not recoloured, so it can number the pixels."""
    image = np.zeros((HEIGHT, WIDTH, 4))
    image[..., 3] = 1 + np.arange(HEIGHT * WIDTH).reshape(HEIGHT, WIDTH)
    shifts, holes = set(), []
    for alpha in transform(image, 1.0)[..., 3].astype(int):
        kept = np.argwhere(alpha)
        [(down, right)] = np.unique(kept - np.stack(np.divmod(alpha[alpha > 0] - 1, WIDTH), 1), axis=0)
        shifts.add((down, right))
        holes.append((HEIGHT - abs(down)) * (WIDTH - abs(right)) - len(kept))
    assert shifts == {(down, right) for down in range(-2, 3) for right in range(-3, 4)}
    assert max(holes) == np.median(holes) == 3 * 5


def test_brightness_saturation_and_contrast_have_the_papers_ranges(transform):
    image = np.ones((HEIGHT, WIDTH, 4))
    image[..., :3] = np.where(np.arange(HEIGHT) < HEIGHT // 2, 1, -1)[:, None, None] + [1, 0, -1]
    pixels = transform(image, 1.0)[:, [4, 11], WIDTH // 2]
    top, bottom = pixels[pixels[..., 3].all(axis=1)].swapaxes(0, 1)
    brightness, contrast = (top[:, 1] + bottom[:, 1]) / 2, (top[:, 1] - bottom[:, 1]) / 2
    saturation = (top[:, 0] - top[:, 1]) / contrast
    for values, quartiles in ((brightness, (-0.5, 0.5)), (saturation, (0, 2)), (contrast, (0.5, 1.5))):
        np.testing.assert_allclose(np.percentile(values, [0, 25, 50, 75, 100]), np.linspace(*quartiles, 5), atol=0.06)
