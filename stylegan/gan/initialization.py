"""The state of a new run."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.training.train_state import TrainState
from jax import Array

from stylegan.augment.controller import new_controller
from stylegan.gan.config import StepConfig
from stylegan.gan.decoder import as_decoder, decoder_optimizer
from stylegan.gan.discriminators import Params
from stylegan.gan.encoder import blank_encoder
from stylegan.gan.optimizers import freezing, slowing_noise
from stylegan.gan.phases import PHASES
from stylegan.gan.state import State
from stylegan.networks.convolution import Convolutions
from stylegan.networks.initial import declared_values, initial_parameters

ANCHORS = 16
PREVIEW_LATENTS = 128


def state_template(config: StepConfig) -> State:
    """The state with only shapes for leaves, to restore into."""
    return jax.eval_shape(_builder(config), np.uint32(0), config.frozen_weights())[0]


def initial_state(config: StepConfig, seed: int) -> State:
    """The state at step 0, on the host."""
    rng, frozen = np.random.default_rng(seed), config.frozen_weights()
    template = state_template(config)
    state, (declared_G, declared_D) = jax.device_get(_without_draws(config)(np.uint32(seed), frozen))
    params_G = initial_parameters(template.state_G.params, declared_G, rng)
    if config.reconstructs:
        params_G = as_decoder(params_G)
    params_D = initial_parameters(template.state_D.params, declared_D, rng)

    def normal(leaf: Array) -> Any:
        return rng.standard_normal(leaf.shape, np.float32)

    return state.replace(
        state_G=starting_from(params_G, template.state_G),
        state_D=starting_from(params_D, template.state_D),
        params_ema_G=params_G,
        params_source_G=template.params_source_G and params_G,
        noise_const=[normal(noise) for noise in state.noise_const],
        z_latent_anchors=normal(state.z_latent_anchors),
        z_preview=normal(state.z_preview),
        frozen_D=frozen,
    )


def starting_from(params: Params, network: TrainState) -> TrainState:
    """`network` before its first update, with these weights."""
    return network.replace(step=np.int32(0), params=params, opt_state=jax.device_get(jax.jit(network.tx.init)(params)))


@functools.lru_cache(maxsize=16)
def _builder(config: StepConfig) -> Callable[..., tuple[State, Any]]:
    """A function of the seed and the frozen weights. It also gives each network's variables.

    It is cached so that equal configs give states of one tree structure, which share the compiled step.
    """
    architecture, generator, discriminator = config.architecture, config.generator, config.discriminator
    # Every formulation has the same weights, and the plain one has the fewest operations to trace.
    plain = dataclasses.replace(config, compute=dataclasses.replace(config.compute, convolutions=Convolutions()))
    optimizer_G = decoder_optimizer() if config.reconstructs else config.optimizer(config.pl_interval)
    optimizer_G = slowing_noise(optimizer_G, config.noise_lr_multiplier)
    optimizer_D = freezing(config.optimizer(config.r1_interval), config.frozen_layers)
    both_heads: dict[str, Any] = {"method": "logits", "patches": True} if config.adapt.enabled else {}

    def train_state(apply_fn: Any, params: Params, optimizer: optax.GradientTransformation) -> TrainState:
        return TrainState.create(apply_fn=apply_fn, params=params, tx=optimizer).replace(step=jnp.int32(0))

    @jax.jit
    def build(seed: Array, frozen: Params) -> tuple[State, Any]:
        key_G, key_D = jax.random.split(jax.random.key(seed, impl="threefry2x32"))
        noise = [jnp.zeros((1, *shape)) for shape in architecture.noise_shapes]
        z, labels = (jnp.zeros((config.mbstd_group, size)) for size in (architecture.z_dim, architecture.label_dim))
        images, of_G = plain.generator.init_with_output(key_G, z, labels, noise)
        _, of_D = plain.discriminator.apply({"frozen": frozen}, images, labels, rngs=key_D, mutable=True, **both_heads)
        if heads := config.feature_discriminator:
            of_heads = heads.init(key_D, frozen, images, labels)
            of_D = {name: {**of_D.get(name, {}), "heads": values} for name, values in of_heads.items()}
        state = State(
            step=jnp.int32(0),
            images_seen=jnp.int32(0),
            state_G=train_state(generator.apply, of_G["params"], optimizer_G),
            state_D=train_state(discriminator.apply, of_D["params"], optimizer_D),
            params_ema_G=of_G["params"],
            pl_mean=jnp.float32(0),
            w_avg=jnp.zeros(architecture.w_dim),
            noise_const=noise,
            z_latent_anchors=jnp.zeros((config.adapt.anchors or ANCHORS, architecture.z_dim)),
            z_preview=jnp.zeros((PREVIEW_LATENTS, architecture.z_dim)),
            statistics={name: jnp.float32(0) for phase in PHASES for name in phase.metrics},
            skipped_updates=jnp.int32(0),
            skipped_in_a_row=jnp.zeros(max(phase.id for phase in PHASES) + 1, jnp.int32),
            augment=new_controller(),
            params_source_G=of_G["params"] if config.adapt.enabled else None,
            encoder=blank_encoder(config) if config.reconstructs else None,
            frozen_D=frozen,
        )
        return state, (of_G, of_D)

    return build


@functools.lru_cache(maxsize=16)
def _without_draws(config: StepConfig) -> Callable[..., tuple[State, Any]]:
    """The same, less all that NumPy draws or that follows from it, which XLA then does not compile."""

    def build(seed: Array, frozen: Params) -> tuple[State, Any]:
        state, networks = _builder(config)(seed, frozen)
        later = dict.fromkeys(("state_G", "state_D", "params_ema_G", "params_source_G", "frozen_D"))
        return state.replace(**later), [declared_values(variables) for variables in networks]

    return jax.jit(build)
