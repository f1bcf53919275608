"""Few-shot adaptation (Ojha et al. 2021): latent anchors, a patch discriminator and the distance consistency loss."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from stylegan.gan import losses
from stylegan.gan.config import Hyperparameters, StepConfig
from stylegan.gan.discriminators import Params
from stylegan.gan.recipe import Labelled, Loss, MicroBatch, Phase
from stylegan.gan.recipes import stylegan2
from stylegan.gan.rng import Draws
from stylegan.gan.state import State, toward
from stylegan.networks.layers import StyledConv

COMPARED = 4  # latents whose distances are kept


class WholeOrPatches(stylegan2.Ordinary):
    """The ordinary discriminator with a second head, for patches.

    It judges whole images on the steps whose latents lie near the anchors, and patches on the others.
    """

    def init(self, config: StepConfig, key: Array, frozen: Params, example: Labelled) -> Mapping[str, Params]:
        both_heads: dict[str, Any] = {"method": "logits", "patches": True}
        return config.discriminator.apply({"frozen": frozen}, *example, rngs=key, mutable=True, **both_heads)[1]

    def logits(self, config: StepConfig, state: State, images: Labelled) -> Array:
        whole, patches = config.discriminator.bind(state.variables_D).logits(*images, patches=True)
        return jnp.where(is_anchored(config, state), whole[:, None], patches)


def is_anchored(config: StepConfig, state: State) -> Array:
    """Whether this is an anchored step: one whose latents are drawn near the fixed anchor latents.

    On those steps the discriminator compares whole images with the few real ones. On all others it judges only patches.
    """
    return state.step % config.adapt.anchor_interval == 0


def sample_near_anchors(config: StepConfig, state: State, draws: Draws) -> Draws:
    """On an anchored step, move each latent to near an anchor, and mix no styles."""
    assert draws.choice is not None
    anchored, anchors = is_anchored(config, state), state.z_latent_anchors
    near = anchors[(draws.choice * len(anchors)).astype(jnp.int32)] + config.adapt.anchor_spread * draws.z
    unmixed = config.architecture.num_styles
    return draws._replace(z=jnp.where(anchored, near, draws.z), cutoff=jnp.where(anchored, unmixed, draws.cutoff))


def consistency_loss(config: StepConfig, params_G: Params, params_source_G: Params, draws: Draws) -> Array:
    """The distance consistency loss (Ojha et al. 2021, equation 3).

    Each generator gives a distribution of similarities between the samples of a small batch. The loss is the divergence
    KL(source ‖ adapted) between the two distributions.
    """
    source, adapted = (_likeness(activations(config, params, draws), draws) for params in (params_source_G, params_G))
    return config.adapt.consistency_weight * jnp.mean(jnp.exp(source) * (source - adapted))


def activations(config: StepConfig, params_G: Params, draws: Draws) -> list[Array]:
    """The output of each of the generator's convolutions above the first block.

    For a conditional generator, each sample gets a random class, derived from its otherwise unused mixing latent.
    """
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
    """The log softmax of each sample's cosine similarities to the other samples, [N, N − 1].

    Each row compares the activations of one layer, chosen at random from `layers`.
    """
    assert draws.choice is not None
    count, cosines = len(draws.z), []
    for layer in layers:
        vectors = layer.reshape(count, -1).astype(jnp.float32)
        products = vectors @ vectors.T
        lengths = jnp.sqrt(jnp.diagonal(products) + 1e-16)
        cosines.append(products / jnp.outer(lengths, lengths))
    chosen = jnp.stack(cosines)[(draws.choice * len(layers)).astype(jnp.int32), jnp.arange(count)]
    return jax.nn.log_softmax(chosen[~np.eye(count, dtype=bool)].reshape(count, count - 1))


def _near_anchors(phase: Phase, config: StepConfig, state: State, numbers: Hyperparameters, batch: MicroBatch) -> Loss:
    """Compute the loss of `phase`, after moving the batch's latents near the anchors if this step is anchored."""
    moved = dataclasses.replace(batch, draw=lambda indices: sample_near_anchors(config, state, batch.draw(indices)))
    return phase.loss(config, state, numbers, moved)


def _generator(config: StepConfig, state: State, numbers: Hyperparameters, batch: MicroBatch) -> Loss:
    adversarial = _near_anchors(stylegan2.GENERATOR, config, state, numbers, batch)
    # These latents come after the batch's, and are the same on every device.
    draws = batch.draw(config.batch + jnp.arange(COMPARED))
    consistency = consistency_loss(config, state.state_G.params, state.extra["params_source_G"], draws)
    of_each = jnp.full(len(batch.indices), consistency)
    return losses.total(adversarial, (of_each, {"loss/consistency": of_each}))


def _track_typical_w(config: StepConfig, state: State, w: Array) -> State:
    """Move `w_avg` toward the batch's mean w, unless its latents lay near the anchors and so are not typical."""
    return state.replace(w_avg=toward(state.w_avg, w, stylegan2.W_AVG_RATE * ~is_anchored(config, state)))


GENERATOR = dataclasses.replace(stylegan2.GENERATOR, loss=_generator, tracks={"w": _track_typical_w})
DISCRIMINATOR = dataclasses.replace(
    stylegan2.DISCRIMINATOR,
    loss=functools.partial(_near_anchors, stylegan2.DISCRIMINATOR),
    tracks={**stylegan2.DISCRIMINATOR.tracks, "w": _track_typical_w},
)
RECIPE = dataclasses.replace(
    stylegan2.RECIPE,
    phases=(GENERATOR, stylegan2.PATH_LENGTH, DISCRIMINATOR, stylegan2.R1),
    judges=(WholeOrPatches(),),
    metrics=(*stylegan2.RECIPE.metrics, "loss/consistency"),
    extra_state=lambda _, params_G: {"params_source_G": params_G},
)
