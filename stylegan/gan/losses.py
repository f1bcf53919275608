"""StyleGAN2's four losses. Each is a pure function that gives a value for each sample, and metrics to report.

The feature discriminator's heads add a hinge loss to the first two, and have no penalty.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from stylegan import parallel
from stylegan.gan.adversarial import Hinge, needs_real
from stylegan.gan.config import StepConfig
from stylegan.gan.discriminators import AugmentedDiscriminator, Logits, Params
from stylegan.gan.rng import Draws

Loss = tuple[Array, dict[str, Array]]
PL_MEAN_RATE = 0.01


class Reals(NamedTuple):
    images: Array  # [N, H, W, C], in [-1, 1]
    labels: Array  # [N, label_dim]


def generator_loss(
    config: StepConfig, params_G: Params, D: AugmentedDiscriminator, draws: Draws, labels: Array, reals: Reals | None
) -> Loss:
    ws, w = mixed_styles(config, params_G, draws, labels)
    fake = D.of_fakes(synthesise(config, params_G, ws, draws), labels)
    loss, metrics = of_generator(config, reals and D.of_reals(*reals).ordinary, fake)
    return loss, metrics | {"w": w}


def discriminator_loss(
    config: StepConfig, params_G: Params, D: AugmentedDiscriminator, draws: Draws, labels: Array, reals: Reals
) -> Loss:
    ws, w = mixed_styles(config, params_G, draws, labels)
    fake = D.of_fakes(synthesise(config, params_G, ws, draws), labels)
    loss, metrics = of_discriminator(config, D.of_reals(*reals), fake)
    return loss, metrics | {"w": w}


def of_generator(config: StepConfig, real: Any, fake: Logits) -> Loss:
    """`real` holds the ordinary discriminator's logits, if the loss needs them."""
    loss = _of_each_sample(config.loss.generator(real, fake.ordinary), len(fake.ordinary))
    if fake.heads is None:
        return loss, {"loss/G": loss}
    return loss - config.feature_d.loss_weight * fake.heads.mean(axis=1), {"loss/G": loss}


def of_discriminator(config: StepConfig, of_reals: Logits, of_fakes: Logits) -> Loss:
    (real, real_by_heads), (fake, fake_by_heads) = of_reals, of_fakes
    loss = _of_each_sample(config.loss.discriminator(real, fake), len(fake))
    # A loss that compares the two leaves the logits' level free, so only their difference shows overfitting.
    signs = jnp.sign(real - fake if needs_real(config.loss) else real)
    logits = {"logits/real": real, "logits/fake": fake, "signs/real": signs}
    metrics = {"loss/D": loss} | {name: values.mean(axis=1) for name, values in logits.items()}
    if real_by_heads is None or fake_by_heads is None:
        return loss, metrics
    of_heads = Hinge().discriminator(real_by_heads, fake_by_heads).mean(axis=1)
    return loss + of_heads, metrics | {"loss/heads": of_heads}


def r1_penalty(D: AugmentedDiscriminator, reals: Reals, gamma: Array) -> Loss:
    """γ/2 · ‖∇ₓ D(x)‖², through the augmentation (Mescheder et al. 2018)."""
    gradient = jax.grad(lambda images: D.of_reals(images, reals.labels).ordinary.mean(axis=1).sum())(reals.images)
    penalty = gamma / 2 * jnp.square(gradient).sum(axis=(1, 2, 3))
    return penalty, {"loss/r1": penalty}


def path_length_penalty(
    config: StepConfig, params_G: Params, draws: Draws, labels: Array, pl_mean: Array, counted: Array
) -> Loss:
    """(‖Jᵀy‖ − a)², where J is the Jacobian from w to the image (StyleGAN2, equation 4).

    The running mean `a` first moves toward the mean of the `counted` samples on all devices, and is not detached.
    """
    assert draws.direction is not None
    ws, w = mixed_styles(config, params_G, draws, labels)
    y = draws.direction / math.sqrt(config.architecture.height * config.architecture.width)
    gradient = jax.grad(lambda ws: jnp.sum(synthesise(config, params_G, ws, draws) * y))(ws)
    lengths = jnp.sqrt(jnp.square(gradient).sum(axis=2).mean(axis=1))
    batch_mean = parallel.total(jnp.sum(lengths * counted)) / parallel.total(jnp.sum(counted))
    penalty = config.pl_weight * jnp.square(lengths - (pl_mean + PL_MEAN_RATE * (batch_mean - pl_mean)))
    return penalty, {"loss/pl": penalty, "length": lengths, "w": w}


def mixed_styles(config: StepConfig, params_G: Params, draws: Draws, labels: Array) -> tuple[Array, Array]:
    """The styles after mixing, [N, styles, w_dim], and the first latent's w."""

    def mapping(z: Array) -> Any:
        return config.generator.apply({"params": params_G}, z, labels, method="map")

    ws = mapping(draws.z)
    if not config.style_mixing:
        return ws, ws[:, 0]
    before_cutoff = jnp.arange(ws.shape[1]) < draws.cutoff[:, None]
    return jnp.where(before_cutoff[..., None], ws, mapping(draws.z_mixed)), ws[:, 0]


def synthesise(config: StepConfig, params_G: Params, ws: Array, draws: Draws) -> Any:
    return config.generator.apply({"params": params_G}, ws, draws.noise, method="synthesise")


def _of_each_sample(loss: Array, count: int) -> Array:
    """[N], from a loss for each logit, or from one that has already been averaged."""
    return loss.reshape(count, -1).mean(axis=1) if loss.ndim else jnp.full(count, loss)
