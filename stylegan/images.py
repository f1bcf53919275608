"""Converting between uint8 pixels and the networks' range of [-1, 1], and writing images as grids and PNG files."""

import io
import math
from collections.abc import Mapping
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image, PngImagePlugin

from stylegan.io.atomic import write_atomically


def from_pixels(pixels: Array) -> Array:
    """Scale uint8 pixels to float32 in [-1, 1], which is the networks' range."""
    return pixels.astype(jnp.float32) / 127.5 - 1


def to_pixels(images: Array) -> Array:
    """Convert images in [-1, 1] to uint8 pixels. Values outside that range are clipped."""
    return jnp.clip(images * 127.5 + 128, 0, 255).astype(jnp.uint8)


def grid(pixels: np.ndarray, columns: int | None = None) -> np.ndarray:
    """Lay [N, H, W, C] out row by row as one picture, by default with about as many rows as columns."""
    count, height, width, channels = pixels.shape
    columns = columns or math.ceil(math.sqrt(count))
    cells = np.pad(pixels, [(0, -count % columns), (0, 0), (0, 0), (0, 0)])
    return cells.reshape(-1, columns, height, width, channels).swapaxes(1, 2).reshape(-1, columns * width, channels)


def to_pillow(pixels: np.ndarray) -> Image.Image:
    """A grey, RGB or RGBA Pillow image from uint8 [H, W, C]."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def encode_png(pixels: np.ndarray, record: Mapping[str, str] | None = None) -> bytes:
    """The bytes of a PNG file of uint8 [H, W, C]. Each item of `record` becomes one of its text chunks."""
    buffer, chunks = io.BytesIO(), PngImagePlugin.PngInfo()
    for key, text in (record or {}).items():
        chunks.add_text(key, text.encode(errors="replace").decode())  # A path may have bytes that are not UTF-8.
    to_pillow(pixels).save(buffer, "PNG", compress_level=3, pnginfo=chunks)
    return buffer.getvalue()


def save_png(path: Path, pixels: np.ndarray, record: Mapping[str, str] | None = None) -> None:
    write_atomically(path, encode_png(pixels, record))
