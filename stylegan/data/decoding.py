"""From the bytes of an image file to upright 8-bit sRGB pixels of the wanted shape."""

import contextlib
import dataclasses
import functools
import io
import os
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pi_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageColor, ImageOps, UnidentifiedImageError

from stylegan.config.data import Fit
from stylegan.errors import InputError
from stylegan.locations import expand_home

MAX_PIXELS = 300_000_000

# Only raster formats: Pillow would hand some others, such as EPS, to an outside program.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "PPM", "JPEG2000")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations that swap width and height.
_DAMAGED_EXIF = (SyntaxError, TypeError, ValueError, AttributeError, struct.error)  # The pixels are still good.
_JPEG_DRAFT_MARGIN = 3  # libjpeg's fast reduction stops this far above the target; Lanczos does the rest.

pi_heif.register_heif_opener()
if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit is below a 200-megapixel camera's.
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

Content = bytes | NDArray[np.uint8]
"""One image as its source holds it: an encoded file, or pixels [height, width] or [height, width, 2 to 4]."""


class UnreadableImageError(Exception):
    """One image cannot be used. The message is the reason."""


@dataclasses.dataclass(frozen=True)
class Target:
    """Everything that decides which pixels an image becomes."""

    width: int
    height: int
    channels: int
    fit: Fit
    background: str

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels


class Header(NamedTuple):
    """What an image says of itself before it is decoded. The size is the upright one."""

    width: int
    height: int
    grey: bool


class Decoded(NamedTuple):
    pixels: NDArray[np.uint8]
    """[height, width, channels]"""
    converted: bool
    """Whether it had another colour model, depth or profile."""
    upscaled: bool


def read_image(
    path: str | os.PathLike[str],
    *,
    width: int,
    height: int,
    channels: int,
    fit: Fit = "crop",
    background: str = "white",
) -> NDArray[np.uint8]:
    """One image file as training would see it: uint8 [height, width, channels]. Raises InputError if unreadable."""
    try:
        with unreadable_on_failure(), quiet_pillow():
            content = Path(expand_home(path)).read_bytes()
            return decode(content, Target(width, height, channels, fit, background)).pixels
    except UnreadableImageError as reason:
        raise InputError(f"Cannot read the image {path}: {reason}.") from reason


def is_image(file: IO[bytes]) -> bool:
    """Whether a file starts as an image does, whatever it is called."""
    try:
        with unreadable_on_failure(), Image.open(file, formats=_FORMATS):
            return True
    except UnreadableImageError:
        return False


def read_header(content: Content) -> Header:
    """Raises UnreadableImageError."""
    with unreadable_on_failure(), _open(content) as image:
        width, height = image.size
        with contextlib.suppress(*_DAMAGED_EXIF):
            if "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS:
                width, height = height, width
        return Header(width, height, grey=Image.getmodebase(image.mode) == "L" and image.mode != "P")


def decode(content: Content, target: Target) -> Decoded:
    """The first frame of an image, fitted to the target. Raises UnreadableImageError."""
    with unreadable_on_failure(), _open(content) as stored:
        converted = stored.mode != _MODES[target.channels] or "transparency" in stored.info
        profile = stored.info.get("icc_profile")
        least = _JPEG_DRAFT_MARGIN * max(target.width, target.height)
        stored.draft(None, (least, least))
        stored.load()
        with contextlib.suppress(*_DAMAGED_EXIF):
            ImageOps.exif_transpose(stored, in_place=True)
        image, upscaled = _resized(_eight_bit(stored), target)
        # Colour comes after resizing, when there are far fewer pixels to convert.
        to_srgb = _srgb_transform(profile, image.mode.removesuffix("A")) if isinstance(profile, bytes) else None
        if to_srgb:
            image = _recoloured(image, to_srgb)
        pixels = np.array(_on_background(image, target)).reshape(target.shape)
    return Decoded(pixels, converted=converted or bool(to_srgb), upscaled=upscaled)


@contextlib.contextmanager
def unreadable_on_failure() -> Iterator[None]:
    """Turn a failure into UnreadableImageError. Damaged files make decoders and zipfile raise nearly anything."""
    try:
        yield
    except (UnreadableImageError, MemoryError):
        raise
    except UnidentifiedImageError as error:
        raise UnreadableImageError("not an image in a known format, or its header is damaged") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(f"above the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:
        reason = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
        raise UnreadableImageError(reason.rstrip(".")) from error


@contextlib.contextmanager
def quiet_pillow() -> Iterator[None]:
    """Hide Pillow's warnings about odd metadata, which name no file. It covers all threads, so enter it in one."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")
        yield


def _open(content: Content) -> Image.Image:
    if not isinstance(content, bytes):
        return Image.fromarray(content)
    if not content:
        raise UnreadableImageError("the file is empty")
    image = Image.open(io.BytesIO(content), formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise UnreadableImageError(f"{image.width}x{image.height} is above the limit of {MAX_PIXELS:,} pixels")
    return image


def _eight_bit(image: Image.Image) -> Image.Image:
    """The image in mode L, LA, RGB, RGBA or CMYK, with any colour key turned into alpha."""
    if image.mode.startswith(("I", "F")):
        return _scaled_to_eight_bit(image)
    mode = "CMYK" if image.mode == "CMYK" else "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        mode += "A"
    return image if image.mode == mode else image.convert(mode)


def _scaled_to_eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion of deep grey would clip all values above 255 to white."""
    values = np.asarray(image)
    white = 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise UnreadableImageError(f"its values run from {values.min():g} to {values.max():g}, outside 0 to {white}")
    grey = Image.fromarray(np.rint(values * np.float32(255 / white)).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def _resized(image: Image.Image, target: Target) -> tuple[Image.Image, bool]:
    """The image at the target's size, or within it when padding, and whether that enlarged it."""
    size = target.width, target.height
    if image.size == size:
        return image, False
    scales = target.width / image.width, target.height / image.height
    if target.fit == "crop":
        return ImageOps.fit(image, size, Image.Resampling.LANCZOS), max(scales) > 1
    if target.fit == "pad":
        size = max(1, round(image.width * min(scales))), max(1, round(image.height * min(scales)))
    return image.resize(size, Image.Resampling.LANCZOS), size[0] > image.width or size[1] > image.height


@functools.lru_cache(maxsize=32)
def _srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None where the profile is sRGB already, or is damaged or of another colour model, which viewers ignore too."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith(("sRGB IEC61966", "sRGB built-in")):
            return None
        # Without NOOPTIMIZE, littlecms approximates a grey profile's curve coarsely in the shadows.
        flags = ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags)
    except (OSError, ImageCms.PyCMSError):
        return None


def _recoloured(image: Image.Image, to_srgb: ImageCms.ImageCmsTransform) -> Image.Image:
    srgb = to_srgb.apply(image.convert(to_srgb.input_mode))
    if image.mode.endswith("A"):
        srgb.putalpha(image.getchannel("A"))
    return srgb


def _on_background(image: Image.Image, target: Target) -> Image.Image:
    """The image in the target's mode, centred on its background, which is transparent where alpha is kept."""
    size, mode = (target.width, target.height), _MODES[target.channels]
    if image.size == size and not image.mode.endswith("A"):
        return image.convert(mode)
    canvas = Image.new("RGBA", size, (*ImageColor.getrgb(target.background)[:3], 0 if mode == "RGBA" else 255))
    corner = (target.width - image.width) // 2, (target.height - image.height) // 2
    if mode == "RGBA":
        canvas.paste(image.convert("RGBA"), corner)
    else:
        canvas.alpha_composite(image.convert("RGBA"), corner)
    return canvas.convert(mode)
