"""The [1, 3, 3, 1] low-pass filter that goes with every change of resolution."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Blur = Callable[[Array, int], Array]
TAPS = np.array([1, 3, 3, 1]) / 8


def pad_image(x: Array, before: int, after: int, between: int = 0) -> Array:
    """Pad the height and width of `x` [N, H, W, C] with zeros: `before` it, `after` it and `between` its pixels."""
    edges = (before, after, between)
    return lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), edges, edges, (0, 0, 0)])


def block_means(x: Array, rows: int, columns: int) -> Array:
    """Reduce [N, H, W, C] to [N, rows, columns, C], in which each pixel is the mean of an equal block of pixels.

    It adds rows and then multiplies by a matrix, because a CPU is slow to reduce over an axis beside so few channels.
    """
    count, height, width, channels = x.shape
    if (rows, columns) == (height, width):
        return x
    strips = functools.reduce(jnp.add, jnp.unstack(x.reshape(count * rows, -1, width * channels), axis=1))
    means = np.tile(np.eye(channels, dtype=np.float32), (width // columns, 1)) * (rows * columns / (height * width))
    return jnp.matmul(strips.reshape(-1, len(means)), means, precision="highest").reshape(count, rows, columns, -1)


def blur_by_convolution(x: Array, padding: int) -> Array:
    """Low-pass filter by a depthwise convolution. A side of n pixels becomes n + 2·padding − 3."""
    channels = x.shape[-1]
    kernel = jnp.broadcast_to(jnp.asarray(np.outer(TAPS, TAPS), x.dtype)[..., None, None], (4, 4, 1, channels))
    return lax.conv_general_dilated(
        x, kernel, (1, 1), [(padding, padding)] * 2, None, None, ("NHWC", "HWIO", "NHWC"), channels
    )


def _its_own_transpose(blur: Blur) -> Blur:
    """Give `blur` a custom gradient that calls `blur` again, for derivatives of every order.

    The filter is symmetric, so its transpose is the same filter with a padding of 3 − padding.
    """
    wrapped = jax.custom_vjp(blur, nondiff_argnums=(1,))
    wrapped.defvjp(lambda x, padding: (wrapped(x, padding), None), lambda padding, _, dy: (wrapped(dy, 3 - padding),))
    return wrapped


@_its_own_transpose
def blur_by_slices(x: Array, padding: int) -> Array:
    """Low-pass filter by summing shifted slices, an axis at a time. A CPU runs this far faster than a convolution."""
    x = pad_image(x, padding, padding)
    x = _weigh(x[:, :-3], x[:, 1:-2], x[:, 2:-1], x[:, 3:])
    return _weigh(x[:, :, :-3], x[:, :, 1:-2], x[:, :, 2:-1], x[:, :, 3:])


@_its_own_transpose
def blur_in_one_pass(x: Array, padding: int) -> Array:
    """Low-pass filter both axes at once. It takes twice the additions, but a GPU fuses it with nearby operations."""
    return _sixteen_taps(pad_image(x, padding, padding), stride=1)


def blur_kernel(kernel: Array) -> Array:
    """Fold the low-pass filter into `kernel`, so that one convolution does both. It grows by three taps each way."""
    size, _, *channels = kernel.shape
    blurred = blur_in_one_pass(kernel.reshape(1, size, size, -1).astype(jnp.float32), 3)
    return blurred.reshape(size + 3, size + 3, *channels).astype(kernel.dtype)


@jax.custom_vjp
def halve_in_one_pass(x: Array) -> Array:
    """Downsample by 2, computing the low-pass filter only at the pixels that are kept."""
    return _sixteen_taps(pad_image(x, 1, 1), stride=2)


@jax.custom_vjp
def double_in_one_pass(x: Array) -> Array:
    """Upsample by 2, as the transpose of `halve_in_one_pass`. Each new pixel mixes the four nearest old ones."""
    batch, height, width, channels = x.shape
    padded = pad_image(x, 1, 1)
    is_left = jnp.arange(2)[:, None] == 0

    def doubled_row(row: int) -> Array:
        left, own, right = (padded[:, row : row + height, None, k : k + width, None] for k in range(3))
        return own * 0.375 + jnp.where(is_left, left, right) * 0.125

    doubled = doubled_row(1) * 0.375 + jnp.where(is_left[..., None, None], doubled_row(0), doubled_row(2)) * 0.125
    return doubled.reshape(batch, 2 * height, 2 * width, channels)


halve_in_one_pass.defvjp(lambda x: (halve_in_one_pass(x), None), lambda _, dy: (double_in_one_pass(dy),))
double_in_one_pass.defvjp(lambda x: (double_in_one_pass(x), None), lambda _, dy: (halve_in_one_pass(dy),))


def _sixteen_taps(x: Array, stride: int) -> Array:
    _, height, width, _ = x.shape

    def filtered_row(row: int) -> Array:
        ends = ((len(x), height - 3 + row, width - 3 + k, x.shape[3]) for k in range(4))
        return _weigh(*(lax.slice(x, (0, row, k, 0), end, (1, stride, stride, 1)) for k, end in enumerate(ends)))

    return _weigh(*map(filtered_row, range(4)))


def _weigh(a: Array, b: Array, c: Array, d: Array) -> Array:
    return (a + d) * 0.125 + (b + c) * 0.375


def upsample_by_matrices(image: Array) -> Array:
    """Upsample [N, H, W, C] by 2: insert zeros and filter with gain 4, as one small matrix product for each axis.

    This suits a CPU, where an image has too few channels to fill a vector register in the slice-based filters.
    """

    def doubling(size: int) -> Array:
        tap = 2 * jnp.arange(size) - jnp.arange(2 * size)[:, None] + 2
        return jnp.where((tap >= 0) & (tap < 4), jnp.asarray(2 * TAPS, image.dtype)[tap % 4], 0)

    _, height, width, _ = image.shape
    return jnp.einsum("yh,nhwc,xw->nyxc", doubling(height), image, doubling(width), precision="highest")
