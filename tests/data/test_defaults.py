"""With no key set, the pixels are the ones that the images' author meant."""

import numpy as np
import pytest
from PIL import Image, TiffImagePlugin

from stylegan.cli.prepare import prepare
from stylegan.data import limits
from stylegan.errors import InputError
from tests.data.drawing import (
    classes,
    encoded,
    everything,
    load,
    npy,
    quadrants,
    shade,
    shades,
    warned,
    write,
    write_zip,
)

SPRITE = np.pad(np.full((8, 8, 4), (200, 30, 30, 255), np.uint8), [(4, 4), (4, 4), (0, 0)])
X_RAYS = np.random.default_rng(0).integers(90, 250, (3, 28, 28), np.uint8)
DIGITS = np.pad(X_RAYS[:, 3:-3, 3:-3], [(0, 0), (3, 3), (3, 3)])


@pytest.mark.parametrize(("mode", "kind"), [("RGBA", "PNG"), ("RGBA", "GIF"), ("LA", "PNG")])
def test_transparency_is_kept(folder, mode, kind):
    [image] = everything(load(write(folder, {"a": encoded(Image.fromarray(SPRITE).convert(mode), kind)})))
    np.testing.assert_array_equal(image[..., 3], SPRITE[..., 3])


@pytest.mark.parametrize(("keys", "corner"), [({"channels": 3}, 255), ({"background": "black"}, 0)])
def test_transparency_is_flattened_on_request_and_the_summary_says_so(folder, log, keys, corner):
    [image] = everything(load(write(folder, {"a.png": encoded(Image.fromarray(SPRITE))}), **keys))
    assert image[0, 0].tolist() == [corner] * 3 and "1 transparent image laid on" in log.text


def test_an_unused_alpha_channel_or_one_logo_among_photos_gives_rgb(folder, log):
    assert load(write(folder, {f"{n}.png": shade(n, (16, 16), "RGBA") for n in range(12)})).info.channels == 3
    assert "transparent" not in log.text
    assert load(write(folder, {"logo.png": encoded(Image.fromarray(SPRITE))})).info.channels == 3


def test_one_colour_or_deep_image_outside_the_sample_is_read_rightly(folder, tmp_path, log, monkeypatch):
    monkeypatch.setattr("stylegan.data.target._SURVEYED_IMAGES", 2)
    deep = encoded(Image.fromarray(np.tile(np.uint16([0, 4095]), (8, 4))))
    grey = shade(9, mode="L")
    write(folder, {"a.png": grey, "b.png": encoded(quadrants(8, 8)), "c.png": deep, "d.png": grey})
    prepare(str(folder), str(tmp_path / "a.zip"))
    for path in folder, folder, tmp_path / "a.zip":
        images = everything(load(path))
        assert images[1, 0, 0].tolist() == [255, 0, 0] and images[2].max() == 255
    assert not warned(log)


@pytest.mark.parametrize("store", [lambda images: images, lambda images: images / 127.5 - 1])
@pytest.mark.parametrize(
    ("images", "keys", "frame"),
    [(DIGITS, {}, 2), (DIGITS, {"resolution": 28}, 0), (DIGITS, {"pad_to_32": False}, 0), (X_RAYS, {}, 0)],
)
def test_28_px_images_are_framed_only_if_they_lie_on_black(folder, store, images, keys, frame):
    dataset = load(write(folder, {"a.npy": npy(store(images))}) / "a.npy", **keys)
    np.testing.assert_array_equal(everything(dataset)[..., 0], np.pad(images, [(0, 0), (frame,) * 2, (frame,) * 2]))


@pytest.mark.parametrize(("images", "fit"), [(DIGITS, "stretch"), (X_RAYS, "crop")])
def test_28_px_images_are_otherwise_resized(folder, images, fit):
    dataset = load(write(folder, {"a.npy": npy(images)}) / "a.npy", resolution=32, fit=fit)
    expected = Image.fromarray(images[0]).resize((32, 32), Image.Resampling.LANCZOS)
    np.testing.assert_array_equal(dataset.images([0])[0, ..., 0], expected)


def stack(*pages, **options):
    return encoded(pages[0], "TIFF", save_all=True, append_images=pages[1:], **options)


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
@pytest.mark.parametrize(("mode", "white"), [("L", 255), ("P", 255), ("I;16", 4095), ("F", 1)])
def test_every_page_of_a_tiff_is_an_image_with_the_files_class(folder, tmp_path, mode, white, compression):
    levels = [0, 85, 170, 255]
    values = [level * white / 255 if mode == "F" else level * white // 255 for level in levels]
    pages = [Image.new(mode.replace("P", "L"), (8, 8), value).convert(mode) for value in values]
    files = {"a/scan.tif": stack(*pages[:3], compression=compression), "b/one.tif": stack(pages[3])}
    for path in write(folder, files), write_zip(tmp_path / "a.zip", files):
        for write_cache in False, True:
            dataset = load(path, write_cache=write_cache)
            assert (shades(dataset), classes(dataset)) == (levels, ["a", "a", "a", "b"])
    assert shades(load(folder, all_pages=False)) == [0, 255]


def test_a_tiffs_preview_is_no_page_and_a_damaged_page_is_named(folder, log):
    with (folder / "a.tif").open("w+b") as file, TiffImagePlugin.AppendingTiffWriter(file) as writer:
        for level, kind in (50, 0), (99, 1), (150, 0), (200, 0):
            Image.new("L", (8, 8), level).save(writer, "TIFF", tiffinfo={254: kind})
            writer.newFrame()
    assert shades(load(folder)) == [50, 150, 200]
    write(folder, {"a.tif": (folder / "a.tif").read_bytes()[:-40]})
    assert shades(load(folder)) == [50, 150] and "a.tif, page 4: " in warned(log)


def test_a_stack_past_the_limit_is_refused(folder, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PAGES", 2)
    with pytest.raises(InputError, match="limit of 2 pages"):
        load(write(folder, {"a.tif": stack(*[Image.new("L", (8, 8))] * 3)}))
