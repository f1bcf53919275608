"""Small trained heads on a frozen pretrained network, which judge images beside the ordinary discriminator.

The random projections are those of Projected GAN (Sauer et al. 2021). Keeping the ordinary discriminator, without which
StyleGAN2's generator collapses, follows Kumari et al. 2022.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from stylegan.config.feature_d import FeatureDConfig
from stylegan.features.network import to_rgb
from stylegan.features.resnet import RESNETS, Moments
from stylegan.features.weights import read_weights
from stylegan.networks.compute import Compute
from stylegan.networks.convolution import Convolutions
from stylegan.networks.initial import normal_param
from stylegan.networks.layers import Dense, activate, zeros
from stylegan.networks.resampling import pad_image

WIDTH = 64  # of the projections and the heads
_LOGITS_A_SIDE = 4


class FeatureDiscriminator(nn.Module):
    settings: FeatureDConfig
    compute: Compute

    def __call__(self, frozen: Mapping[str, Any], images: Array, labels: Array) -> Array:
        """What `frozen_weights` gave, images [N, H, W, C] in [-1, 1] and [N, label_dim] to logits [N, patches]."""
        return self.judge(self.maps(frozen, images), labels)

    @nn.compact
    def judge(self, maps: list[Array], labels: Array) -> Array:
        further = max(math.ceil(math.log2(min(maps[-1].shape[1:3]) / _LOGITS_A_SIDE)), 0)
        # Each head ends on the same grid, so that all count equally.
        logits = [
            Head(len(maps) - 1 - index + further, self.compute.convolutions, name=f"head{index}")(x, labels)
            for index, x in enumerate(maps)
        ]
        return jnp.concatenate(logits, axis=1)

    @nn.nowrap
    def maps(self, frozen: Mapping[str, Any], images: Array) -> list[Array]:
        """Each tap's random projection plus those of the deeper taps, so that no head can attend to a few channels."""
        assert self.settings.resolution
        count, height, width, _ = images.shape
        zoom = self.settings.resolution / math.sqrt(height * width)
        pixels = to_rgb((images + 1) * 127.5)
        pixels = jax.image.resize(pixels, (count, round(height * zoom), round(width * zoom), 3), "linear")
        # The gradients of a mean over so many logits are too small for float16.
        dtype = jnp.bfloat16 if self.compute.precision == "bfloat16" else jnp.float32
        taps = RESNETS[self.settings.backbone].taps(frozen["backbone"], pixels.astype(dtype), self.compute.convolutions)
        maps: list[Array] = []
        for tap, projection in zip(reversed(taps), reversed(frozen["projections"]), strict=True):
            x = tap.astype(jnp.float32) @ projection["kernel"] + projection["bias"]
            deeper = self.compute.convolutions.upsample(maps[0])[:, : x.shape[1], : x.shape[2]] if maps else 0
            maps.insert(0, x + deeper)
        return maps


class Head(nn.Module):
    """Unlike Projected GAN's, it has no batch norm, with which the generator learned more slowly."""

    halvings: int
    convolutions: Convolutions

    @nn.compact
    def __call__(self, x: Array, labels: Array) -> Array:
        ops = self.convolutions
        for layer in range(max(self.halvings, 1)):
            kernel = normal_param(self, f"weight{layer}", (3, 3, WIDTH, WIDTH)) / math.sqrt(9 * WIDTH)
            x = ops.strided(pad_image(x, 1, 1), kernel) if self.halvings else ops.same(x, kernel)
            x = activate(x + self.param(f"bias{layer}", zeros, (WIDTH,)))
        # One direction for all images, plus one for the label (Miyato and Koyama 2018).
        direction = Dense(WIDTH, name="out")(jnp.pad(labels, [(0, 0), (1, 0)], constant_values=1))
        logits = (x * direction[:, None, None]).sum(axis=3).reshape(len(x), -1) / math.sqrt(WIDTH)
        return logits + self.param("level", zeros, ())


@functools.lru_cache(maxsize=1)
def frozen_weights(backbone: str, file: str | None) -> dict[str, Any]:
    """The backbone's weights, which are downloaded once unless `file` has them, and a projection of each tap."""
    network = RESNETS[backbone]
    tensors = read_weights(backbone, network.published, network.shapes(), file, given_as="feature_d.weights")
    rng = np.random.RandomState(0)  # whose draws no version of NumPy changes
    return {
        "backbone": network.convert(tensors),
        "projections": [_projection(moments, rng) for moments in network.moments(tensors)],
    }


def _projection(tap: Moments, rng: np.random.RandomState) -> dict[str, np.ndarray]:
    """Standardises the channels and mixes them. The floor keeps a channel that hardly varies from being magnified."""
    deviation = np.sqrt(tap.variance + 0.05 * tap.variance.mean())
    kernel = rng.standard_normal((len(deviation), WIDTH)) / math.sqrt(len(deviation)) / deviation[:, None]
    bias = -(tap.mean[:, None] * kernel).sum(axis=0)
    return {"kernel": kernel.astype(np.float32), "bias": bias.astype(np.float32)}
