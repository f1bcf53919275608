"""Loss scaling for float16 (Micikevicius et al. 2018), in which small gradients would otherwise round to zero.

The loss is multiplied by a power of two before the backward pass, and the gradient is divided by it afterward. Each
phase keeps its own exponent in the state, and raises it until the gradient overflows. The same batch is then computed
again with a lower one, so no update is lost.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

FIRST_EXPONENT = _HIGHEST = 32
_LOWEST = -16
_FALL, _RISE = 2, 1 / 64  # after an overflow, and after each update: so about one update in 128 is computed twice


def with_scaled_loss(gradients: Callable[[Array], tuple[Any, Any]], exponent: Array) -> tuple[Any, Any, Array]:
    """Compute a gradient with the loss scaled by 2^exponent, and retry with a lower exponent while it overflows.

    `gradients(scale)` returns the unscaled gradient and the loss's metrics. This returns those and the next exponent.
    """
    gradients = jax.jit(gradients)  # so that it is traced once for both its shapes and the loop

    def attempt(carried: tuple[Any, Any, Array, Array]) -> tuple[Any, Any, Array, Array]:
        exponent = carried[2]
        gradient, means = gradients(jnp.ldexp(jnp.float32(1), jnp.floor(exponent).astype(jnp.int32)))
        # If the forward pass is not finite, no scale will help.
        again = ~is_usable(gradient) & is_usable(means) & (exponent > _LOWEST)
        return gradient, means, jnp.where(again, exponent - _FALL, jnp.minimum(exponent + _RISE, _HIGHEST)), again

    gradient, means = jax.tree.map(jnp.zeros_like, jax.eval_shape(gradients, exponent))
    return jax.lax.while_loop(lambda carried: carried[3], attempt, (gradient, means, exponent, jnp.bool(True)))[:3]


def is_usable(tree: Any) -> Array:
    """Whether the sum of squares of all the numbers in `tree` is finite, with a margin.

    Adam squares the gradient, and a lazy penalty's gradient is first multiplied by its interval, hence the margin.
    """
    numbers, _ = ravel_pytree(tree)  # One sum compiles much faster than one for each leaf.
    return jnp.isfinite(jnp.square(numbers).sum() * 2**16)
