"""Turning uniform random numbers into the parameters of augmentations, such as angles and shifts."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erfinv


class ParamSampler:
    """Draws the parameters of augmentations from `uniforms`, [N, columns], using each column once.

    A parameter is 0 for an image to which its transform is not applied.
    """

    def __init__(self, uniforms: Array, p: Array | float) -> None:
        self.p, self._used = p, 0
        self._uniform = uniforms
        self._normal = 2**0.5 * erfinv(jnp.maximum(2 * uniforms - 1, -1 + 2**-23))

    def fires(self, p: Array | None = None) -> Array:
        return self._next(self._uniform) < (self.p if p is None else p)

    def choice(self, fires: Array, count: int) -> Array:
        """A random integer from 0 to count − 1 for each image, or 0 where the mask `fires` is false."""
        return fires * jnp.floor(self._next(self._uniform) * count)

    def uniform(self, fires: Array, limit: float) -> Array:
        """A uniform random number within ±limit for each image, or 0 where the mask `fires` is false."""
        return fires * (2 * self._next(self._uniform) - 1) * limit

    def normal(self, fires: Array, deviation: float) -> Array:
        return fires * self._next(self._normal) * deviation

    def _next(self, table: Array) -> Array:
        assert self._used < table.shape[1]
        self._used += 1
        return table[:, self._used - 1]
