"""Turning uniform random numbers into the amounts of transforms."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erfinv


class ParamSampler:
    """Uses up the columns of `uniforms`, [N, columns], in order. An amount is 0 where its transform does not fire."""

    def __init__(self, uniforms: Array, p: Array | float) -> None:
        self.p, self._used = p, 0
        self._uniform = uniforms
        self._normal = 2**0.5 * erfinv(jnp.maximum(2 * uniforms - 1, -1 + 2**-23))

    def fires(self, p: Array | None = None) -> Array:
        return self._next(self._uniform) < (self.p if p is None else p)

    def choice(self, fires: Array, count: int) -> Array:
        """One of 0 to count − 1."""
        return fires * jnp.floor(self._next(self._uniform) * count)

    def uniform(self, fires: Array, limit: float) -> Array:
        """Within ±limit."""
        return fires * (2 * self._next(self._uniform) - 1) * limit

    def normal(self, fires: Array, deviation: float) -> Array:
        return fires * self._next(self._normal) * deviation

    def _next(self, table: Array) -> Array:
        assert self._used < table.shape[1]
        self._used += 1
        return table[:, self._used - 1]
