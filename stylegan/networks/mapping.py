"""The mapping network, from a latent and a label to w."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from stylegan.networks.layers import Dense, activate

LR_MULTIPLIER = 0.01


class Mapping(nn.Module):
    features: int
    layers: int

    @nn.compact
    def __call__(self, z: Array | None, labels: Array) -> Array:
        """Map z [N, z_dim] and labels [N, label_dim] to w. `z` may be None, and `label_dim` may be 0."""
        parts = [] if z is None else [z]
        if labels.shape[1]:
            parts.append(Dense(self.features, name="embed")(labels))
        x = jnp.concatenate([_normalise(part) for part in parts], axis=1)
        for layer in range(self.layers):
            x = activate(Dense(self.features, lr_multiplier=LR_MULTIPLIER, name=f"fc{layer}")(x))
        return x


def truncate(ws: Array, w_avg: Array, psi: Array | float, cutoff: int | None = None) -> Array:
    """The truncation trick: scale the distance of ws [N, styles, w_dim] from `w_avg` by `psi`.

    With a `cutoff`, only that many leading styles change.
    """
    return ws.at[:, :cutoff].set(w_avg + psi * (ws[:, :cutoff] - w_avg))


def _normalise(x: Array) -> Array:
    return x * lax.rsqrt(jnp.mean(jnp.square(x), axis=1, keepdims=True) + 1e-8)
