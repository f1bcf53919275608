"""LPIPS (Zhang et al. 2018): how different two images look, as a weighted distance between VGG-16's activations."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from stylegan.features import vgg
from stylegan.features.network import to_rgb
from stylegan.features.weights import File, Published, fingerprint, read_named_weights

PUBLISHED = Published(
    "https://raw.githubusercontent.com/richzhang/PerceptualSimilarity/082bb24f84c091ea94de2867d34c4544f68e0963/lpips/weights/v0.1/vgg.pth",
    sha256="a78928a0af1e5f0fcb1f3b9e8f8c3a2a5a3de244d830ad5c1feddc79b8432868",
    fingerprint="2a74543b6d5e6a28c170a2c5c46c082c",
)
_VGG = dataclasses.replace(vgg.published, fingerprint="e5965672d5ecd4421ed07951b1a98b43")  # of its convolutions alone
SHAPES = {f"lin{stage}.model.1.weight": (1, width, 1, 1) for stage, width in enumerate(vgg.WIDTHS)}


class Lpips(NamedTuple):
    name: str
    """As in a score's name: `lpips`, with a hash added if any of the weights are not the published ones."""
    params: Any


def load_lpips(channel_weights: File = None, vgg_weights: File = None) -> Lpips:
    """Load LPIPS's channel weights and its VGG-16. Each is downloaded once, unless a file is given.

    Raises InputError if either is unavailable.
    """
    channels = read_named_weights("lpips", PUBLISHED, SHAPES, channel_weights, "eval.lpips_weights or --lpips-weights")
    given_as = "eval.weights or --weights, with vgg16 as the features"
    backbone = read_named_weights("vgg16", _VGG, vgg.shapes(dense=False), vgg_weights, given_as)
    params = {"vgg": vgg.convert(backbone.tensors), "channels": [channels.tensors[name].ravel() for name in SHAPES]}
    is_published = (channels.name, backbone.name) == ("lpips", "vgg16")
    return Lpips("lpips" if is_published else f"lpips-{fingerprint(params)[:8]}", params)


def distance(params: Any, a: Array, b: Array) -> Array:
    """The LPIPS distance [N] between two batches of images [N, H, W, C] in 0…255. It is pure and differentiable."""
    with jax.default_matmul_precision("highest"):
        stages = vgg.activations(params["vgg"], to_rgb(jnp.concatenate([a, b]).astype(jnp.float32)))
    total = jnp.zeros(len(a))
    for stage, weights in zip(stages, params["channels"], strict=True):
        of_a, of_b = jnp.split(stage * jax.lax.rsqrt(jnp.square(stage).sum(-1, keepdims=True) + 1e-20), 2)
        total += (jnp.square(of_a - of_b) * weights).sum(-1).mean((1, 2))
    return total
