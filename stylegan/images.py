"""Between pixels and the networks' range, and from images to PNG files."""

import io
import math
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image

from stylegan.io.atomic import write_atomically


def from_pixels(pixels: Array) -> Array:
    """uint8 to [-1, 1]."""
    return pixels.astype(jnp.float32) / 127.5 - 1


def to_pixels(images: Array) -> Array:
    return jnp.clip(images * 127.5 + 128, 0, 255).astype(jnp.uint8)


def grid(pixels: np.ndarray, columns: int | None = None) -> np.ndarray:
    """Lay [N, H, W, C] out row by row as one picture, by default with about as many rows as columns."""
    count, height, width, channels = pixels.shape
    columns = columns or math.ceil(math.sqrt(count))
    cells = np.pad(pixels, [(0, -count % columns), (0, 0), (0, 0), (0, 0)])
    return cells.reshape(-1, columns, height, width, channels).swapaxes(1, 2).reshape(-1, columns * width, channels)


def save_png(path: Path, pixels: np.ndarray) -> None:
    """Write [H, W, C] as grey, RGB or RGBA."""
    buffer = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).save(buffer, "PNG", compress_level=3)
    write_atomically(path, buffer.getvalue())
