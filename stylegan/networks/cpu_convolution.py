"""Convolutions for the CPU, computed by gathering sliding windows and multiplying large matrices.

Their derivatives of every order are more matrix products and a scatter, all of which XLA runs near its peak speed.
XLA's own convolution is faster only on layers with few channels.
"""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from stylegan.networks.convolution import LAYOUT, Convolutions
from stylegan.networks.resampling import blur_by_slices, pad_image, upsample_by_matrices

# Of the usual choices, these interpolation points round least in float32: about 2e-6 for a tile of 4.
_POINTS = 0, 1, -1, 2, -0.5
# For so few pixels in a batch, transforming the kernel costs more than it saves.
_FEW_PIXELS = 256
_QUICK_OUTPUTS = 32  # With fewer, XLA's own convolution is several times slower.
_IMAGE_CHANNELS = 4
_IN_CACHE = 2**18  # numbers of an activation. Winograd's transforms of so few stay in a core's cache.
_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


@dataclasses.dataclass(frozen=True)
class CpuConvolutions(Convolutions):
    """The convolutions for the CPU. Layers with at least `wide` input and output channels use Winograd's algorithm."""

    wide: int = 64

    def same(self, x: Array, kernel: Array) -> Array:
        is_small = math.prod(x.shape[:3]) <= _FEW_PIXELS
        if min(kernel.shape[2:]) < (self.wide // 2 if x.size <= _IN_CACHE else self.wide):
            return super().same(x, kernel) if is_small else _narrow(x, kernel)
        if is_small:
            return _by_windows(pad_image(x, 1, 1), kernel, stride=1)
        return _winograd(x, kernel, tile=4, stride=1, padding=1)

    def strided(self, x: Array, kernel: Array) -> Array:
        is_narrow = min(kernel.shape[2:]) < self.wide
        is_small = len(x) * (x.shape[1] // 2) * (x.shape[2] // 2) <= _FEW_PIXELS
        if is_narrow and is_small:
            return super().strided(x, kernel)
        if is_narrow or is_small:
            return _by_windows(x, kernel, stride=2)
        return _winograd(x, kernel, tile=2, stride=2, padding=0)

    def transposed(self, x: Array, kernel: Array) -> Array:
        batch, height, width, inputs = x.shape
        canvas = jnp.zeros((batch, 2 * height + 1, 2 * width + 1, kernel.shape[-1]), x.dtype)
        if min(kernel.shape[2:]) >= self.wide and batch * height * width > _FEW_PIXELS:
            # The derivative of `strided`. XLA drops the forward pass, whose result is not used.
            return jax.vjp(lambda y: self.strided(y, kernel.swapaxes(2, 3)), canvas)[1](x)[0]
        # Each pixel adds a 3×3 stamp. The weight gradient of XLA's own form takes ten times as long.
        pixels, windows = x.reshape(-1, inputs), _window_indices(canvas.shape, size=3, stride=2)
        if len(pixels) < inputs:  # A tap at a time, since the kernel is the larger operand to rearrange.
            stamps, windows = jnp.stack([pixels] * 9) @ kernel.reshape(9, inputs, -1), windows.reshape(-1, 9).T
        else:
            stamps = pixels @ jnp.moveaxis(kernel, 2, 0).reshape(inputs, -1)
        return jax.vjp(lambda y: _pixels(y, windows), canvas)[1](stamps.reshape(windows.size, -1))[0]

    def pointwise(self, x: Array, kernel: Array) -> Array:
        if min(kernel.shape[-2:]) > _IMAGE_CHANNELS:
            return super().pointwise(x, kernel)
        pixels = _side_by_side(x, max(kernel.shape[-2:]))
        diagonal = jnp.einsum("pq,...io->...piqo", np.eye(pixels, dtype=kernel.dtype), kernel)
        diagonal = diagonal.reshape(*kernel.shape[:-2], pixels * x.shape[3], -1)
        return super().pointwise(x.reshape(*x.shape[:2], -1, pixels * x.shape[3]), diagonal).reshape(*x.shape[:3], -1)

    def side_by_side(self, x: Array) -> int:
        return _side_by_side(x, x.shape[3])

    def blur(self, x: Array, padding: int) -> Array:
        # With few channels, XLA does not vectorise a filter that it has fused with an activation.
        return blur_by_slices(_computed_once(x) if x.shape[3] < _QUICK_OUTPUTS else x, padding)

    def sum_of_taps(self, kernel: Array) -> Array:
        if min(kernel.shape[2:]) < self.wide:
            return super().sum_of_taps(kernel)
        # On more than one thread, XLA's reduction over so short an axis takes longer than the convolution.
        return functools.reduce(jnp.add, jnp.unstack(kernel.reshape(-1, *kernel.shape[2:])))

    def upsample(self, image: Array) -> Array:
        return upsample_by_matrices(image)


def _side_by_side(x: Array, channels: int) -> int:
    """How many neighbouring pixels of `x` to treat as one, so that layers with few `channels` fill vector registers."""
    return math.gcd(x.shape[2], 4 if 4 * channels <= _QUICK_OUTPUTS else 2 if channels < _QUICK_OUTPUTS else 1)


@jax.custom_vjp
def _narrow(x: Array, kernel: Array) -> Array:
    """Convolve a narrow layer at stride 1 with XLA's own operation.

    With few output channels, it computes neighbouring pixels as one that has all their channels, which is faster.
    """
    pixels = _side_by_side(x, kernel.shape[3])
    shifted = [jnp.pad(kernel, [(0, 0), (k, pixels - 1 - k), (0, 0), (0, 0)]) for k in range(pixels)]
    y = lax.conv_general_dilated(x, jnp.concatenate(shifted, 3), (1, pixels), [(1, 1)] * 2, dimension_numbers=LAYOUT)
    return _computed_once(y.reshape(*x.shape[:3], -1))


def _narrow_gradients(saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    """The gradients of the convolution `_narrow`, for its input and its kernel.

    The kernel's is one matrix product: of `x` at three vertical shifts, with `dy` at three horizontal ones.
    """
    x, kernel = saved

    def shifts(x: Array, axis: int) -> Array:
        padded = jnp.pad(x, [(1, 1) if other == axis else (0, 0) for other in range(4)])
        thrice = jnp.concatenate([lax.slice_in_dim(padded, k, k + x.shape[axis], axis=axis) for k in range(3)], 3)
        return thrice.reshape(-1, 3 * x.shape[3])

    dkernel = (shifts(x, 1).T @ shifts(dy, 2)).reshape(3, x.shape[3], 3, -1).swapaxes(1, 2)[:, ::-1]
    return _narrow(dy, jnp.flip(kernel, (0, 1)).swapaxes(2, 3)), dkernel


_narrow.defvjp(lambda x, kernel: (_narrow(x, kernel), (x, kernel)), _narrow_gradients)


def _by_windows(x: Array, kernel: Array, stride: int) -> Array:
    windows = _window_indices(x.shape, size=3, stride=stride)
    kernel = kernel.reshape(-1, kernel.shape[-1])
    return (_pixels(x, windows).reshape(-1, len(kernel)) @ kernel).reshape(*windows.shape[:3], -1)


def _winograd(x: Array, kernel: Array, tile: int, stride: int, padding: int) -> Array:
    """Convolve by Winograd's algorithm (Lavin and Gray 2016), which computes tile × tile outputs at a time."""
    batch, *sides, inputs = x.shape
    height, width = ((side + 2 * padding - 3) // stride + 1 for side in sides)
    rows, columns = -(-height // tile), -(-width // tile)
    to_points, kernel_to_points, from_points = _transforms(tile, stride)
    points = len(to_points)

    spare_rows, spare_columns = stride * (rows * tile - height), stride * (columns * tile - width)
    padded = jnp.pad(x, [(0, 0), (padding, padding + spare_rows), (padding, padding + spare_columns), (0, 0)])
    windows = _window_indices(padded.shape, size=stride * (tile - 1) + 3, stride=stride * tile).reshape(-1, points).T
    # Half precision would not survive the transforms' cancellations.
    data = _transform(to_points, _pixels(padded.astype(jnp.float32), windows).reshape(points, -1))
    weights = _transform(kernel_to_points, kernel.astype(jnp.float32).reshape(9, -1))
    products = data.reshape(points, -1, inputs) @ weights.reshape(points, inputs, -1)
    tiles = _transform(from_points, products.reshape(points, -1)).reshape(tile, tile, batch, rows, columns, -1)
    y = tiles.transpose(2, 3, 0, 4, 1, 5).reshape(batch, rows * tile, columns * tile, -1)
    return _computed_once(y)[:, :height, :width].astype(x.dtype)


@jax.custom_vjp
def _transform(matrix: Any, x: Array) -> Array:
    """Compute `matrix @ x` for a constant matrix, with a custom gradient.

    JAX's own gradient would transpose both `x` and the result, which are large.
    """
    return matrix @ x


_transform.defvjp(
    lambda matrix, x: (_transform(matrix, x), matrix), lambda matrix, dy: (None, _transform(matrix.T, dy))
)


@functools.cache
def _transforms(tile: int, stride: int) -> list[np.ndarray]:
    """Winograd's (Toom-Cook) transform matrices for the data, the kernel and the result, each for a flattened square.

    At stride 2, the even pixels meet taps 0 and 2 and the odd pixels tap 1, so it is two convolutions of stride 1.
    """
    window = stride * (tile - 1) + 3
    data, kernel, result = np.zeros((window, window)), np.zeros((window, 3)), np.zeros((tile, window))
    for phase in (slice(first, None, stride) for first in range(stride)):
        points, taps = kernel[phase, phase].shape
        data[phase, phase] = np.linalg.inv(_evaluation(points, points)).T
        kernel[phase, phase] = _evaluation(points, taps)
        result[:, phase] = _evaluation(points, tile).T
    return [np.kron(matrix, matrix).astype(np.float32) for matrix in (data, kernel, result)]


def _evaluation(points: int, terms: int) -> np.ndarray:
    """The matrix that evaluates a polynomial at the interpolation points, of which the last is infinity."""
    return np.vstack([np.vander(_POINTS[: points - 1], terms, increasing=True), np.eye(terms)[-1]])


def _window_indices(shape: tuple[int, ...], size: int, stride: int) -> Array:
    """The flat indices of the pixels in each sliding window over an [N, H, W, C] array: [N, rows, columns, size²]."""
    batch, height, width, _ = shape
    image, row, column = jnp.ix_(
        jnp.arange(batch), jnp.arange(0, height - size + 1, stride), jnp.arange(0, width - size + 1, stride)
    )
    offsets = np.add.outer(np.arange(size) * width, np.arange(size)).reshape(-1)
    return ((image * height + row) * width + column)[..., None] + offsets


def _pixels(x: Array, indices: Array) -> Array:
    """The pixels at these flat indices, [indices.size, C]."""
    rows = _computed_once(x).reshape(-1, x.shape[-1])
    return _computed_once(rows.at[_computed_once(indices.reshape(-1))].get(**_IN_BOUNDS))


@jax.custom_vjp
def _computed_once(x: Array) -> Array:
    """Return `x` unchanged, but make XLA store it in memory.

    Otherwise XLA fuses the computation of `x` into a following gather or transposition, where it is not vectorised. JAX
    0.10 drops an `optimization_barrier` before it fuses, but keeps a scatter, so this scatters zeros.
    """
    return x.at[(np.zeros(2, np.int32),) * x.ndim].add(0, **_IN_BOUNDS)


_computed_once.defvjp(lambda x: (_computed_once(x), None), lambda _, cotangent: (_computed_once(cotangent),))
