"""StyleGAN2's four losses. Each is a pure function that gives a value for each sample, and metrics to report."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from stylegan import parallel
from stylegan.gan.adversarial import AdversarialLoss, needs_real
from stylegan.gan.config import StepConfig
from stylegan.gan.discriminators import Params
from stylegan.gan.recipe import Labelled, Loss
from stylegan.gan.rng import Draws

PL_MEAN_RATE = 0.01


def generator_loss(adversarial: AdversarialLoss, real: Any, fake: Array) -> Loss:
    """The generator's adversarial loss, from logits [N, patches]. `real` is None unless the loss needs it."""
    loss = _of_each_sample(adversarial.generator(real, fake), len(fake))
    return loss, {"loss/G": loss}


def discriminator_loss(adversarial: AdversarialLoss, real: Array, fake: Array) -> Loss:
    loss = _of_each_sample(adversarial.discriminator(real, fake), len(fake))
    # A relativistic loss ignores an offset common to all logits, so only their difference shows overfitting.
    signs = jnp.sign(real - fake if needs_real(adversarial) else real)
    logits = {"logits/real": real, "logits/fake": fake, "signs/real": signs}
    return loss, {"loss/D": loss} | {name: values.mean(axis=1) for name, values in logits.items()}


def r1_penalty(logits: Callable[[Labelled], Array], reals: Labelled, gamma: Array) -> Loss:
    """The R1 penalty γ/2 · ‖∇ₓ D(x)‖² (Mescheder et al. 2018). `logits` augments the images and applies D."""
    gradient = jax.grad(lambda images: logits(Labelled(images, reals.labels)).mean(axis=1).sum())(reals.images)
    penalty = gamma / 2 * jnp.square(gradient).sum(axis=(1, 2, 3))
    return penalty, {"loss/r1": penalty}


def path_length_penalty(
    config: StepConfig, params_G: Params, draws: Draws, labels: Array, pl_mean: Array, counted: Array
) -> Loss:
    """The path length penalty (‖Jᵀy‖ − a)², where J is the Jacobian from w to the image (StyleGAN2, equation 4).

    `a` is the running mean `pl_mean`, after one update toward this batch's mean length. The gradient flows through that
    update. The batch's mean is over the samples on all devices for which the mask `counted` is true.
    """
    assert draws.direction is not None
    ws, w = mixed_styles(config, params_G, draws, labels)
    y = draws.direction / math.sqrt(math.prod(draws.direction.shape[1:3]))
    gradient = jax.grad(lambda ws: jnp.sum(_synthesise(config, params_G, ws, draws) * y))(ws)
    lengths = jnp.sqrt(jnp.square(gradient).sum(axis=2).mean(axis=1))
    batch_mean = parallel.total(jnp.sum(lengths * counted)) / parallel.total(jnp.sum(counted))
    penalty = config.pl_weight * jnp.square(lengths - (pl_mean + PL_MEAN_RATE * (batch_mean - pl_mean)))
    return penalty, {"loss/pl": penalty, "length": lengths, "w": w}


def generate(config: StepConfig, params_G: Params, draws: Draws, labels: Array) -> tuple[Labelled, Array]:
    """Generate images with style mixing. Also return each image's w before mixing."""
    ws, w = mixed_styles(config, params_G, draws, labels)
    return Labelled(_synthesise(config, params_G, ws, draws), labels), w


def mixed_styles(config: StepConfig, params_G: Params, draws: Draws, labels: Array) -> tuple[Array, Array]:
    """The ws after style mixing, [N, styles, w_dim], and each sample's w before mixing, [N, w_dim]."""

    def mapping(z: Array) -> Any:
        return config.generator.apply({"params": params_G}, z, labels, method="map")

    ws = mapping(draws.z)
    if not config.style_mixing:
        return ws, ws[:, 0]
    before_cutoff = jnp.arange(ws.shape[1]) < draws.cutoff[:, None]
    return jnp.where(before_cutoff[..., None], ws, mapping(draws.z_mixed)), ws[:, 0]


def total(*losses: Loss) -> Loss:
    """Add up the losses, and merge their metrics."""
    first, *others = (loss for loss, _ in losses)
    return sum(others, first), {name: values for _, reported in losses for name, values in reported.items()}


def _synthesise(config: StepConfig, params_G: Params, ws: Array, draws: Draws) -> Any:
    return config.generator.apply({"params": params_G}, ws, draws.noise, method="synthesise")


def _of_each_sample(loss: Array, count: int) -> Array:
    """Reduce a loss to one value a sample, [N]: average it over the patches, or repeat it if it is a scalar."""
    return loss.reshape(count, -1).mean(axis=1) if loss.ndim else jnp.full(count, loss)
