"""Convolutions for GPUs and TPUs, whose derivatives of every order are again plain convolutions.

JAX's own gradient of a transposed convolution has a dilated window as large as the image, for which cuDNN has no good
kernel. But a convolution is linear in its input and in its kernel, so it and its two transposes are each other's
derivatives, and cuDNN has a call for each of the three.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from stylegan.networks.convolution import LAYOUT, Convolutions
from stylegan.networks.resampling import blur_in_one_pass, blur_kernel, double_in_one_pass, halve_in_one_pass

_MOST_COLOURS = 4


@dataclasses.dataclass(frozen=True)
class AcceleratorConvolutions(Convolutions):
    """The convolutions for GPUs and TPUs, written so that every derivative is also a plain convolution.

    Layers with fewer than `wide` input or output channels fold the resampling filter into their kernel. That takes four
    times the multiplications, but saves a pass over the image, and memory traffic is what limits a narrow layer.
    """

    wide: int = 64

    def same(self, x: Array, kernel: Array) -> Array:
        return _convolve(_Geometry(x.shape, kernel.shape, stride=1, padding=1), x, kernel)

    def strided(self, x: Array, kernel: Array, padding: int = 0) -> Array:
        return _convolve(_Geometry(x.shape, kernel.shape, stride=2, padding=padding), x, kernel)

    def transposed(self, x: Array, kernel: Array, padding: int = 0) -> Array:
        kernel = kernel.swapaxes(2, 3)
        sides = (2 * (side - 1 - padding) + len(kernel) for side in x.shape[1:3])
        return _to_input(_Geometry((len(x), *sides, kernel.shape[2]), kernel.shape, 2, padding), x, kernel)

    def blur(self, x: Array, padding: int) -> Array:
        return blur_in_one_pass(x, padding)

    def down(self, x: Array, kernel: Array) -> Array:
        return self.strided(x, blur_kernel(kernel), padding=2) if self._folds(kernel) else super().down(x, kernel)

    def up(self, x: Array, kernel: Array) -> Array:
        return self.transposed(x, blur_kernel(kernel), padding=2) if self._folds(kernel) else super().up(x, kernel)

    def pointwise(self, x: Array, kernel: Array) -> Array:
        if kernel.shape[-2] > _MOST_COLOURS:
            return super().pointwise(x, kernel)
        # With so few input channels, XLA fuses these products into the activation, and never stores their sum.
        return functools.reduce(jnp.add, (x[..., k, None] * kernel[..., None, None, k, :] for k in range(x.shape[-1])))

    def pointwise_down(self, x: Array, kernel: Array) -> Array:
        if self._folds(kernel):
            return self.strided(x, blur_kernel(kernel[None, None]), padding=1)
        return super().pointwise_down(x, kernel)

    def halve(self, x: Array) -> Array:
        return halve_in_one_pass(x)

    def upsample(self, image: Array) -> Array:
        return 4 * double_in_one_pass(image)

    def _folds(self, kernel: Array) -> bool:
        return min(kernel.shape[-2:]) < self.wide


class _Geometry(NamedTuple):
    input: tuple[int, ...]
    kernel: tuple[int, ...]
    stride: int
    padding: int

    def apply(self, x: Array, kernel: Array) -> Array:
        return lax.conv_general_dilated(x, kernel, [self.stride] * 2, [(self.padding,) * 2] * 2, None, None, LAYOUT)


_with_own_gradient = functools.partial(jax.custom_vjp, nondiff_argnums=(0,))


@_with_own_gradient
def _convolve(geometry: _Geometry, x: Array, kernel: Array) -> Array:
    return geometry.apply(x, kernel)


@_with_own_gradient
def _to_input(geometry: _Geometry, y: Array, kernel: Array) -> Array:
    # XLA recognises cuDNN's input gradient by its reversed kernel. Without the barrier, it would move that reversal in
    # among the operations that scale the kernel.
    x, kernel = jax.ShapeDtypeStruct(geometry.input, y.dtype), lax.optimization_barrier(kernel)
    return jax.linear_transpose(lambda x: geometry.apply(x, kernel), x)(y)[0]


@_with_own_gradient
def _to_kernel(geometry: _Geometry, x: Array, y: Array) -> Array:
    kernel = jax.ShapeDtypeStruct(geometry.kernel, y.dtype)
    return jax.linear_transpose(lambda kernel: geometry.apply(x, kernel), kernel)(y)[0]


_convolve.defvjp(
    lambda geometry, x, kernel: (_convolve(geometry, x, kernel), (x, kernel)),
    lambda geometry, saved, dy: (_to_input(geometry, dy, saved[1]), _to_kernel(geometry, saved[0], dy)),
)
_to_input.defvjp(
    lambda geometry, y, kernel: (_to_input(geometry, y, kernel), (y, kernel)),
    lambda geometry, saved, dx: (_convolve(geometry, dx, saved[1]), _to_kernel(geometry, dx, saved[0])),
)
_to_kernel.defvjp(
    lambda geometry, x, y: (_to_kernel(geometry, x, y), (x, y)),
    lambda geometry, saved, dkernel: (_to_input(geometry, saved[1], dkernel), _convolve(geometry, saved[0], dkernel)),
)
