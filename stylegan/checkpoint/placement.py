"""Where a restored array goes: it stays on the host, or it goes to one device or to all."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from stylegan import parallel
from stylegan.io.trees import KeyData

# Takes an array or a key and the template's leaf for it, which may be ABSENT, and returns what the caller gets.
Placement = Callable[[Any, Any], Any]


def as_numpy(leaf: Any, model: Any) -> Any:
    """Return a restored leaf as NumPy, so that JAX need not start.

    A PRNG key is returned as its raw data, unless `model`, the template's leaf, is itself a key.
    """
    return leaf.data if isinstance(leaf, KeyData) and not parallel.is_key(model) else on_host(leaf, model)


def on_host(leaf: Any, model: Any) -> Any:
    return jax.random.wrap_key_data(jnp.asarray(leaf.data), impl=leaf.impl) if isinstance(leaf, KeyData) else leaf


def on_each_device(leaf: Any, model: Any) -> Any:
    leaf = on_host(leaf, model)
    is_text_or_date = isinstance(leaf, np.ndarray) and leaf.dtype.kind in "SUMm"
    if is_text_or_date or parallel.has_device_axis(leaf):
        return leaf
    return parallel.replicate(leaf, copy=leaf is model)


def like_template(leaf: Any, model: Any) -> Any:
    """Put a restored array on the same devices as `model`, the template's array that it replaces."""
    leaf = on_host(leaf, model)
    if leaf is model:
        return leaf
    if isinstance(model, jax.Array):
        if parallel.has_device_axis(model) and leaf.shape == model.shape[1:]:
            return parallel.replicate(leaf, copy=False)
        return jax.device_put(leaf, model.sharding if model.committed else None)
    return leaf[()] if isinstance(model, np.generic) else leaf
