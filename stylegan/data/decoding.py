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
from typing import IO, Any, NamedTuple

import numpy as np
import pi_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageColor, ImageOps, UnidentifiedImageError

from stylegan.config.data import Fit, parse_range
from stylegan.data import limits
from stylegan.data.deep_colour import is_deep_colour, lower_bytes
from stylegan.data.limits import MAX_PIXELS
from stylegan.data.values import NOMINAL, Range, Ranges, Storage, Values, measure, own_range, to_levels
from stylegan.errors import InputError, StyleGANError
from stylegan.locations import expand_home

# Only raster formats: Pillow would hand some others, such as EPS, to an outside program.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "PPM", "JPEG2000")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations that swap width and height.
_DAMAGED_EXIF = (SyntaxError, TypeError, ValueError, AttributeError, struct.error)  # The pixels are still good.
_JPEG_DRAFT_MARGIN = 3  # libjpeg's fast reduction stops this far above the target; Lanczos does the rest.
_GREY_TOLERANCE = 8  # Levels by which the channels of a grey picture may differ after lossy compression.
_MNIST_SHAPE = 28, 28

pi_heif.register_heif_opener()
if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit is below a 200-megapixel camera's.
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

Content = bytes | NDArray[Any]
"""One image as its source holds it: an encoded file, or numbers [height, width] or [height, width, 2 to 4]."""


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
    ranges: Ranges = NOMINAL

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels


class Header(NamedTuple):
    """What an image says of itself before it is decoded. The size is the upright one."""

    width: int
    height: int
    grey: bool
    storage: Storage
    needs_measuring: bool
    """Whether its values may lie outside the nominal range of its storage."""


class Traits(NamedTuple):
    """What decoding an image found, and did to it."""

    converted: bool
    """Whether it had another colour model, depth or profile."""
    upscaled: bool
    lost_colour: bool
    values: Values


class Decoded(NamedTuple):
    pixels: NDArray[np.uint8]
    """[height, width, channels]"""
    traits: Traits


def read_image(
    path: str | os.PathLike[str],
    *,
    width: int,
    height: int,
    channels: int,
    fit: Fit = "crop",
    background: str = "white",
    range: str | None = None,
) -> NDArray[np.uint8]:
    """One image file as training would see it: uint8 [height, width, channels]. Raises InputError if unreadable.

    `range` is as `data.range`, with this image for the whole data set. It leaves an 8-bit image as it is.
    """
    try:
        with unreadable_on_failure(), quiet_pillow():
            file = Path(expand_home(path))
            limits.check(path, file.stat().st_size, limits.MAX_IMAGE_BYTES, "bytes")
            content = file.read_bytes()
            values = read_values(content)
            used = NOMINAL[values.storage]
            if values.storage and range:
                used = own_range(values.range) if range == "auto" else Range(*parse_range(range))
            elif used.clips(values.range):
                raise UnreadableImageError(f"its values run from {values.range}, outside {used}")
            return decode(content, Target(width, height, channels, fit, background, (used,) * len(Storage))).pixels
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
    with unreadable_on_failure(), _open(in_eight_bits(content, NOMINAL)) as image:
        width, height = image.size
        with contextlib.suppress(*_DAMAGED_EXIF):
            if "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS:
                width, height = height, width
        grey = Image.getmodebase(image.mode) == "L" and image.mode != "P"
        storage = _storage(content, image)
        return Header(width, height, grey, storage, needs_measuring=storage > Storage.INTEGER_FILE or image.mode == "I")


def read_values(content: Content) -> Values:
    """Raises UnreadableImageError."""
    with unreadable_on_failure():
        if not isinstance(content, bytes) and (storage := _array_storage(content)):
            return measure(content, storage)
        with _open(content) as stored:
            return _loaded(content, stored, NOMINAL)[1]


def in_eight_bits(content: Content, ranges: Ranges) -> Content:
    """An array as uint8, which is how fingerprints and Pillow take it. A file stays as it is."""
    if isinstance(content, bytes):
        return content
    if storage := _array_storage(content):
        with np.errstate(invalid="ignore", over="ignore"):  # `measure` refuses NaN.
            content = to_levels(content, ranges[storage])
    # MNIST and its kin are 28 px on black. By convention they are padded to 32 px, since resizing would blur them.
    return np.pad(content, 2) if content.shape == _MNIST_SHAPE else np.ascontiguousarray(content)


def as_array_if_mnist(content: bytes) -> Content:
    """So that a data set of encoded 28 px grey images is padded as its arrays would be."""
    with _open(content) as image:
        return np.asarray(image) if (image.size, image.mode) == (_MNIST_SHAPE, "L") else content


def decode(content: Content, target: Target) -> Decoded:
    """The first frame of an image, fitted to the target. Raises UnreadableImageError."""
    with unreadable_on_failure(), _open(in_eight_bits(content, target.ranges)) as stored:
        converted = stored.mode != _MODES[target.channels] or "transparency" in stored.info
        profile = stored.info.get("icc_profile")
        least = _JPEG_DRAFT_MARGIN * max(target.width, target.height)
        stored.draft(None, (least, least))
        image, values = _loaded(content, stored, target.ranges)
        image, upscaled = _resized(image, target)
        # Colour comes after resizing, when there are far fewer pixels to convert.
        to_srgb = _srgb_transform(profile, image.mode.removesuffix("A")) if isinstance(profile, bytes) else None
        if to_srgb:
            image = _recoloured(image, to_srgb)
        pixels = np.array(_on_background(image, target)).reshape(target.shape)
        lost_colour = target.channels == 1 and _has_colour(image)
    return Decoded(pixels, Traits(converted or bool(to_srgb), upscaled, lost_colour, values))


@contextlib.contextmanager
def unreadable_on_failure() -> Iterator[None]:
    """Turn a failure into UnreadableImageError. Damaged files make decoders and zipfile raise nearly anything."""
    try:
        yield
    except (UnreadableImageError, StyleGANError, MemoryError):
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
    if isinstance(content, bytes) and not content:
        raise UnreadableImageError("the file is empty")
    image = (
        Image.open(io.BytesIO(content), formats=_FORMATS) if isinstance(content, bytes) else Image.fromarray(content)
    )
    if image.width * image.height > MAX_PIXELS:
        raise UnreadableImageError(f"{image.width}x{image.height} is above the limit of {MAX_PIXELS:,} pixels")
    return image


def _array_storage(array: NDArray[Any]) -> Storage:
    if array.dtype == np.uint8:
        return Storage.BYTE
    return Storage.FLOAT_ARRAY if array.dtype.kind == "f" else Storage.INTEGER_ARRAY


def _storage(content: Content, stored: Image.Image) -> Storage:
    if not isinstance(content, bytes):
        return _array_storage(content)
    if stored.mode == "F":
        return Storage.FLOAT_FILE
    return Storage.INTEGER_FILE if stored.mode.startswith("I") or is_deep_colour(stored) else Storage.BYTE


def _loaded(content: Content, stored: Image.Image, ranges: Ranges) -> tuple[Image.Image, Values]:
    """The upright image in mode L, LA, RGB, RGBA or CMYK, with any colour key as alpha, and its values as stored."""
    storage = _storage(content, stored)
    black_to_white = ranges[storage]
    _load_upright(stored)
    if stored.mode.startswith(("I", "F")):  # Pillow's own conversion would clip all values above 255 to white.
        samples = np.asarray(stored)
        values = measure(samples, storage)
        grey = Image.fromarray(to_levels(samples, black_to_white))
        if "transparency" in stored.info:
            grey.putalpha(Image.fromarray(samples != stored.info["transparency"]))
        return grey, values

    colours = "CMYK" if stored.mode == "CMYK" else "L" if stored.mode in ("1", "L", "LA") else "RGB"
    mode = f"{colours}A" if stored.has_transparency_data else colours
    image = stored if stored.mode == mode else stored.convert(mode)
    if storage > Storage.FLOAT_FILE:
        return image, read_values(content)  # `in_eight_bits` has scaled it.
    if storage:
        with _open(content) as again:
            lower = lower_bytes(again)
        _load_upright(lower)
        samples = np.asarray(image.convert(colours), np.uint16) << 8 | np.asarray(lower)
        values = measure(samples, storage)
    else:
        extrema = np.reshape(image.getextrema(), (-1, 2))[: len(colours)]
        low, high = float(extrema.min()), float(extrema.max())
        values = Values(storage, low, high, low, high)
    if black_to_white == NOMINAL[storage]:
        return image, values
    levels = to_levels(samples if storage else np.asarray(image.convert(colours)), black_to_white)
    scaled = Image.frombytes(colours, image.size, levels.tobytes())
    if mode != colours:
        scaled.putalpha(image.getchannel("A"))
    return scaled, values


def _load_upright(image: Image.Image) -> None:
    image.load()
    with contextlib.suppress(*_DAMAGED_EXIF):
        ImageOps.exif_transpose(image, in_place=True)


def _has_colour(image: Image.Image) -> bool:
    if image.mode in ("L", "LA"):
        return False
    red, green, blue = (np.asarray(band, np.int16) for band in image.convert("RGB").split())
    return bool(max(np.abs(red - green).max(), np.abs(blue - green).max()) > _GREY_TOLERANCE)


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
