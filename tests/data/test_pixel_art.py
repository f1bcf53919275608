"""Pixel art is recognised and keeps its pixels, and other images of few colours are not taken for it."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from stylegan.config.data import DataConfig
from stylegan.config.stored_data import migrated_data
from stylegan.data.preparing import write_zip
from tests.data.drawing import encoded, everything, load, sprite, write

SPRITES = [sprite(seed) for seed in range(4)]


def saved(folder, images, kind="PNG"):
    return write(folder, {f"{number}.{kind}": encoded(image, kind) for number, image in enumerate(images)})


def visible(image):
    pixels = np.asarray(image)
    return pixels * (pixels[..., 3:] > 0)


def enlarged(image, factor):
    return image.resize((factor * image.width, factor * image.height), Image.Resampling.NEAREST)


def on_white(image):
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def line_art():
    image = Image.new("RGB", (32, 32), "white")
    for row, colour in enumerate(["black", "red", "blue"]):
        ImageDraw.Draw(image).line((2, 3 + 8 * row, 29, 10 + 8 * row), colour, 3)
    return image


def soft_shadow():
    image = sprite(0)
    ImageDraw.Draw(image).line((0, 15, 15, 15), (0, 0, 0, 100))
    return image


RANDOM = np.random.default_rng(0)
BLOTCHES = Image.fromarray(RANDOM.integers(60, 200, (4, 4, 3), np.uint8)).resize((96, 96), Image.Resampling.BICUBIC)
OTHER_IMAGES = {
    "photo": BLOTCHES,
    "photo with a palette": BLOTCHES.quantize(16),
    "dithered": Image.fromarray(RANDOM.integers(0, 2, (32, 32, 3), np.uint8) * 255),
    "line art": line_art(),
    "anti-aliased icon": on_white(enlarged(sprite(0), 5)).reduce(2),
    "grey scan": line_art().convert("L").resize((48, 48), Image.Resampling.BILINEAR).point(lambda v: v // 64 * 85),
    "soft alpha": soft_shadow(),
    "flat": Image.new("RGB", (16, 16), "red"),
}


@pytest.mark.parametrize("factors", [(1, 1, 1, 1), (3, 3, 3, 3), (1, 2, 5, 8)])
def test_sprites_are_read_at_their_own_grid(folder, log, factors):
    dataset = load(saved(folder, map(enlarged, SPRITES, factors)))
    np.testing.assert_array_equal(everything(dataset), [visible(each) for each in SPRITES])
    assert dataset.info.derived_keys == {"data.pixel_art": True}
    assert "Read as pixel art, with about 5 colours an image" in log.text


def test_opaque_art_is_recognised_and_gains_no_colour_at_any_size(folder):
    art = on_white(SPRITES[0])
    for size in 8, 24, "32x16":
        pixels = everything(load(saved(folder, [art]), resolution=size))
        assert {tuple(each) for each in pixels.reshape(-1, 3)} <= {colour for _, colour in art.getcolors()}


@pytest.mark.parametrize("kind", OTHER_IMAGES)
def test_other_images_are_pixel_art_only_if_the_user_says_so(folder, log, kind):
    assert load(saved(folder, [OTHER_IMAGES[kind]])).info.pixel_art is None
    assert "pixel art" not in log.text
    assert load(folder, pixel_art=True).info.pixel_art.hard_alpha == (kind != "soft alpha")


def test_fashion_mnist_is_not_pixel_art():
    assert load("fashion-mnist-2k", write_cache=False).info.pixel_art is None


def test_sprites_of_mixed_sizes_are_centred_whole(folder):
    images = [sprite(0, (20, 28)), sprite(1, (26, 18)), sprite(2, (14, 12))]
    expected = np.zeros((3, 32, 32, 4), np.uint8)
    expected[0, 2:30, 6:26], expected[1, 7:25, 3:29] = visible(images[0]), visible(images[1])
    expected[2, 4:28, 2:30] = visible(enlarged(images[2], 2))
    np.testing.assert_array_equal(everything(load(saved(folder, images))), expected)


def test_a_prepared_zip_is_still_the_same_pixel_art(folder, tmp_path):
    write_zip(DataConfig(path=str(saved(folder, SPRITES)), resolution=64), tmp_path / "a.zip")
    np.testing.assert_array_equal(everything(load(tmp_path / "a.zip")), [visible(each) for each in SPRITES])


def test_hidden_colours_are_black_in_any_transparent_image(folder):
    pixels = everything(load(saved(folder, SPRITES), pixel_art=False, resolution="32x16", fit="pad"))
    assert np.unique(pixels[pixels[..., 3] == 0]).tolist() == [0]


@pytest.mark.parametrize("side", [16, 32])
def test_a_stored_run_without_the_keys_keeps_its_pixels_beside_a_new_runs_cache(folder, side):
    section = {"path": str(saved(folder, SPRITES)), "resolution": side, "companions": None}
    new, old = load(**section), load(**migrated_data(section, {}))
    expected = [each.resize((side, side), Image.Resampling.LANCZOS) for each in SPRITES]
    np.testing.assert_array_equal(everything(old), expected)
    assert old.info.pixel_art is None and old.info.fingerprint != new.info.fingerprint
