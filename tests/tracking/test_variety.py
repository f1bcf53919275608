"""The rule for collapse, with real images standing in for a generator's samples."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from stylegan.locations import bundled
from stylegan.tracking.variety import measure

with np.load(bundled("data") / "fashion-mnist-2k.npz") as data:
    BY_CLASS = np.stack([data["images"][data["labels"] == label][:20].reshape(20, 28, 28, 1) for label in range(10)])
REALS, OTHERS = BY_CLASS[:, :10].reshape(100, 28, 28, 1), BY_CLASS[:, 10:].reshape(100, 28, 28, 1)


def noisy(pixels):
    """A collapsed generator's pictures still differ by its pixel noise."""
    return (pixels + np.random.default_rng(0).normal(0, 4, pixels.shape)).clip(0, 255).astype(np.uint8)


def drawn_from(pixels):
    return noisy(pixels[np.random.default_rng(0).integers(len(pixels), size=100)])


def line_art(seed):
    """Two thin strokes on white, and a third of the pages are blank."""
    rng, pages = np.random.default_rng(seed), [Image.new("L", (256, 256), 255) for _ in range(64)]
    for page in pages[::3] + pages[1::3]:
        ImageDraw.Draw(page).line(rng.integers(256, size=6).tolist(), fill=0)
    return np.stack(pages)[..., None]


def swatches(seed):
    return np.random.default_rng(seed).integers(0, 256, (100, 1, 1, 3), np.uint8) * np.ones((8, 8, 1), np.uint8)


def by_class(fakes):
    rows = zip(fakes.reshape(10, 10, 28, 28, 1), BY_CLASS[:, :10], strict=True)
    return measure(fakes, REALS, {f"class {label}": pair for label, pair in enumerate(rows)})


HEALTHY = {
    "other real images": (OTHERS, REALS),
    "line art": (line_art(0), line_art(1)),
    "flat colours": (swatches(0), swatches(1)),
    "ten images by heart": (drawn_from(REALS[::10]), REALS[::10].repeat(10, axis=0)),
    "a hundred by heart": (drawn_from(REALS), REALS),
    "one image": (REALS[:1].repeat(100, axis=0),) * 2,
}
COLLAPSED = {
    "one picture": (OTHERS[:1].repeat(100, axis=0), REALS, "0.0% of the real images' spread"),
    "one noisy picture": (drawn_from(OTHERS[:1]), REALS, "collapsed"),
    "three pictures": (drawn_from(OTHERS[::40]), REALS, "3% as many different pictures"),
    "one of ten images": (drawn_from(REALS[:1]), REALS[::10].repeat(10, axis=0), "collapsed"),
    "flat, in every shade": (swatches(0)[..., :1], REALS, "flat pictures"),
    "blank pages": (line_art(0) | 255, line_art(1), "flat pictures"),
}


@pytest.mark.parametrize(("fakes", "reals"), HEALTHY.values(), ids=HEALTHY)
def test_a_perfect_generator_has_not_collapsed_on_any_data(fakes, reals):
    assert measure(fakes, reals).collapse is None


@pytest.mark.parametrize(("fakes", "reals", "words"), COLLAPSED.values(), ids=COLLAPSED)
def test_a_collapse_is_named(fakes, reals, words):
    assert words in measure(fakes, reals).collapse


def test_real_images_measure_about_1_as_a_whole_and_by_class():
    for variety in (measure(OTHERS, REALS), by_class(OTHERS)):
        assert all(0.8 < value < 1.25 for value in (variety.spread, variety.ratio, variety.pictures, variety.contrast))


@pytest.mark.parametrize("count", [1, 4, 5, 10])
def test_classes_that_have_collapsed_are_named_and_half_of_them_is_a_collapse(count):
    fakes = np.concatenate([noisy(OTHERS[: 10 * count : 10].repeat(10, axis=0)), OTHERS[10 * count :]])
    variety = by_class(fakes)
    assert variety.collapsed_classes == tuple(f"class {label}" for label in range(count))
    assert ("within their classes" in (variety.collapse or "")) == (count >= 5)
