"""Layers with an equalised learning rate: weights are stored with unit variance and scaled where they are used."""

import math
from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from stylegan.networks.convolution import Convolutions
from stylegan.networks.initial import normal_param

zeros = nn.initializers.zeros


def activate(x: Array, clamp: float | None = None) -> Array:
    """Apply leaky ReLU with a gain of √2, which keeps the variance. Then clip to ±`clamp`, if that is given."""
    return limit(x * jnp.where(x > 0, math.sqrt(2), 0.2 * math.sqrt(2)).astype(x.dtype), clamp)


def limit(x: Array, clamp: float | None) -> Array:
    # A select has a far cheaper derivative than `jnp.clip`, which shares the gradient out at ties.
    return x if clamp is None else jnp.where(jnp.abs(x) > clamp, jnp.where(x > 0, clamp, -clamp).astype(x.dtype), x)


def _spread(values: Array, over: Array) -> Array:
    """Broadcast float32 `values` to the shape of `over` and cast them to its dtype, if that is not float32.

    Broadcasting comes first, so that their gradient is summed over the pixels in float32.
    """
    return values if over.dtype == values.dtype else jnp.broadcast_to(values, over.shape).astype(over.dtype)


class Dense(nn.Module):
    features: int
    lr_multiplier: float = 1.0
    initial_bias: float = 0.0

    @nn.compact
    def __call__(self, x: Array) -> Array:
        fan_in = x.shape[-1]
        weight = normal_param(self, "weight", (fan_in, self.features), 1 / self.lr_multiplier)
        bias = self.param("bias", nn.initializers.constant(self.initial_bias), (self.features,))
        return x @ weight * (self.lr_multiplier / math.sqrt(fan_in)) + bias * self.lr_multiplier


class Conv(nn.Module):
    """The discriminator's convolution, with its bias and activation unless it is `linear`."""

    features: int
    convolutions: Convolutions
    clamp: float | None = None
    size: Literal[1, 3] = 3
    down: bool = False
    linear: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        weight = normal_param(self, "weight", (self.size, self.size, x.shape[-1], self.features))
        kernel = (weight / math.sqrt(weight.size / self.features)).astype(x.dtype)
        ops = self.convolutions
        if self.size == 1:
            x = (ops.pointwise_down if self.down else ops.pointwise)(x, kernel[0, 0])
        else:
            x = ops.down(x, kernel) if self.down else ops.same(x, kernel)
        if self.linear:
            return x
        bias = jnp.tile(self.param("bias", zeros, (self.features,)), ops.side_by_side(x))
        wide = x.reshape(*x.shape[:2], -1, len(bias))
        return activate(wide + _spread(bias, wide), self.clamp).reshape(x.shape)


class StyledConv(nn.Module):
    """Modulate, convolve, demodulate, add noise, activate (equations 1 to 3 of the StyleGAN2 paper).

    Scaling the activations instead of the kernel gives the same result, and lets the whole batch share one kernel.
    """

    features: int
    convolutions: Convolutions
    clamp: float | None
    up: bool = False

    @nn.compact
    def __call__(self, x: Array, w: Array, noise: Array) -> Array:
        """Apply the layer to x [N, H, W, C] with style w [N, w_dim]. `noise` is [N or 1, H', W'], the output's size."""
        inputs, dtype, ops = x.shape[-1], x.dtype, self.convolutions
        weight = normal_param(self, "weight", (3, 3, inputs, self.features))
        bias = self.param("bias", zeros, (self.features,))
        noise_strength = self.param("noise_strength", zeros, ())
        style = Dense(inputs, initial_bias=1, name="affine")(w)
        if dtype == jnp.float16:
            # Demodulation cancels both scales, which keep the sums within float16's range. So they need no gradient,
            # and that of a maximum is infinite if XLA computes its argument twice and rounds it differently.
            weight /= jnp.abs(lax.stop_gradient(weight)).max(axis=(0, 1, 2)) * math.sqrt(9 * inputs)
            style /= jnp.abs(lax.stop_gradient(style)).max(axis=1, keepdims=True)
        demodulation = lax.rsqrt(jnp.square(style) @ ops.sum_of_taps(jnp.square(weight)) + 1e-8)

        x *= _spread(style[:, None, None], x)
        if self.up:
            x, demodulation = ops.up(x, weight.astype(dtype)), 4 * demodulation
        else:
            x = ops.same(x, weight.astype(dtype))
        # Given one shape, [N, 1, 1, C], all three get their gradients from a single pass over the image.
        terms = jnp.broadcast_arrays(demodulation[:, None, None], noise_strength, bias)
        scale, strength, shift = (_spread(term, x) for term in lax.optimization_barrier(terms))
        return activate(x * scale + noise[..., None].astype(dtype) * strength + shift, self.clamp)


class ToImage(nn.Module):
    """A modulated 1×1 convolution with no demodulation. The result is float32."""

    channels: int
    convolutions: Convolutions
    clamp: float | None

    @nn.compact
    def __call__(self, x: Array, w: Array) -> Array:
        inputs = x.shape[-1]
        weight = normal_param(self, "weight", (1, 1, inputs, self.channels))
        bias = self.param("bias", zeros, (self.channels,))
        style = Dense(inputs, initial_bias=1, name="affine")(w) / math.sqrt(inputs)
        # With so few outputs, a kernel for each sample is cheaper than scaling x.
        kernels = (style[:, :, None] * weight[0, 0]).astype(x.dtype)
        return limit(self.convolutions.pointwise(x, kernels).astype(jnp.float32) + bias, self.clamp)
