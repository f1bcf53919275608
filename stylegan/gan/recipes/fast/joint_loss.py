"""The `fast` recipe's joint loss for G and D, in which each fake must reconstruct the real image that gave its latent.

An adversarial loss only asks that each fake look real, which a generator early in training achieves with a few layouts.
Reconstruction asks for every kind of image from the first step. Both networks learn from the same fakes, which saves a
pass through the generator and one through the backbone.
"""

import functools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from stylegan.gan import losses
from stylegan.gan.adversarial import needs_real
from stylegan.gan.config import Hyperparameters, StepConfig
from stylegan.gan.recipe import Labelled, Loss, MicroBatch, Phase
from stylegan.gan.recipes.fast import heads
from stylegan.gan.recipes.fast.latents import encode, thumbnails
from stylegan.gan.recipes.fast.transparency import in_range, visible
from stylegan.gan.recipes.stylegan2 import DISCRIMINATOR, FAKE, ORDINARY, REAL, augmented
from stylegan.gan.rng import Draws
from stylegan.gan.state import State


class Emphasis(NamedTuple):
    is_paired: Array  # for each fake, whether it has a real image to resemble
    heads_gain: Array  # of the heads' loss for the generator


def emphasis_at(config: StepConfig, state: State, indices: Array) -> Emphasis:
    """Which fakes reconstruct a real image in the next step, and the weight of the heads' loss.

    Early in training every fake is a reconstruction. Later some have random latents, as in sampling, and the heads'
    loss has more weight.
    """
    settings = config.reconstruction
    is_early = state.images_seen < math.floor(settings.early_kimg * 1000 + 0.5)
    is_paired = is_early | (indices % settings.later_paired_every == 0)
    most = jnp.where(is_early, 1, settings.later_heads_gain)
    return Emphasis(is_paired, restrained(config, most, state.statistics["loss/heads"]))


def restrained(config: StepConfig, gain: Array | float, heads_loss: Array) -> Array:
    """Lower the `gain` of the heads' loss for the generator, if their own latest loss shows that they win with ease.

    Such heads would drive every fake to the one picture that fools them best. Their hinge loss is 2 at chance, and
    below 1 the gain falls with its square.
    """
    return jnp.minimum(jnp.maximum(gain * jnp.square(heads_loss), config.reconstruction.least_heads_gain), gain)


class Drawing(NamedTuple):
    """The real images of a step, a coarse fake for each, and what the generator drew those from."""

    reals: Labelled
    real_maps: list[Array]
    fakes: Array
    features: Array  # of the last coarse block
    ws: Array  # [N, styles, w_dim]
    w: Array  # [N, w_dim], before any style mixing


def draw_pairs(config: StepConfig, state: State, draws: Draws, reals: Labelled, is_paired: Array) -> Drawing:
    """Generate a fake from the latent of each real image that `is_paired`, and from a random latent for the others."""
    real_maps = heads.feature_maps(config, state.frozen_D, reals.images)
    z = encode(config, state.extra["encoder"], reals, real_maps, draws.z)
    draws = draws._replace(z=jnp.where(is_paired[:, None], z, draws.z))
    ws, w = losses.mixed_styles(config, state.state_G.params, draws, reals.labels)
    fakes: Any = config.generator.apply({"params": state.state_G.params}, ws, draws.noise, method="draw")
    return Drawing(reals, real_maps, fakes.image, fakes.features, ws, w)


def ordinary_losses(config: StepConfig, state: State, reals: Labelled, fakes: Labelled) -> Loss:
    """The ordinary discriminator's loss plus the generator's against it, each with a gradient for its own network."""
    return losses.total(
        ORDINARY.discriminator_loss(config, state, reals, stop_gradient(fakes)),
        ORDINARY.generator_loss(config, _with_fixed_D(state), reals if needs_real(config.loss) else None, fakes),
    )


def heads_losses(
    config: StepConfig, state: State, real_maps: list[Array], fake_maps: list[Array], *, labels: Array, gain: Array
) -> Loss:
    """The same for the heads, from the images' feature maps."""
    real, fake = (heads.logits(config, state, maps, labels) for maps in (real_maps, stop_gradient(fake_maps)))
    for_G = gain * heads.logits(config, _with_fixed_D(state), fake_maps, labels)
    return losses.total(heads.hinge(real, fake), heads.generator_loss(config, for_G))


def joint_loss(config: StepConfig, state: State, draws: Draws, drawing: Drawing, emphasis: Emphasis) -> Loss:
    """Both networks' adversarial losses, plus the generator's error in reconstructing the paired images.

    The heads see unaugmented images, because their feature maps also give that error.
    """
    settings, (reals, labels), real_maps = config.reconstruction, drawing.reals, drawing.real_maps
    reals, fakes = visible(config, reals), in_range(config, drawing.fakes)
    fake_maps = heads.feature_maps(config, state.frozen_D, fakes)
    seen_reals = augmented(config, state, draws, Labelled(reals, labels), REAL)
    seen_fakes = augmented(config, state, draws, Labelled(visible(config, fakes), labels), FAKE)

    distances = [jnp.square(a - b).mean(axis=(1, 2, 3)) for a, b in zip(fake_maps, real_maps, strict=True)]
    features = functools.reduce(jnp.add, distances) / len(distances)
    # Clipped on its own, so that the judges' gradient does not decide whether an overshoot in colour is corrected.
    colours = jnp.abs(thumbnails(config, visible(config, in_range(config, drawing.fakes)) - reals)).mean(axis=1)
    error = emphasis.is_paired * (settings.colour_weight * colours + settings.feature_weight * features)
    return losses.total(
        ordinary_losses(config, state, seen_reals, seen_fakes),
        heads_losses(config, state, real_maps, fake_maps, labels=labels, gain=emphasis.heads_gain),
        (error, {"loss/reconstruction": error, "w": drawing.w}),
    )


def _with_fixed_D(state: State) -> State:
    return state.replace(state_D=stop_gradient(state.state_D))


def _joint(config: StepConfig, state: State, _: Hyperparameters, batch: MicroBatch) -> Loss:
    draws, emphasis = batch.draw(batch.indices), emphasis_at(config, state, batch.indices)
    return joint_loss(config, state, draws, draw_pairs(config, state, draws, batch.reals, emphasis.is_paired), emphasis)


JOINT = Phase(
    id=4,
    name="JOINT",
    network="GD",
    loss=_joint,
    tracks=DISCRIMINATOR.tracks,
    needs_reals=lambda _: True,
    needs_fake_labels=False,
)
