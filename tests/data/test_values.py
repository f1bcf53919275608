"""Deep and float images are scaled as their author meant, or are refused with the key to set."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from stylegan.data import DatasetInfo, read_image
from stylegan.errors import InputError
from tests.data.drawing import encoded, everything, load, npy, quadrants, shade, warned, write

RAMP = np.arange(256).reshape(16, 16)


def ramp(low, high, dtype=np.float32):
    """All 256 levels, from `low` to `high`."""
    values = low + RAMP * ((high - low) / 255)
    return (values if np.dtype(dtype).kind == "f" else values.round()).astype(dtype)


def tiff(values):
    return encoded(Image.fromarray(values), "TIFF")


def colour_png(values):
    """16 bits in each of three channels, which Pillow cannot write."""

    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    rows = b"".join(b"\0" + row.repeat(3).astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", 16, 16, 16, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


FLOATS = {
    "stack": lambda folder, values: write(folder, {"a.npy": npy(values[None])}) / "a.npy",
    "npy files": lambda folder, values: write(folder, {"a.npy": npy(values)}),
    "tiff": lambda folder, values: write(folder, {"a.tif": tiff(values)}),
}
DARK = {
    "12 bits in a PNG": ("a.png", encoded(Image.fromarray(ramp(0, 4095, np.uint16))), 4095),
    "12 bits in a colour PNG": ("a.png", colour_png(ramp(0, 4095, np.uint16)), 4095),
    "12 bits in an array": ("a.npy", npy(ramp(0, 4095, np.uint16)), 4095),
    "14 bits in a TIFF": ("a.tif", tiff(ramp(0, 16383, np.uint16)), 16383),
    "8 bits in an int32 TIFF": ("a.tif", tiff(ramp(0, 255, np.int32)), 255),
}


def assert_ramp(dataset):
    np.testing.assert_array_equal(everything(dataset)[0, ..., 0], RAMP)


@pytest.mark.parametrize("store", FLOATS.values(), ids=FLOATS)
@pytest.mark.parametrize(("low", "high"), [(-60, 0), (-2.1, 2.6), (-0.02, 1), (-1000, 3000), (0, 20000), (0, 0.05)])
def test_floats_of_an_unusual_range_are_scaled_and_it_is_said_on_every_start(folder, log, store, low, high):
    path = store(folder, ramp(low, high))
    for write_cache in False, True, True:
        log.clear()
        dataset = load(path, write_cache=write_cache)
        assert_ramp(dataset)
        assert dataset.info.range == pytest.approx((low, high))
        assert f"Black to white is {low:.7g} to {high:.7g}" in log.text
        assert not warned(log)


@pytest.mark.parametrize(("name", "content", "white"), DARK.values(), ids=DARK)
def test_deep_data_gets_the_range_that_it_uses(folder, log, name, content, white):
    write(folder, {name: content})
    for setting in None, "auto", f"0,{white}", [0, white]:
        log.clear()
        assert_ramp(load(folder, range=setting))
        assert not warned(log) and f"Black to white is 0 to {white}" in log.text


@pytest.mark.parametrize("store", FLOATS.values(), ids=FLOATS)
@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1, 1), (0, 255), (0, 65535)])
def test_a_usual_range_needs_no_key(folder, log, store, low, high):
    assert_ramp(load(store(folder, ramp(low, high))))
    assert not warned(log)


@pytest.mark.parametrize("setting", ["auto", "-60,0"])
def test_one_image_is_read_with_a_runs_range_unless_it_has_8_bits(folder, setting):
    write(folder, {"a.tif": tiff(ramp(-60, 0)), "a.png": encoded(Image.fromarray(ramp(0, 255, np.uint8)))})
    for file in folder.iterdir():
        np.testing.assert_array_equal(read_image(file, width=16, height=16, channels=1, range=setting)[..., 0], RAMP)


def test_one_range_serves_all_the_images(folder):
    write(folder, {"a.tif": tiff(ramp(-60, -30)), "b.tif": tiff(ramp(-30, 0)), "c.png": shade(77, (16, 16), "L")})
    images = everything(load(folder, range="auto"))
    assert [(image.min(), image.max()) for image in images] == [(0, 128), (128, 255), (77, 77)]


def test_a_range_that_clips_gets_a_warning(folder, log):
    images = everything(load(write(folder, {"a.tif": tiff(ramp(-255, 255))}), range="0,255"))
    assert (images[0, :8] == 0).all() and images.max() == 255
    assert "are clipped: the values run from -255 to 255, but black to white is 0 to 255" in warned(log)


def test_an_offset_in_16_bits_is_taken_away(folder):
    assert_ramp(load(write(folder, {"a.tif": tiff(ramp(29000, 31550, np.uint16))})))


@pytest.mark.parametrize(("values", "outlier"), [(ramp(0, 100), -9999), (ramp(0, 4095, np.uint16), 65535)])
def test_an_outlier_that_would_flatten_the_rest_is_refused_with_a_range_that_works(folder, log, values, outlier):
    write(folder, {"a.tif": tiff(np.where(RAMP < 3, outlier, values).astype(values.dtype))})
    with pytest.raises(InputError, match=r"nearly flat.*Set data\.range to") as refusal:
        load(folder)
    suggested = str(refusal.value).split("data.range to ")[1].split()[0]
    np.testing.assert_allclose(everything(load(folder, range=suggested))[0, 1:, :, 0], RAMP[1:], atol=8)


def test_masks_of_0_and_1_are_refused_but_one_dark_photo_is_not(folder, log):
    write(folder, {"mask.png": encoded(Image.fromarray((RAMP % 2).astype(np.uint8)))})
    with pytest.raises(InputError, match="run from 0 to 1, out of 255"):
        load(folder)
    assert everything(load(folder, range="auto")).max() == 255
    load(write(folder, {"photo.png": encoded(quadrants(16, 16))}))
    assert not warned(log)


def test_an_image_with_nan_is_named_and_skipped(folder, log):
    assert len(load(write(folder, {"a.tif": tiff(ramp(0, 1)), "b.tif": tiff(ramp(0, 1) * np.nan)}))) == 1
    assert "b.tif: its values must be finite" in warned(log)


@pytest.mark.parametrize("store", FLOATS.values(), ids=FLOATS)
def test_a_resume_with_another_range_is_told_the_old_one(folder, log, store):
    path = store(folder, ramp(-60, 0))
    saved, now = DatasetInfo.from_dict(load(path).info.to_dict()), load(path, range="-80,0").info
    assert now.fingerprint != saved.fingerprint
    now.check_resume(saved)
    assert "set data.range to -60,0" in warned(log)


@pytest.mark.parametrize("write_cache", [True, False])
def test_colour_that_would_be_trained_in_grey_gets_a_warning(folder, log, write_cache):
    load(write(folder, {"grey.png": shade(9), "light.png": shade(200)}), channels=1, write_cache=write_cache)
    assert not warned(log)
    load(write(folder, {"colour.png": encoded(quadrants(8, 8))}), channels=1, write_cache=write_cache)
    assert "1 of 3 images (colour.png) are in colour, but will be used in grey" in warned(log)


@pytest.mark.parametrize(
    ("name", "content", "fingerprint"),
    [
        ("a.npy", npy(ramp(-1, 1)[None]), "9536b405c92146943f65818f7c6ee6fb"),
        ("a.npy", npy(ramp(0, 65535, np.uint16)[None]), "9536b405c92146943f65818f7c6ee6fb"),
        ("a.pgm", b"P5 16 16 65535 " + ramp(0, 65535, ">u2").tobytes(), "999d7ca29fa2d1e397fe9d2e4b1030f8"),
    ],
    ids=["float array", "deep array", "deep file"],
)
def test_deep_data_keeps_the_fingerprint_that_version_0_1_0_gave_it(folder, name, content, fingerprint):
    write(folder, {name: content})
    assert load(folder / name if name == "a.npy" else folder).info.fingerprint == fingerprint
