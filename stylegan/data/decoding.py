"""From the bytes of an image file to upright 8-bit sRGB pixels of the wanted shape."""

import contextlib
import dataclasses
import io
import struct
import warnings
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import pi_heif
import xxhash
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from stylegan.config.data import Fit
from stylegan.data.colour_profiles import in_srgb
from stylegan.data.deep_colour import is_deep_colour, lower_bytes
from stylegan.data.fitting import on_background, resized, resized_pixel_art
from stylegan.data.limits import MAX_PIXELS
from stylegan.data.pixel_art import Look, PixelArt, clear_transparent, look_of
from stylegan.data.values import NOMINAL, Ranges, Storage, Values, measure, own_range, to_levels
from stylegan.errors import StyleGANError

# Only raster formats: Pillow would hand some others, such as EPS, to an outside program.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "PPM", "JPEG2000")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations that swap width and height.
_DAMAGED_EXIF = (SyntaxError, TypeError, ValueError, AttributeError, struct.error)  # What bad EXIF data raises.
_JPEG_DRAFT_MARGIN = 3  # libjpeg's fast reduction stops this far above the target; Lanczos does the rest.
_GREY_TOLERANCE = 8  # Levels by which the channels of a grey picture may differ after lossy compression.
_TRANSPARENT_SHARE = 0.01  # Of an image. A screenshot's rounded corners are less.
_NEARLY_OPAQUE = 248
_ROUGH_SIDE = 256
_MOST_PIXELS_OF_ART = 4096**2
MNIST_SIDE = 28
_MNIST_SHAPE = MNIST_SIDE, MNIST_SIDE

pi_heif.register_heif_opener()
if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit is below a 200-megapixel camera's.
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

Content = bytes | NDArray[Any]
"""One image as its source holds it: an encoded file, or numbers [height, width] or [height, width, 2 to 4]."""


class UnreadableImageError(Exception):
    """One image cannot be used. The message is the reason."""


@dataclasses.dataclass(frozen=True)
class Target:
    """The size, channels and other settings that an image is decoded to."""

    width: int
    height: int
    channels: int
    fit: Fit
    background: str
    ranges: Ranges = NOMINAL
    pads_to_32: bool | None = None
    """Whether grey 28 px arrays get a black frame of 2 px, which is usual for MNIST since resizing would blur it."""
    pixel_art: PixelArt | None = None
    clears_transparent: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    @property
    def treatments(self) -> str:
        """The optional steps of decoding that are on, as a suffix for the cache's key and the data's fingerprint."""
        return " pixel art" * bool(self.pixel_art) + " cleared" * self.clears_transparent


class Header(NamedTuple):
    """An image's size and kind, found without resizing it. The size is that after any EXIF rotation."""

    width: int
    height: int
    grey: bool
    storage: Storage
    transparent: bool
    """Whether it has transparent pixels, and not just an alpha channel."""
    is_mnist_shaped: bool
    """Whether it is a grey array of 28 by 28."""


class Traits(NamedTuple):
    """How decoding changed an image, such as by upscaling it or dropping its colour, and its range of values."""

    converted: bool
    """Whether it had another colour model, depth or profile."""
    upscaled: bool
    lost_colour: bool
    lost_transparency: bool
    values: Values


class Decoded(NamedTuple):
    pixels: NDArray[np.uint8]
    """[height, width, channels]"""
    traits: Traits
    array_hash: int = 0
    """Of an array's stored values, whatever range they are read with. 0 for a file."""


def is_image(file: IO[bytes]) -> bool:
    """Whether a file has the header of a supported image format, whatever its name."""
    try:
        with unreadable_on_failure(), Image.open(file, formats=_FORMATS):
            return True
    except UnreadableImageError:
        return False


def read_header(content: Content) -> Header:
    """Find an image's size and kind, without decoding it unless it has alpha. Raises UnreadableImageError."""
    with unreadable_on_failure(), _open(in_eight_bits(content, NOMINAL)) as image:
        width, height = image.size
        with contextlib.suppress(*_DAMAGED_EXIF):
            if "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS:
                width, height = height, width
        grey = Image.getmodebase(image.mode) == "L" and image.mode != "P"
        storage = _storage(content, image)
        return Header(width, height, grey, storage, _is_transparent(image), _is_mnist_shaped(content))


def read_look(content: Content, ranges: Ranges) -> Look:
    """Measure an image as pixel art. A JPEG or a huge image is not decoded. Raises UnreadableImageError."""
    with unreadable_on_failure(), _open(in_eight_bits(content, ranges)) as stored:
        if stored.format in ("JPEG", "MPO") or stored.width * stored.height > _MOST_PIXELS_OF_ART:
            return Look(*read_header(content)[:2])
        return look_of(_loaded(content, stored, ranges)[0])


def read_values(content: Content) -> Values:
    """Decode an image to find its least and greatest values. Raises UnreadableImageError."""
    with unreadable_on_failure():
        if not isinstance(content, bytes) and (storage := _array_storage(content)):
            return measure(content, storage)
        with _open(content) as stored:
            return _loaded(content, stored, NOMINAL)[1]


def in_eight_bits(content: Content, ranges: Ranges) -> Content:
    """If `content` is an array, scale it to uint8 using `ranges`. If it is a file's bytes, return it unchanged."""
    if isinstance(content, bytes):
        return content
    if storage := _array_storage(content):
        with np.errstate(invalid="ignore", over="ignore"):  # `measure` refuses NaN.
            content = to_levels(content, ranges[storage])
    return np.ascontiguousarray(content)


def before_fitting(content: Content, target: Target) -> Content:
    """If `content` is an array, scale it to uint8, and pad it from 28 to 32 px if `target.pads_to_32` is set.

    A file's bytes are returned unchanged.
    """
    content = in_eight_bits(content, target.ranges)
    return np.pad(np.asarray(content), 2) if target.pads_to_32 and _is_mnist_shaped(content) else content


def as_array_if_mnist(content: bytes) -> Content:
    """Decode a grey 28 px image to an array, so that MNIST from parquet or TFDS is read as it is from an .npz."""
    with _open(content) as image:
        return np.asarray(image) if (image.size, image.mode) == (_MNIST_SHAPE, "L") else content


def decode(content: Content, target: Target) -> Decoded:
    """The first frame of an image, fitted to the target. Raises UnreadableImageError."""
    size, mode = (target.width, target.height), _MODES[target.channels]
    with unreadable_on_failure(), _open(before_fitting(content, target)) as stored:
        converted = stored.mode != mode or "transparency" in stored.info
        profile = stored.info.get("icc_profile")
        least = _JPEG_DRAFT_MARGIN * max(size)
        stored.draft(None, (least, least))
        image, values = _loaded(content, stored, target.ranges)
        image, upscaled = (resized_pixel_art if target.pixel_art else resized)(image, size, target.fit)
        # Colour comes after resizing, when there are far fewer pixels to convert.
        srgb = in_srgb(image, profile)
        pixels = np.array(on_background(srgb, size, mode, target.background)).reshape(target.shape)
        if target.clears_transparent:
            clear_transparent(pixels)
        lost_colour = target.channels == 1 and has_colour(image)
        lost_transparency = target.channels < 4 and _is_transparent(image)
    traits = Traits(converted or srgb is not image, upscaled, lost_colour, lost_transparency, values)
    return Decoded(pixels, traits, 0 if isinstance(content, bytes) else xxhash.xxh3_64_intdigest(content.tobytes()))


def rough_image(content: Content) -> tuple[Image.Image, int, int]:
    """Decode an image quickly to upright RGB, and return it with its original width and height.

    A JPEG may be decoded at a reduced size. Values of more than 8 bits are scaled by the image's own range.
    """
    header = read_header(content)
    ranges = (own_range(read_values(content).range),) * len(Storage) if header.storage else NOMINAL
    with unreadable_on_failure(), _open(in_eight_bits(content, ranges)) as stored:
        stored.draft(None, (_ROUGH_SIDE, _ROUGH_SIDE))
        return _loaded(content, stored, ranges)[0].convert("RGB"), header.width, header.height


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
    """Hide Pillow's warnings about odd metadata, which name no file. It affects every thread, so use it in only one."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")
        yield


def _open(content: Content) -> Image.Image:
    if isinstance(content, bytes) and not content:
        raise UnreadableImageError("the file is empty")
    image = (
        Image.open(io.BytesIO(content), formats=_FORMATS) if isinstance(content, bytes) else Image.fromarray(content)
    )
    check_pixels(image)
    return image


def check_pixels(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise UnreadableImageError(f"{image.width}x{image.height} is above the limit of {MAX_PIXELS:,} pixels")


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
    """Decode an opened image to 8 bits and turn it upright. Returns it with the range of its stored values.

    Its mode is L, LA, RGB, RGBA or CMYK. A colour that is marked as transparent becomes an alpha channel.
    """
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


def _is_mnist_shaped(content: Content) -> bool:
    return not isinstance(content, bytes) and content.shape == _MNIST_SHAPE


def _is_transparent(image: Image.Image) -> bool:
    if not image.has_transparency_data:
        return False
    if image.mode.startswith("I"):
        return bool(np.mean(np.asarray(image) == image.info["transparency"]) >= _TRANSPARENT_SHARE)
    levels = (image if image.mode in ("LA", "RGBA") else image.convert("RGBA")).getchannel("A").histogram()
    return sum(levels[:_NEARLY_OPAQUE]) >= _TRANSPARENT_SHARE * image.width * image.height


def has_colour(image: Image.Image) -> bool:
    if image.mode in ("L", "LA"):
        return False
    red, green, blue = (np.asarray(band, np.int16) for band in image.convert("RGB").split())
    return bool(max(np.abs(red - green).max(), np.abs(blue - green).max()) > _GREY_TOLERANCE)
