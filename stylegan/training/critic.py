"""The discriminator as the losses see it: behind the augmentation, with its frozen layers, by either of its heads."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from stylegan.augment import augment
from stylegan.networks.discriminator import block_layers
from stylegan.training.draws import Draws
from stylegan.training.recipe import Recipe

Params = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Critic:
    """Gives logits [N, patches]. Outside adaptation the whole image is the one patch."""

    recipe: Recipe
    params: Params
    p: Array  # the probability of each augmentation
    by_patches: Array | None = None  # in adaptation, whether this step judges patches

    def of_fakes(self, images: Array, labels: Array, draws: Draws) -> Array:
        return self._logits(self._augmented(images, draws, 0), labels)

    def of_reals(self, images: Array, labels: Array, draws: Draws) -> Array:
        return self._logits(self._augmented(images, draws, 1), labels)

    def _augmented(self, images: Array, draws: Draws, which: int) -> Array:
        if self.recipe.augment.mode == "none":
            return images
        assert draws.chances is not None
        return augment(images, draws.chances[:, which], self.p, self.recipe.augment.groups)

    def _logits(self, images: Array, labels: Array) -> Array:
        params = dict(self.params)
        for block, layer in block_layers(self.recipe.architecture)[: self.recipe.freeze_d]:
            params[block] = params[block] | {layer: jax.lax.stop_gradient(params[block][layer])}
        network = self.recipe.discriminator.bind({"params": params})
        whole, patches = network.logits(images, labels, patches=self.by_patches is not None)
        if patches is None or self.by_patches is None:
            return whole[:, None]
        return jnp.where(self.by_patches, patches, whole[:, None])
