"""Inception-v3 (Szegedy et al. 2016) as TensorFlow released it on 2015-12-05, which is the network that defines FID.

Layers have the names that they have in the published PyTorch file.
"""

import functools
import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from stylegan.features.weights import Published, Shapes, Tensors

published = Published(
    "https://github.com/mseitzer/pytorch-fid/releases/download/fid_weights/pt_inception-2015-12-05-6726825d.pth",
    sha256="6726825d0af5f729cebd5821db510b11b1cfad8faad88a03f1befd49fb9129b2",
)
SIDE = 299
_LEAST_SIDE = 75  # The least that leaves a pixel after every reduction.
_NORM = "weight", "bias", "running_mean", "running_var"
_NORM_EPSILON = 1e-3

# Applies the named convolution and its ReLU: (name, x, channels, kernel=(1, 1), stride=1, padding="SAME").
Conv = Callable[..., Array]
_ROW7, _COLUMN7, _ROW3, _COLUMN3, _SQUARE3 = (1, 7), (7, 1), (1, 3), (3, 1), (3, 3)
_HALVING = _SQUARE3, 2, "VALID"


def features(params: Any, images: Array) -> Array:
    """The features [N, 2048] that FID uses: the spatial mean of the last block's output."""
    *_, last = _stages(functools.partial(_convolve, params), (resize_as_tensorflow_1(images, SIDE) - 128) / 128)
    return last.mean((1, 2))


def activations(params: Any, images: Array) -> list[Array]:
    """The outputs of the first four stages, for a perceptual loss.

    A small image is enlarged only to twice its size, which costs far less than 299×299 pixels.
    """
    height, width = (min(max(2 * side, _LEAST_SIDE), SIDE) for side in images.shape[1:3])
    images = jax.image.resize(images, (len(images), height, width, 3), "linear")
    return list(islice(_stages(functools.partial(_convolve, params), (images - 128) / 128), 4))


@functools.cache
def shapes() -> Shapes:
    """The names and shapes of the tensors that a file of weights must hold.

    The classifier is unused, but its shape tells these weights apart from torchvision's.
    """
    found: dict[str, tuple[int, ...]] = {"fc.weight": (1008, 2048)}

    def note(name: str, x: Array, channels: int, kernel: Any = (1, 1), stride: int = 1, padding: str = "SAME") -> Array:
        found[f"{name}.conv.weight"] = (channels, x.shape[-1], *kernel)
        found.update({f"{name}.bn.{part}": (channels,) for part in _NORM})
        lost = np.subtract(kernel, 1) * (padding == "VALID")
        return jnp.zeros((1, *(x.shape[1:3] - lost - 1) // stride + 1, channels))

    jax.eval_shape(lambda: list(_stages(note, jnp.zeros((1, SIDE, SIDE, 3)))))
    return found


def convert(tensors: Tensors) -> Any:
    """Convert the published tensors to `params`, folding each batch normalisation into its convolution."""

    def folded(name: str) -> dict[str, np.ndarray]:
        gain, shift, mean, variance = (tensors[f"{name}.bn.{part}"] for part in _NORM)
        scale = gain / np.sqrt(variance + _NORM_EPSILON)
        kernel = np.ascontiguousarray(tensors[f"{name}.conv.weight"].transpose(2, 3, 1, 0))
        return {"kernel": kernel * scale, "bias": shift - mean * scale}

    names = [key.removesuffix(".conv.weight") for key in tensors if key.endswith(".conv.weight")]
    return {name: folded(name) for name in names}


def resize_as_tensorflow_1(images: Array, side: int) -> Array:
    """Resize to `side` × `side` as TensorFlow 1 did: bilinear, with no half-pixel offset and no antialiasing.

    It is a poor resize, but published scores depend on it.
    """
    for axis in (2, 1):
        length = images.shape[axis]
        positions = np.arange(side, dtype=np.float32) * np.float32(length / side)
        before = positions.astype(np.int32)
        low, high = (jnp.take(images, indices, axis, mode="clip") for indices in (before, before + 1))
        images = low + (high - low) * (positions % 1).reshape(side, *[1] * (3 - axis))
    return images


def _convolve(
    params: Any, name: str, x: Array, _channels: int, _kernel: Any = None, stride: int = 1, padding: str = "SAME"
) -> Array:
    layer, layout = params[name], ("NHWC", "HWIO", "NHWC")
    x = lax.conv_general_dilated(x, layer["kernel"], (stride, stride), padding, dimension_numbers=layout)
    return jax.nn.relu(x + layer["bias"])


def _largest(x: Array, stride: int = 1, padding: str = "SAME") -> Array:
    return lax.reduce_window(x, -math.inf, lax.max, (1, 3, 3, 1), (1, stride, stride, 1), padding)


def _halve(x: Array) -> Array:
    return _largest(x, 2, "VALID")


def _average(x: Array) -> Array:
    """Average pooling over 3×3, with the padding left out of the count."""
    rows, columns = (3 - (np.arange(n) == 0) - (np.arange(n) == n - 1) for n in x.shape[1:3])
    sums = lax.reduce_window(x, 0.0, lax.add, (1, 3, 3, 1), (1, 1, 1, 1), "SAME")
    return sums / np.outer(rows, columns)[..., None].astype(np.float32)


def _stages(conv: Conv, x: Array) -> Iterator[Array]:
    """Run the network, and yield the last activation at each resolution: 147, 71, 35, 17 and 8 for a 299 px input."""

    def block(name: str) -> Conv:
        return lambda branch, *layer: conv(f"Mixed_{name}.branch{branch}", *layer)

    x = conv("Conv2d_1a_3x3", x, 32, *_HALVING)
    x = conv("Conv2d_2a_3x3", x, 32, _SQUARE3, 1, "VALID")
    x = conv("Conv2d_2b_3x3", x, 64, _SQUARE3)
    yield x
    x = conv("Conv2d_3b_1x1", _halve(x), 80)
    x = conv("Conv2d_4a_3x3", x, 192, _SQUARE3, 1, "VALID")
    yield x
    x = _halve(x)
    for name, pooled in (("5b", 32), ("5c", 64), ("5d", 64)):
        x = _mix_35(block(name), x, pooled)
    yield x
    x = _side_by_side(*_reduce_35(block("6a"), x), _halve(x))
    for name, inner in (("6b", 128), ("6c", 160), ("6d", 160), ("6e", 192)):
        x = _mix_17(block(name), x, inner)
    yield x
    x = _side_by_side(*_reduce_17(block("7a"), x), _halve(x))
    x = _mix_8(block("7b"), x, _average)
    yield _mix_8(block("7c"), x, _largest)  # The paper averages here too, but the released graph does not.


def _mix_35(conv: Conv, x: Array, pooled: int) -> Array:
    return _side_by_side(
        conv("1x1", x, 64),
        _chain(conv, "5x5", x, (48,), (64, (5, 5))),
        _chain(conv, "3x3dbl", x, (64,), (96, _SQUARE3), (96, _SQUARE3)),
        conv("_pool", _average(x), pooled),
    )


def _reduce_35(conv: Conv, x: Array) -> tuple[Array, Array]:
    return conv("3x3", x, 384, *_HALVING), _chain(conv, "3x3dbl", x, (64,), (96, _SQUARE3), (96, *_HALVING))


def _mix_17(conv: Conv, x: Array, inner: int) -> Array:
    return _side_by_side(
        conv("1x1", x, 192),
        _chain(conv, "7x7", x, (inner,), (inner, _ROW7), (192, _COLUMN7)),
        _chain(conv, "7x7dbl", x, (inner,), (inner, _COLUMN7), (inner, _ROW7), (inner, _COLUMN7), (192, _ROW7)),
        conv("_pool", _average(x), 192),
    )


def _reduce_17(conv: Conv, x: Array) -> tuple[Array, Array]:
    return (
        _chain(conv, "3x3", x, (192,), (320, *_HALVING)),
        _chain(conv, "7x7x3", x, (192,), (192, _ROW7), (192, _COLUMN7), (192, *_HALVING)),
    )


def _mix_8(conv: Conv, x: Array, pool: Callable[[Array], Array]) -> Array:
    def fork(name: str, stem: Array) -> tuple[Array, Array]:
        return conv(f"{name}a", stem, 384, _ROW3), conv(f"{name}b", stem, 384, _COLUMN3)

    return _side_by_side(
        conv("1x1", x, 320),
        *fork("3x3_2", _chain(conv, "3x3", x, (384,))),
        *fork("3x3dbl_3", _chain(conv, "3x3dbl", x, (448,), (384, _SQUARE3))),
        conv("_pool", pool(x), 192),
    )


def _chain(conv: Conv, name: str, x: Array, *layers: tuple[Any, ...]) -> Array:
    for number, layer in enumerate(layers, 1):
        x = conv(f"{name}_{number}", x, *layer)
    return x


def _side_by_side(*branches: Array) -> Array:
    return jnp.concatenate(branches, -1)
