"""Few-shot adaptation (Ojha et al. 2021): latent anchors, and the distance consistency loss."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from stylegan.networks.layers import StyledConv
from stylegan.training.critic import Critic, Params
from stylegan.training.draws import Draws
from stylegan.training.recipe import Recipe
from stylegan.training.state import State

COMPARED = 4  # latents whose distances are kept


def is_anchored(recipe: Recipe, state: State) -> Array:
    return (state.step % recipe.adapt.anchor_interval == 0) & recipe.adapt.enabled


def by_turns(recipe: Recipe, state: State, draws: Draws, critic: Critic) -> tuple[Draws, Critic]:
    """Only latents near an anchor must give whole images like the few real ones. All others are judged by patches."""
    assert draws.choice is not None
    anchored, anchors = is_anchored(recipe, state), state.z_latent_anchors
    near = anchors[(draws.choice * len(anchors)).astype(jnp.int32)] + recipe.adapt.anchor_spread * draws.z
    unmixed = recipe.architecture.num_styles
    draws = draws._replace(z=jnp.where(anchored, near, draws.z), cutoff=jnp.where(anchored, unmixed, draws.cutoff))
    return draws, dataclasses.replace(critic, by_patches=~anchored)


def consistency_loss(recipe: Recipe, params_G: Params, params_source_G: Params, draws: Draws) -> Array:
    """KL(source ‖ adapted) between the ways in which each generator finds a few samples alike (their equation 3)."""
    source, adapted = (_likeness(activations(recipe, params, draws), draws) for params in (params_source_G, params_G))
    return recipe.adapt.consistency_weight * jnp.mean(jnp.exp(source) * (source - adapted))


def activations(recipe: Recipe, params_G: Params, draws: Draws) -> list[Array]:
    """The output of each convolution above the first block. With classes, each sample's second latent picks one."""
    architecture = recipe.architecture
    uniform = jax.scipy.special.ndtr(draws.z_mixed[:, 0])
    labels = jax.nn.one_hot((uniform * architecture.label_dim).astype(jnp.int32), architecture.label_dim)
    captured: Any = recipe.generator.apply(
        {"params": params_G},
        draws.z,
        labels,
        draws.noise,
        capture_intermediates=lambda module, _: isinstance(module, StyledConv),
    )
    blocks = captured[1]["intermediates"]["synthesis"]
    return [
        blocks[f"b{block}"][conv]["__call__"][0] for block in architecture.blocks[1:] for conv in ("conv0", "conv1")
    ]


def _likeness(layers: list[Array], draws: Draws) -> Array:
    """[N, N − 1]: the log softmax of each sample's cosine similarities to the others, in a layer that it draws."""
    assert draws.choice is not None
    count, cosines = len(draws.z), []
    for layer in layers:
        vectors = layer.reshape(count, -1).astype(jnp.float32)
        products = vectors @ vectors.T
        lengths = jnp.sqrt(jnp.diagonal(products) + 1e-16)
        cosines.append(products / jnp.outer(lengths, lengths))
    chosen = jnp.stack(cosines)[(draws.choice * len(layers)).astype(jnp.int32), jnp.arange(count)]
    return jax.nn.log_softmax(chosen[~np.eye(count, dtype=bool)].reshape(count, count - 1))
