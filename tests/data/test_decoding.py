import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms

from stylegan.data import read_image
from stylegan.errors import InputError
from tests.data.drawing import assert_quadrants, encoded, quadrants

ORIENTATION = 0x0112
# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


@pytest.fixture
def read(tmp_path):
    def read(content, width=64, height=32, channels=3, **options):
        (tmp_path / "picture.jpg").write_bytes(content)
        return read_image(tmp_path / "picture.jpg", width=width, height=height, channels=channels, **options)

    return read


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000"])
def test_every_format_is_read_whatever_its_extension(read, kind):
    assert_quadrants(read(encoded(quadrants(), kind)))


def test_a_heic_photo_taken_sideways_is_upright(read):
    # `quadrants()`, stored with orientation 6. It is a file because pi-heif cannot write.
    assert_quadrants(read(Path(__file__).with_name("quadrants-rotated.heic").read_bytes(), fit="pad"))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_orientation_is_applied(read, kind, orientation):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    stored = Image.fromarray(STORED[orientation](np.asarray(quadrants())))
    assert_quadrants(read(encoded(stored, kind, exif=exif), fit="pad", background="black"))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_damaged_metadata_does_not_cost_the_picture(read, kind):
    assert_quadrants(read(encoded(quadrants(), kind, exif=b"Exif\0\0nonsense", icc_profile=b"nonsense")))


@pytest.mark.parametrize(("kind", "dtype"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2"), ("TIFF", "<i4")])
def test_sixteen_bits_are_scaled_not_clipped(read, kind, dtype):
    levels = np.arange(256).reshape(16, 16)
    content = encoded(Image.fromarray((levels * 257).astype(dtype)), kind)
    np.testing.assert_array_equal(read(content, 16, 16, 1)[..., 0], levels)


def test_floating_point_pixels_are_scaled(read):
    assert (read(encoded(Image.new("F", (64, 32), 0.2), "TIFF")) == 51).all()
    assert read(encoded(Image.fromarray(np.float32([[-7, 900]])), "TIFF"), 2, 1, 1).ravel().tolist() == [0, 255]


@pytest.mark.parametrize(("mode", "kind"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "PNG"), ("RGBA", "PNG")])
def test_other_colour_models_become_rgb(read, mode, kind):
    assert_quadrants(read(encoded(quadrants().convert(mode), kind)))


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_an_icc_profile_is_converted_to_srgb(read, mode):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    renamed = srgb.replace("sRGB".encode("utf-16-be"), "sGRB".encode("utf-16-be"))
    red_is_green = renamed.replace(b"rXYZ", b"????").replace(b"gXYZ", b"rXYZ").replace(b"????", b"gXYZ")
    content = encoded(Image.new(mode, (64, 32), (200, 40, 90, 128)[: len(mode)]), icc_profile=red_is_green)
    np.testing.assert_allclose(read(content, channels=4)[0, 0], [40, 200, 90, 128 if mode == "RGBA" else 255], atol=2)


def test_alpha_is_composited_on_the_background_or_kept(read):
    content = encoded(Image.new("RGBA", (64, 32), (200, 0, 0, 51)))
    assert read(content)[0, 0].tolist() == [244, 204, 204]
    assert read(content, background="#000064")[0, 0].tolist() == [40, 0, 80]
    assert read(content, channels=4)[0, 0].tolist() == [200, 0, 0, 51]


@pytest.mark.parametrize(("mode", "key"), [("P", 0), ("L", 0), ("I;16", 0), ("RGB", (0, 0, 0))])
def test_a_colour_key_is_transparent(read, mode, key):
    assert (read(encoded(Image.new(mode, (64, 32)), transparency=key), background="red") == [255, 0, 0]).all()


def test_the_colour_of_invisible_pixels_does_not_bleed_when_resizing(read):
    pixels = np.full((64, 128, 4), 255, np.uint8)
    pixels[:, ::2] = 255, 0, 0, 0
    assert read(encoded(Image.fromarray(pixels))).min() >= 254


@pytest.mark.parametrize("kind", ["GIF", "WEBP", "PNG", "TIFF", "MPO"])
def test_an_animation_gives_its_first_frame(read, kind):
    assert_quadrants(read(encoded(quadrants(), kind, save_all=True, append_images=[Image.new("RGB", (64, 32))])))


def test_crop_keeps_the_middle_pad_keeps_all_and_stretch_fills(read):
    stripes = np.array([10, 100, 200], np.uint8).repeat(32)[None].repeat(32, 0)
    crop, pad, stretch = (
        read(encoded(Image.fromarray(stripes)), 48, 48, 1, fit=fit)[..., 0] for fit in ("crop", "pad", "stretch")
    )
    assert crop[0, 8::16].tolist() == [100, 100, 100]
    assert stretch[0, 8::16].tolist() == pad[24, 8::16].tolist() == [10, 100, 200]
    assert pad[:, 24].tolist() == [255] * 16 + [100] * 16 + [255] * 16


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_shrinking_is_antialiased(read, kind):
    stripes = np.tile(np.array([0, 0, 255], np.uint8), (512, 342))
    np.testing.assert_allclose(read(encoded(Image.fromarray(stripes), kind)), 85, atol=6)


@pytest.mark.parametrize("fit", ["crop", "pad", "stretch"])
@pytest.mark.parametrize("size", [(1, 1), (1, 900), (900, 1)])
def test_extreme_shapes_are_fitted(read, fit, size):
    assert read(encoded(Image.new("L", size, 7)), fit=fit).min() == 7


def png_claiming(width, height):
    """A PNG whose header states a size that its few bytes do not hold."""
    content = encoded(Image.new("1", (1, 1)))
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.parametrize("side", [17_400, 100_000])
def test_a_huge_image_is_refused_from_its_header(read, side):
    with pytest.raises(InputError, match="limit of 300,000,000 pixels"):
        read(png_claiming(side, side))


def test_a_200_megapixel_photo_is_read(read):
    assert (read(encoded(Image.new("L", (16_320, 12_240), 90), "JPEG")) == 90).all()


def test_a_missing_or_cut_file_is_named(read, tmp_path):
    with pytest.raises(InputError, match=r"absent\.png: No such file"):
        read_image(tmp_path / "absent.png", width=8, height=8, channels=3)
    with pytest.raises(InputError, match=r"picture\.jpg: .*[Tt]runcated"):
        read(encoded(quadrants(), "JPEG")[:-60])
