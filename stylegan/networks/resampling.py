"""The [1, 3, 3, 1] low-pass filter that goes with every change of resolution."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

TAPS = np.array([1, 3, 3, 1]) / 8


def pad_image(x: Array, before: int, after: int, between: int = 0) -> Array:
    """Put zeros around the rows and columns of [N, H, W, C], and between them."""
    edges = (before, after, between)
    return lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), edges, edges, (0, 0, 0)])


def blur_by_convolution(x: Array, padding: int) -> Array:
    """Filter each channel after padding every side, so that a side of n pixels becomes n + 2·padding − 3."""
    channels = x.shape[-1]
    kernel = jnp.broadcast_to(jnp.asarray(np.outer(TAPS, TAPS), x.dtype)[..., None, None], (4, 4, 1, channels))
    return lax.conv_general_dilated(
        x, kernel, (1, 1), [(padding, padding)] * 2, None, None, ("NHWC", "HWIO", "NHWC"), channels
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def blur_by_slices(x: Array, padding: int) -> Array:
    """The same filter as sums of shifted slices, which a CPU runs far faster than a depthwise convolution."""
    x = pad_image(x, padding, padding)
    x = (x[:, :-3] + x[:, 3:]) * 0.125 + (x[:, 1:-2] + x[:, 2:-1]) * 0.375
    return (x[:, :, :-3] + x[:, :, 3:]) * 0.125 + (x[:, :, 1:-2] + x[:, :, 2:-1]) * 0.375


# The filter is symmetric, so its transpose is itself with the complementary padding. That holds to any order.
blur_by_slices.defvjp(
    lambda x, padding: (blur_by_slices(x, padding), None),
    lambda padding, _, cotangent: (blur_by_slices(cotangent, 3 - padding),),
)


def upsample_image(image: Array) -> Array:
    """Double [N, H, W, C]: insert zeros and filter with gain 4, as one small matrix product an axis.

    An image has too few channels to fill a vector register, so neither form of the filter above suits it.
    """

    def doubling(size: int) -> Array:
        tap = 2 * jnp.arange(size) - jnp.arange(2 * size)[:, None] + 2
        return jnp.where((tap >= 0) & (tap < 4), jnp.asarray(2 * TAPS, image.dtype)[tap % 4], 0)

    _, height, width, _ = image.shape
    return jnp.einsum("yh,nhwc,xw->nyxc", doubling(height), image, doubling(width), precision="highest")
