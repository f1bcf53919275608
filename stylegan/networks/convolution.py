"""The convolutions that the networks need, as XLA's own operation. Kernels are [3, 3, in, out]."""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from stylegan.networks.resampling import blur_by_convolution, pad_image

LAYOUT = ("NHWC", "HWIO", "NHWC")


@dataclasses.dataclass(frozen=True)
class Convolutions:
    """The reference implementation of each convolution. Subclasses tuned for a device must give the same results."""

    def same(self, x: Array, kernel: Array) -> Array:
        """Convolve at stride 1, with the padding that keeps the size."""
        return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=LAYOUT)

    def strided(self, x: Array, kernel: Array) -> Array:
        """Convolve at stride 2 with no padding: a side of 2n + 1 pixels becomes n."""
        return lax.conv_general_dilated(x, kernel, (2, 2), "VALID", dimension_numbers=LAYOUT)

    def transposed(self, x: Array, kernel: Array) -> Array:
        """A transposed convolution at stride 2: a side of n pixels becomes 2n + 1."""
        flipped = jnp.flip(kernel, (0, 1))
        return lax.conv_general_dilated(x, flipped, (1, 1), [(2, 2)] * 2, (2, 2), dimension_numbers=LAYOUT)

    def blur(self, x: Array, padding: int) -> Array:
        """Apply the low-pass resampling filter: a side of n pixels becomes n + 2·padding − 3."""
        return blur_by_convolution(x, padding)

    def down(self, x: Array, kernel: Array) -> Array:
        """Downsample by 2: apply the low-pass filter, then a strided convolution."""
        return self.strided(self.blur(x, 2), kernel)

    def up(self, x: Array, kernel: Array) -> Array:
        """Upsample by 2: apply a transposed convolution, then the low-pass filter.

        The inserted zeros scale the result by a quarter, which the caller must make up for.
        """
        return self.blur(self.transposed(x, kernel), 1)

    def pointwise(self, x: Array, kernel: Array) -> Array:
        """A 1×1 convolution, by a kernel [in, out], or by one for each sample, [N, in, out]."""
        # With the pixels on one axis, the kernel's gradient needs no transposed copy of them.
        return (x.reshape(*kernel.shape[:-2], -1, x.shape[-1]) @ kernel).reshape(*x.shape[:-1], -1)

    def pointwise_down(self, x: Array, kernel: Array) -> Array:
        """Downsample by 2, then apply a 1×1 convolution with a kernel [in, out]."""
        return self.pointwise(self.halve(x), kernel)

    def side_by_side(self, x: Array) -> int:
        """How many neighbouring pixels of `x` to treat as one in elementwise operations."""
        return 1

    def sum_of_taps(self, kernel: Array) -> Array:
        """The sum of a kernel over its 3×3 positions, [in, out]."""
        return kernel.sum(axis=(0, 1))

    def halve(self, x: Array) -> Array:
        """Downsample by 2: apply the low-pass filter, and keep every second pixel."""
        return self.blur(x, 1)[:, ::2, ::2]

    def upsample(self, image: Array) -> Array:
        """Upsample the generator's skip image by 2: insert zeros, and apply the low-pass filter."""
        return 4 * self.blur(pad_image(image, 0, 0, between=1), 2)
