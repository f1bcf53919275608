"""The one interface of the feature networks, and loading one by its name."""

import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import xxhash
from jax import Array
from jax.typing import ArrayLike

from stylegan.errors import InputError
from stylegan.features import dinov2, inception
from stylegan.features.weights import read_weights

T = TypeVar("T")
_NETWORKS = {"inception": inception, "dinov2-small": dinov2}
_BEHIND_TRANSPARENCY = 128  # Grey, so that neither black nor white is the same as nothing.


@dataclasses.dataclass(frozen=True, eq=False)
class FeatureNetwork:
    """Both functions are pure and differentiable, and take images [N, H, W, C] in 0…255 with 1, 3 or 4 channels."""

    name: str
    params: Any = dataclasses.field(repr=False)
    """A tree of NumPy arrays."""
    features: Callable[[Any, ArrayLike], Array]
    """From `params` and images to the [N, D] that are scored."""
    activations: Callable[[Any, ArrayLike], list[Array]]
    """From `params` and images to a few inner layers, each [N, h, w, c], for a perceptual loss."""

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the weights, whichever file they came from."""
        return fingerprint(self.params)


def fingerprint(params: Any) -> str:
    digest = xxhash.xxh3_128()
    for leaf in jax.tree.leaves(params):
        digest.update(np.ascontiguousarray(leaf).data)
    return digest.hexdigest()


def load_features(name: str, weights: str | os.PathLike[str] | None = None) -> FeatureNetwork:
    """The network `inception` or `dinov2-small`. Its weights are downloaded once, unless `weights` names a file.

    Raises InputError if they cannot be had, or are another network's.
    """
    if name not in _NETWORKS:
        raise InputError(f"{name} is not a feature network. Use {' or '.join(_NETWORKS)}.")
    network = _NETWORKS[name]
    params = network.convert(read_weights(name, network.PUBLISHED, network.shapes(), weights))
    return FeatureNetwork(name, params, _for_any_images(network.features), _for_any_images(network.activations))


def _for_any_images(function: Callable[[Any, Array], T]) -> Callable[[Any, ArrayLike], T]:
    def apply(params: Any, images: ArrayLike) -> T:
        # An accelerator would otherwise round the products, and scores would depend on the hardware.
        with jax.default_matmul_precision("highest"):
            return function(jax.tree.map(jnp.asarray, params), to_rgb(jnp.asarray(images, jnp.float32)))

    return apply


def to_rgb(images: Array) -> Array:
    """Grey, RGB or RGBA in 0…255, as a pretrained network takes it."""
    if images.shape[-1] == 4:
        opacity = images[..., 3:] / 255
        return images[..., :3] * opacity + _BEHIND_TRANSPARENCY * (1 - opacity)
    return jnp.broadcast_to(images, (*images.shape[:-1], 3))
