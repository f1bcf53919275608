"""StyleGAN2's optimiser, and wrappers that scale or freeze the updates of some parameters."""

from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import optax

# Takes the steps between a network's lazy penalties. The optimiser is for a learning rate of 1: the step multiplies
# its updates by the real one, which therefore is not compiled in.
OptimizerFactory = Callable[[int], optax.GradientTransformation]
Layers = Collection[tuple[str, str]]  # each by its block and its name
Path = tuple[str, ...]  # of a parameter


def lazy_adam(penalty_interval: int) -> optax.GradientTransformation:
    """Adam with β = (0, 0.99), with its rate and β₂ corrected for lazy regularisation (StyleGAN2, appendix B).

    With β₁ = 0 Adam is RMSProp with bias correction. It is built as that, which saves storing the first moments.
    """
    c = penalty_interval / (penalty_interval + 1)
    return optax.rmsprop(c, decay=0.99**c, eps=1e-8, eps_in_sqrt=False, bias_correction=True)


def scaling(optimizer: optax.GradientTransformation, factor: Callable[[Path], float]) -> optax.GradientTransformation:
    """Wrap `optimizer` to multiply each parameter's update by `factor(path)`.

    The optimiser's state keeps its shape, so a resume may change the factors.
    """

    def scale(path: tuple[Any, ...], leaf: jax.Array) -> jax.Array:
        return leaf * factor(tuple(part.key for part in path))

    return _followed_by(optimizer, lambda updates: jax.tree.map_with_path(scale, updates))


def slowing_noise(optimizer: optax.GradientTransformation, multiplier: float) -> optax.GradientTransformation:
    return scaling(optimizer, lambda path: multiplier if path[-1] == "noise_strength" else 1)


def freezing(optimizer: optax.GradientTransformation, layers: Layers) -> optax.GradientTransformation:
    """Mask the updates of `layers`. Unlike `optax.masked` this keeps the state's shape, so a resume may unfreeze."""
    return _followed_by(optimizer, lambda updates: zeroed(updates, layers))


def _followed_by(optimizer: optax.GradientTransformation, change: Callable[[Any], Any]) -> optax.GradientTransformation:
    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        updates, state = optimizer.update(gradients, state, params)
        return change(updates), state

    return optax.GradientTransformation(optimizer.init, update)


def zeroed(tree: Any, layers: Layers) -> Any:
    def mask(path: tuple[Any, ...], leaf: jax.Array) -> jax.Array:
        return jnp.zeros_like(leaf) if tuple(part.key for part in path[:2]) in layers else leaf

    return jax.tree.map_with_path(mask, tree)
