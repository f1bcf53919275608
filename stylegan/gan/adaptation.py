"""Few-shot adaptation (Ojha et al. 2021): latent anchors, and the distance consistency loss."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from stylegan.gan.config import StepConfig
from stylegan.gan.discriminators import Params
from stylegan.gan.rng import Draws
from stylegan.gan.state import State
from stylegan.networks.layers import StyledConv

COMPARED = 4  # latents whose distances are kept


def is_anchored(config: StepConfig, state: State) -> Array:
    """Only latents near an anchor must give whole images like the few real ones. All others are judged by patches."""
    return (state.step % config.adapt.anchor_interval == 0) & config.adapt.enabled


def sample_near_anchors(config: StepConfig, state: State, draws: Draws) -> Draws:
    """On an anchored step, move each latent to near an anchor, and mix no styles."""
    assert draws.choice is not None
    anchored, anchors = is_anchored(config, state), state.z_latent_anchors
    near = anchors[(draws.choice * len(anchors)).astype(jnp.int32)] + config.adapt.anchor_spread * draws.z
    unmixed = config.architecture.num_styles
    return draws._replace(z=jnp.where(anchored, near, draws.z), cutoff=jnp.where(anchored, unmixed, draws.cutoff))


def consistency_loss(config: StepConfig, params_G: Params, params_source_G: Params, draws: Draws) -> Array:
    """KL(source ‖ adapted) between the ways in which each generator finds a few samples alike (their equation 3)."""
    source, adapted = (_likeness(activations(config, params, draws), draws) for params in (params_source_G, params_G))
    return config.adapt.consistency_weight * jnp.mean(jnp.exp(source) * (source - adapted))


def activations(config: StepConfig, params_G: Params, draws: Draws) -> list[Array]:
    """The output of each convolution above the first block. With classes, each sample's second latent picks one."""
    architecture = config.architecture
    uniform = jax.scipy.special.ndtr(draws.z_mixed[:, 0])
    labels = jax.nn.one_hot((uniform * architecture.label_dim).astype(jnp.int32), architecture.label_dim)
    captured: Any = config.generator.apply(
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
