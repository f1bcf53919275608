"""Small trained heads on a frozen pretrained network, which judge images beside the ordinary discriminator.

The random projections are those of Projected GAN (Sauer et al. 2021). Keeping the ordinary discriminator, without which
StyleGAN2's generator collapses, follows Kumari et al. 2022.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from stylegan.config.feature_d import FeatureDConfig
from stylegan.features.backbone import frozen_weights
from stylegan.features.network import to_rgb
from stylegan.features.resnet import RESNETS
from stylegan.gan.adversarial import HINGE
from stylegan.gan.config import StepConfig
from stylegan.gan.discriminators import Params
from stylegan.gan.optimizers import scaling
from stylegan.gan.recipe import Labelled, Loss, Recipe
from stylegan.gan.recipes import stylegan2
from stylegan.gan.state import State
from stylegan.networks.compute import Compute
from stylegan.networks.convolution import Convolutions
from stylegan.networks.initial import normal_param
from stylegan.networks.layers import Dense, activate, zeros
from stylegan.networks.resampling import pad_image

_LOGITS_A_SIDE = 4


class Heads:
    """The feature discriminator as a `Judge`. Its loss is always the hinge loss, and it has no R1 penalty."""

    def frozen_weights(self, config: StepConfig) -> Params:
        settings = config.feature_d
        return frozen_weights(settings.backbone, settings.weights, settings.width)

    def init(self, config: StepConfig, key: Array, frozen: Params, example: Labelled) -> Mapping[str, Params]:
        return {kind: {"heads": values} for kind, values in _network(config).init(key, frozen, *example).items()}

    def generator_loss(self, config: StepConfig, state: State, reals: Labelled | None, fakes: Labelled) -> Loss:
        return generator_loss(config, self._logits(config, state, fakes))

    def discriminator_loss(self, config: StepConfig, state: State, reals: Labelled, fakes: Labelled) -> Loss:
        return hinge(self._logits(config, state, reals), self._logits(config, state, fakes))

    def _logits(self, config: StepConfig, state: State, images: Labelled) -> Array:
        return logits(config, state, feature_maps(config, state.frozen_D, images.images), images.labels)


HEADS = Heads()


def with_heads(recipe: Recipe) -> Recipe:
    """Return `recipe` with the feature discriminator and its `loss/heads` metric added, unless it has them."""
    if HEADS in recipe.judges:
        return recipe
    return dataclasses.replace(recipe, judges=(*recipe.judges, HEADS), metrics=(*recipe.metrics, "loss/heads"))


def optimizer(config: StepConfig) -> optax.GradientTransformation:
    """The discriminators' optimiser. The heads are shallow, and gain from a rate that would blow up the others."""
    multiplier = config.reconstruction.heads_lr_multiplier
    return scaling(stylegan2.RECIPE.optimizer_D(config), lambda path: multiplier if "heads" in path else 1)


def width_in(network: Params) -> int | None:
    """The `feature_d.width` of the heads among a stored network's entries. None if it has no heads."""
    heads = network.get("state_D", {}).get("params", {}).get("heads")
    return len(heads["head0"]["bias0"]) if heads else None


def feature_maps(config: StepConfig, frozen: Params, images: Array) -> list[Array]:
    return _network(config).maps(frozen, images)


def logits(config: StepConfig, state: State, maps: list[Array], labels: Array) -> Array:
    """The heads' logits, [N, patches], for images with these `feature_maps`."""
    return _network(config).bind({"params": state.state_D.params["heads"]}).judge(maps, labels)


def generator_loss(config: StepConfig, fake: Array) -> Loss:
    return -config.feature_d.loss_weight * fake.mean(axis=1), {}


def hinge(real: Array, fake: Array) -> Loss:
    """The hinge loss that trains the heads, from their logits for real and fake images."""
    loss = HINGE.discriminator(real, fake).mean(axis=1)
    return loss, {"loss/heads": loss}


class FeatureDiscriminator(nn.Module):
    settings: FeatureDConfig
    compute: Compute

    def __call__(self, frozen: Mapping[str, Any], images: Array, labels: Array) -> Array:
        """The logits [N, patches] of images [N, H, W, C] in [-1, 1]. `frozen` is the result of `frozen_weights`."""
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
        """The feature maps that the heads judge, one for each of three backbone layers.

        Each is a random projection of that layer's channels, plus the upsampled map of the next deeper layer. Mixing
        the channels and the layers keeps a head from attending to only a few channels.
        """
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
    """Convolutions from one feature map to a small grid of logits.

    Unlike Projected GAN's heads, it has no batch norm, with which the generator learned more slowly.
    """

    halvings: int
    convolutions: Convolutions

    @nn.compact
    def __call__(self, x: Array, labels: Array) -> Array:
        ops, width = self.convolutions, x.shape[-1]
        for layer in range(max(self.halvings, 1)):
            kernel = normal_param(self, f"weight{layer}", (3, 3, width, width)) / math.sqrt(9 * width)
            x = ops.strided(pad_image(x, 1, 1), kernel) if self.halvings else ops.same(x, kernel)
            x = activate(x + self.param(f"bias{layer}", zeros, (width,)))
        # One direction for all images, plus one for the label (Miyato and Koyama 2018).
        direction = Dense(width, name="out")(jnp.pad(labels, [(0, 0), (1, 0)], constant_values=1))
        logits = (x * direction[:, None, None]).sum(axis=3).reshape(len(x), -1) / math.sqrt(width)
        return logits + self.param("level", zeros, ())


def _network(config: StepConfig) -> FeatureDiscriminator:
    return FeatureDiscriminator(config.feature_d, config.compute)
