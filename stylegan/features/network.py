"""The interface that all feature networks share, and loading one by its name."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from stylegan.errors import InputError
from stylegan.features import dinov2, inception, vgg
from stylegan.features.weights import File, fingerprint, read_named_weights

T = TypeVar("T")
# Each has `published`, `shapes`, `convert`, `features` and `activations`.
NETWORKS: dict[str, Any] = {
    "inception": inception,
    "vgg16": vgg,
    "dinov2-small": dinov2.SMALL,
    "dinov2-base": dinov2.BASE,
    "dinov2-large": dinov2.LARGE,
}
_BEHIND_TRANSPARENCY = 128  # Grey, so that transparent pixels differ from both black and white ones.


@dataclasses.dataclass(frozen=True, eq=False)
class FeatureNetwork:
    """A pretrained network and its weights.

    `features` and `activations` are pure and differentiable, and take `params` and images [N, H, W, C] in 0…255.
    """

    name: str
    """As in a score's name. It ends with a hash if the weights are not the published ones."""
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


def load_features(name: str, weights: File = None) -> FeatureNetwork:
    """Load the feature network called `name` in `NETWORKS`.

    Its weights are downloaded once, unless `weights` names a file. Raises InputError if they are unavailable, or are
    another network's.
    """
    if name not in NETWORKS:
        raise InputError(f"{name} is not a feature network. Use one of {', '.join(NETWORKS)}.")
    network = NETWORKS[name]
    name, tensors = read_named_weights(name, network.published, network.shapes(), weights)
    functions = _for_any_images(network.features), _for_any_images(network.activations)
    return FeatureNetwork(name, network.convert(tensors), *functions)


def _for_any_images(function: Callable[[Any, Array], T]) -> Callable[[Any, ArrayLike], T]:
    def apply(params: Any, images: ArrayLike) -> T:
        # An accelerator would otherwise round the products, and scores would depend on the hardware.
        with jax.default_matmul_precision("highest"):
            return function(jax.tree.map(jnp.asarray, params), to_rgb(jnp.asarray(images, jnp.float32)))

    return apply


def to_rgb(images: Array) -> Array:
    """Grey, RGB or RGBA in 0…255 to RGB. Transparent pixels are laid over mid-grey."""
    if images.shape[-1] == 4:
        opacity = images[..., 3:] / 255
        return images[..., :3] * opacity + _BEHIND_TRANSPARENCY * (1 - opacity)
    return jnp.broadcast_to(images, (*images.shape[:-1], 3))
