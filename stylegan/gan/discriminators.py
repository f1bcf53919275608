"""The discriminators that a run can have, and a discriminator as the losses see it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from stylegan.augment import augment
from stylegan.networks.architecture import Architecture
from stylegan.networks.compute import Compute
from stylegan.networks.discriminator import Discriminator

Params = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class DiscriminatorFactory:
    """`build` takes the mbstd group last. Its module maps images and labels to logits, [N] or [N, patches].

    The module finds `frozen_weights()`, which are float32 and neither trained nor saved, in the collection `frozen`.
    For adaptation it also needs the method `logits` of `Discriminator`.
    """

    build: Callable[[Architecture, Compute, int], nn.Module]
    frozen_weights: Callable[[], Params] = dict


# By the values of `model.discriminator`.
DISCRIMINATORS = {"resnet": DiscriminatorFactory(Discriminator), "orig": DiscriminatorFactory(Discriminator)}


class Logits(NamedTuple):
    """Each is [N, patches]."""

    ordinary: Array
    heads: Array | None  # the feature discriminator's


@dataclasses.dataclass(frozen=True)
class AugmentedDiscriminator:
    """`uniforms` are [N, 2, UNIFORMS]: for augmenting each fake, and each real image."""

    network: nn.Module
    variables: Mapping[str, Params]
    groups: tuple[str, ...]  # of transforms
    p: Array  # the probability of each transform
    uniforms: Array | None
    by_patches: Array | None = None  # in adaptation, whether this step judges patches
    heads: nn.Module | None = None  # the feature discriminator, whose parameters are under `heads`

    def of_fakes(self, images: Array, labels: Array) -> Logits:
        return self._logits(self._augmented(images, 0), labels)

    def of_reals(self, images: Array, labels: Array) -> Logits:
        return self._logits(self._augmented(images, 1), labels)

    def _augmented(self, images: Array, which: int) -> Array:
        if not self.groups:
            return images
        assert self.uniforms is not None
        return augment(images, self.uniforms[:, which], self.p, self.groups)

    def _logits(self, images: Array, labels: Array) -> Logits:
        if self.heads is None:
            return Logits(self._ordinary(images, labels), None)
        heads = self.heads.bind({"params": self.variables["params"]["heads"]})
        return Logits(self._ordinary(images, labels), heads(self.variables["frozen"], images, labels))

    def _ordinary(self, images: Array, labels: Array) -> Array:
        network = self.network.bind(self.variables)
        if self.by_patches is None:
            return network(images, labels).reshape(len(images), -1)
        whole, patches = network.logits(images, labels, patches=True)
        return jnp.where(self.by_patches, patches, whole[:, None])
