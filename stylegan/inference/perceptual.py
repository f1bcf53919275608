"""The perceptual loss between two images: squared pixel error plus distance in a pretrained network's activations."""

import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jax import Array, lax

from stylegan.errors import InputError
from stylegan.features import load_features
from stylegan.features.network import to_rgb
from stylegan.features.resnet import RESNETS
from stylegan.features.weights import read_weights
from stylegan.networks.compute import Compute

Features = Literal["resnet18", "dinov2-small", "inception", "none"]
DEFAULT_FEATURES: Features = "resnet18"
_RESNET = RESNETS["timm/resnet18.a1_in1k"]
_SMALL_SIDE, _LARGEST_SIDE = 64, 256


class Target(NamedTuple):
    """The photos that a perceptual loss compares with: float32 pixels [N, H, W, C] in 0…255, and their activations."""

    pixels: Array
    layers: list[Array]


@functools.partial(jax.tree_util.register_dataclass, data_fields=["params"], meta_fields=["activations"])
@dataclasses.dataclass(frozen=True)
class Perception:
    """A perceptual loss, with its frozen feature network.

    It is a JAX pytree, so that a compiled function takes the network's weights as an argument.
    """

    params: Any
    activations: Callable[[Any, Array], list[Array]]

    def layers(self, pixels: Array) -> list[Array]:
        """Each layer's activations [N, h, w, c] for pixels in 0…255, normalised to unit length along the channels."""
        layers = self.activations(self.params, pixels)
        return [x * lax.rsqrt(jnp.square(x).sum(axis=-1, keepdims=True) + 1e-8) for x in layers]

    @jax.jit
    def target(self, photos: Any) -> Target:
        """Precompute the float pixels and feature layers of uint8 photos [N, H, W, C], for `distance`."""
        pixels = photos.astype(jnp.float32)
        return Target(pixels, self.layers(pixels))

    def distance(self, images: Array, target: Target, pixel_weight: float) -> Array:
        """The loss [N] between generated `images`, nominally in [-1, 1], and the target photos.

        It is LPIPS (Zhang et al. 2018) without its learned weights, plus `pixel_weight` times the mean squared error.
        """
        pixels = _forgive_overshoot(127.5 * (images + 1), target.pixels)
        pairs = zip(self.layers(pixels), target.layers, strict=True)
        perceptual = sum(jnp.square(a - b).sum(axis=-1).mean(axis=(1, 2)) / len(target.layers) for a, b in pairs)
        return perceptual + pixel_weight * jnp.square((pixels - target.pixels) / 127.5).mean(axis=(1, 2, 3))


def load_perception(features: Features | None, weights: str | os.PathLike[str] | None = None) -> Perception:
    """Load the feature network for a perceptual loss. With `none` or None, the loss compares only pixels.

    Its weights are downloaded once, unless `weights` names a file.
    """
    if features not in (*get_args(Features), None):
        raise InputError(f"{features} is not a feature network. Use one of {', '.join(get_args(Features))}.")
    if features is None or features == "none":
        if weights is not None:
            raise InputError("The weights are for a feature network, but the features are none. Leave one of them out.")
        return Perception({}, _no_activations)
    return _load(features, None if weights is None else os.fspath(weights))


@functools.lru_cache(maxsize=1)  # The same object reuses the programs that were compiled for it.
def _load(features: str, weights: str | None) -> Perception:
    if features == "resnet18":
        tensors = read_weights(features, _RESNET.published, _RESNET.shapes(), weights, "--weights")
        return Perception(jax.device_put(_RESNET.convert(tensors)), _resnet_activations)
    network = load_features(features, weights)
    return Perception(jax.device_put(network.params), network.activations)


def _no_activations(params: Any, pixels: Array) -> list[Array]:
    return []


def _resnet_activations(params: Any, pixels: Array) -> list[Array]:
    """The outputs of ResNet-18's first three stages, for pixels in 0…255.

    Small images are first doubled in size, since the first stage has a stride of 4. Large ones are reduced, to save
    time.
    """
    count, height, width, _ = pixels.shape
    side = min(height, width)
    scale = 2 if side <= _SMALL_SIDE else min(_LARGEST_SIDE / side, 1)
    resized = jax.image.resize(to_rgb(pixels), (count, round(height * scale), round(width * scale), 3), "linear")
    return _RESNET.taps(params, resized, Compute.for_device("float32").convolutions)


def _forgive_overshoot(pixels: Array, target: Array) -> Array:
    """Clip pixels that overshoot a pure black or white target, so that they add nothing to the loss.

    The saved picture is clipped anyway.
    """
    return jnp.where(((target == 0) & (pixels < 0)) | ((target == 255) & (pixels > 255)), target, pixels)
