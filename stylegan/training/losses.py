"""StyleGAN2's four losses. Each is a pure function that gives a value for each sample, and figures to report."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import softplus

from stylegan import parallel
from stylegan.training.critic import Critic, Params
from stylegan.training.draws import Draws
from stylegan.training.recipe import Recipe

Loss = tuple[Array, dict[str, Array]]
PL_MEAN_RATE = 0.01


def generator_loss(recipe: Recipe, params_G: Params, critic: Critic, draws: Draws, labels: Array) -> Loss:
    """Non-saturating logistic loss: −log σ(D(G(z)))."""
    ws, w = mixed_styles(recipe, params_G, draws, labels)
    loss = softplus(-critic.of_fakes(_synthesise(recipe, params_G, ws, draws), labels, draws)).mean(axis=1)
    return loss, {"loss/G": loss, "w": w}


def discriminator_loss(
    recipe: Recipe, critic: Critic, params_G: Params, draws: Draws, fake_labels: Array, reals: Array, labels: Array
) -> Loss:
    """Logistic loss: −log σ(D(x)) − log(1 − σ(D(G(z))))."""
    ws, w = mixed_styles(recipe, params_G, draws, fake_labels)
    fake = critic.of_fakes(_synthesise(recipe, params_G, ws, draws), fake_labels, draws)
    real = critic.of_reals(reals, labels, draws)
    loss = (softplus(-real) + softplus(fake)).mean(axis=1)
    logits = {"logits/real": real, "logits/fake": fake, "signs/real": jnp.sign(real)}
    return loss, {"loss/D": loss, "w": w} | {name: values.mean(axis=1) for name, values in logits.items()}


def r1_penalty(recipe: Recipe, critic: Critic, draws: Draws, reals: Array, labels: Array) -> Loss:
    """γ/2 · ‖∇ₓ D(x)‖², through the augmentation (Mescheder et al. 2018)."""
    gradient = jax.grad(lambda images: critic.of_reals(images, labels, draws).sum())(reals)
    penalty = recipe.r1_gamma / 2 * jnp.square(gradient).sum(axis=(1, 2, 3))
    return penalty, {"loss/r1": penalty}


def path_length_penalty(
    recipe: Recipe, params_G: Params, draws: Draws, labels: Array, pl_mean: Array, counted: Array
) -> Loss:
    """(‖Jᵀy‖ − a)², where J is the Jacobian from w to the image (StyleGAN2, equation 4).

    The running mean `a` first moves toward the mean of the `counted` samples on all devices, and is not detached.
    """
    assert draws.direction is not None
    ws, w = mixed_styles(recipe, params_G, draws, labels)
    y = draws.direction / math.sqrt(recipe.architecture.height * recipe.architecture.width)
    gradient = jax.grad(lambda ws: jnp.sum(_synthesise(recipe, params_G, ws, draws) * y))(ws)
    lengths = jnp.sqrt(jnp.square(gradient).sum(axis=2).mean(axis=1))
    batch_mean = parallel.total(jnp.sum(lengths * counted)) / parallel.total(jnp.sum(counted))
    penalty = recipe.pl_weight * jnp.square(lengths - (pl_mean + PL_MEAN_RATE * (batch_mean - pl_mean)))
    return penalty, {"loss/pl": penalty, "length": lengths, "w": w}


def mixed_styles(recipe: Recipe, params_G: Params, draws: Draws, labels: Array) -> tuple[Array, Array]:
    """The styles after mixing, [N, styles, w_dim], and the first latent's w."""

    def mapping(z: Array) -> Any:
        return recipe.generator.apply({"params": params_G}, z, labels, method="map")

    ws = mapping(draws.z)
    if not recipe.style_mixing:
        return ws, ws[:, 0]
    before_cutoff = jnp.arange(ws.shape[1]) < draws.cutoff[:, None]
    return jnp.where(before_cutoff[..., None], ws, mapping(draws.z_mixed)), ws[:, 0]


def _synthesise(recipe: Recipe, params_G: Params, ws: Array, draws: Draws) -> Any:
    return recipe.generator.apply({"params": params_G}, ws, draws.noise, method="synthesise")
