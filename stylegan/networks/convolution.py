"""The convolutions that the networks need, as XLA's own operation. Kernels are [3, 3, in, out]."""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from stylegan.networks.resampling import blur_by_convolution, pad_image

LAYOUT = ("NHWC", "HWIO", "NHWC")


@dataclasses.dataclass(frozen=True)
class Convolutions:
    """The definition, which each device's tuned subclass must match."""

    def same(self, x: Array, kernel: Array) -> Array:
        """Keep the size."""
        return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=LAYOUT)

    def strided(self, x: Array, kernel: Array) -> Array:
        """Stride 2 with no padding: a side of 2n + 1 pixels becomes n."""
        return lax.conv_general_dilated(x, kernel, (2, 2), "VALID", dimension_numbers=LAYOUT)

    def transposed(self, x: Array, kernel: Array) -> Array:
        """Stride 2, transposed: a side of n pixels becomes 2n + 1."""
        flipped = jnp.flip(kernel, (0, 1))
        return lax.conv_general_dilated(x, flipped, (1, 1), [(2, 2)] * 2, (2, 2), dimension_numbers=LAYOUT)

    def blur(self, x: Array, padding: int) -> Array:
        """The resampling filter: a side of n pixels becomes n + 2·padding − 3."""
        return blur_by_convolution(x, padding)

    def down(self, x: Array, kernel: Array) -> Array:
        """Filter and convolve, to half the size."""
        return self.strided(self.blur(x, 2), kernel)

    def up(self, x: Array, kernel: Array) -> Array:
        """Convolve and filter, to twice the size. The inserted zeros leave a gain of a quarter."""
        return self.blur(self.transposed(x, kernel), 1)

    def pointwise(self, x: Array, kernel: Array) -> Array:
        """A 1×1 convolution, by a kernel [in, out], or by one for each sample, [N, in, out]."""
        # With the pixels on one axis, the kernel's gradient needs no transposed copy of them.
        return (x.reshape(*kernel.shape[:-2], -1, x.shape[-1]) @ kernel).reshape(*x.shape[:-1], -1)

    def pointwise_down(self, x: Array, kernel: Array) -> Array:
        """Filter and convolve by a kernel [in, out], to half the size."""
        return self.pointwise(self.halve(x), kernel)

    def sum_of_taps(self, kernel: Array) -> Array:
        """[in, out]"""
        return kernel.sum(axis=(0, 1))

    def halve(self, x: Array) -> Array:
        """Filter, and keep every second pixel."""
        return self.blur(x, 1)[:, ::2, ::2]

    def upsample(self, image: Array) -> Array:
        """Double the image that the generator has drawn so far: insert zeros, and filter."""
        return 4 * self.blur(pad_image(image, 0, 0, between=1), 2)
