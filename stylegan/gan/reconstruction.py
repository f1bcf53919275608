"""The loss of a step in which fakes are drawn from real images' latents, and must also resemble those images.

An adversarial loss only asks that each fake look real, and a young generator meets that with a few layouts. This one
asks for every kind of image from the first step. Both networks learn from the same fakes, which spares a pass through
the generator and one through the backbone.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from stylegan.gan import losses
from stylegan.gan.adversarial import needs_real
from stylegan.gan.config import StepConfig
from stylegan.gan.discriminators import AugmentedDiscriminator, Logits, Params
from stylegan.gan.encoder import Encoder, encode, thumbnails
from stylegan.gan.losses import Loss, Reals
from stylegan.gan.rng import Draws

_COLOUR_WEIGHT, _FEATURE_WEIGHT = 3, 2
_EARLY_STEPS = 2000
_LATER_HEADS_GAIN = 3


class Emphasis(NamedTuple):
    is_paired: Array  # for each fake, whether it has a real image to resemble
    heads_gain: Array  # of the heads' loss for the generator


def emphasis_at(step: Array, indices: Array) -> Emphasis:
    """At first every fake is paired. Later half are, since sampling takes random latents, and realism counts more."""
    is_early = step < _EARLY_STEPS
    return Emphasis(is_early | (indices % 2 == 0), jnp.where(is_early, 1, _LATER_HEADS_GAIN))


def joint_loss(
    config: StepConfig,
    params_G: Params,
    D: AugmentedDiscriminator,
    encoder: Encoder,
    draws: Draws,
    reals: Reals,
    emphasis: Emphasis,
) -> Loss:
    """The sum of both networks' losses, each of which has a gradient for its own network only.

    The heads see the images as they are, since the same feature maps measure the resemblance.
    """
    heads, labels, frozen = config.feature_discriminator, reals.labels, D.variables["frozen"]
    assert heads
    is_paired, heads_gain = emphasis
    real_maps = heads.maps(frozen, reals.images)
    z = jnp.where(is_paired[:, None], encode(config, encoder, reals.images, real_maps, labels, draws.z), draws.z)
    ws, w = losses.mixed_styles(config, params_G, draws._replace(z=z), labels)
    fakes = losses.synthesise(config, params_G, ws, draws)
    fake_maps = heads.maps(frozen, fakes)

    def by_heads(D: AugmentedDiscriminator, maps: list[Array]) -> Array:
        return heads.bind({"params": D.variables["params"]["heads"]}).judge(maps, labels)

    def of_fakes(D: AugmentedDiscriminator, images: Array, maps: list[Array], gain: Array | int = 1) -> Logits:
        return Logits(D.of_fakes(images, labels).ordinary, gain * by_heads(D, maps))

    real = Logits(D.of_reals(*reals).ordinary, by_heads(D, real_maps))
    of_D, metrics_D = losses.of_discriminator(config, real, of_fakes(D, *stop_gradient((fakes, fake_maps))))
    fixed = dataclasses.replace(D, variables=stop_gradient(D.variables))
    rival = stop_gradient(real.ordinary) if needs_real(config.loss) else None
    of_G, metrics_G = losses.of_generator(config, rival, of_fakes(fixed, fakes, fake_maps, heads_gain))

    colours = jnp.abs(thumbnails(config, fakes - reals.images)).mean(axis=1)
    features = sum(jnp.square(a - b).mean(axis=(1, 2, 3)) for a, b in zip(fake_maps, real_maps, strict=True))
    error = is_paired * (_COLOUR_WEIGHT * colours + _FEATURE_WEIGHT * features / len(real_maps))
    return of_D + of_G + error, metrics_D | metrics_G | {"loss/reconstruction": error, "w": w}
