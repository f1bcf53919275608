"""Creating the training state of a new run."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.training.train_state import TrainState
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from stylegan.augment.controller import new_controller
from stylegan.gan.config import StepConfig
from stylegan.gan.discriminators import Params
from stylegan.gan.loss_scaling import FIRST_EXPONENT
from stylegan.gan.optimizers import freezing, slowing_noise
from stylegan.gan.recipe import Labelled
from stylegan.gan.state import State
from stylegan.networks.convolution import Convolutions
from stylegan.networks.initial import declared_values, initial_parameters

PREVIEW_LATENTS = 128


def state_template(config: StepConfig) -> State:
    """A training state whose leaves are only shapes and dtypes, to restore a checkpoint into."""
    return jax.eval_shape(_builder(config), np.uint32(0), config.frozen_weights())[0]


def initial_state(config: StepConfig, seed: int) -> State:
    """The state at step 0, on the host."""
    rng, frozen = np.random.default_rng(seed), config.frozen_weights()
    template = state_template(config)
    state, (declared_G, declared_D) = jax.device_get(_without_draws(config)(np.uint32(seed), frozen))
    params_G = config.recipe.first_weights(config, initial_parameters(template.state_G.params, declared_G, rng))
    params_D = initial_parameters(template.state_D.params, declared_D, rng)

    def normal(leaf: Array) -> Any:
        return rng.standard_normal(leaf.shape, np.float32)

    return state.replace(
        state_G=starting_from(params_G, template.state_G),
        state_D=starting_from(params_D, template.state_D),
        params_ema_G=params_G,
        extra=extra_state(config, params_G),
        noise_const=[normal(noise) for noise in state.noise_const],
        z_latent_anchors=normal(state.z_latent_anchors),
        z_preview=normal(state.z_preview),
        frozen_D=frozen,
    )


def extra_state(config: StepConfig, params_G: Params) -> dict[str, Any]:
    """The recipe's own state at step 0, on the host, for a generator that starts from these weights."""
    return jax.device_get(config.recipe.extra_state(config, params_G))


def starting_from(params: Params, network: TrainState) -> TrainState:
    """A copy of `network` with the weights `params`, a fresh optimiser state and a step count of 0."""
    return network.replace(step=np.int32(0), params=params, opt_state=jax.device_get(jax.jit(network.tx.init)(params)))


@functools.lru_cache(maxsize=16)
def _builder(config: StepConfig) -> Callable[..., tuple[State, Any]]:
    """Return a jitted function that maps a seed and frozen weights to a new state and each network's Flax variables.

    It is cached so that equal configs give states with the same tree structure, which can share the compiled step.
    """
    architecture, generator, discriminator = config.architecture, config.generator, config.discriminator
    # Every formulation has the same weights, and the plain one has the fewest operations to trace.
    plain = dataclasses.replace(config, compute=dataclasses.replace(config.compute, convolutions=Convolutions()))
    recipe, phase_ids = config.recipe, max(phase.id for phase in config.recipe.phases) + 1
    optimizer_G = slowing_noise(recipe.optimizer_G(config), config.noise_lr_multiplier)
    optimizer_D = freezing(recipe.optimizer_D(config), config.frozen_layers)

    def train_state(apply_fn: Any, params: Params, optimizer: optax.GradientTransformation) -> TrainState:
        return TrainState.create(apply_fn=apply_fn, params=params, tx=optimizer).replace(step=jnp.int32(0))

    @jax.jit
    def build(seed: Array, frozen: Params) -> tuple[State, Any]:
        key_G, key_D = jax.random.split(jax.random.key(seed, impl="threefry2x32"))
        noise = [jnp.zeros((1, *shape)) for shape in architecture.noise_shapes]
        z, labels = (jnp.zeros((config.mbstd_group, size)) for size in (architecture.z_dim, architecture.label_dim))
        images, of_G = plain.generator.init_with_output(key_G, z, labels, noise)
        example = Labelled(images[:, :: architecture.zoom, :: architecture.zoom], labels)
        of_judges = (flatten_dict(judge.init(plain, key_D, frozen, example)) for judge in recipe.judges)
        of_D = unflatten_dict({path: leaf for variables in of_judges for path, leaf in variables.items()})
        state = State(
            step=jnp.int32(0),
            images_seen=jnp.int32(0),
            state_G=train_state(generator.apply, of_G["params"], optimizer_G),
            state_D=train_state(discriminator.apply, of_D["params"], optimizer_D),
            params_ema_G=of_G["params"],
            pl_mean=jnp.float32(0),
            w_avg=jnp.zeros(architecture.w_dim),
            noise_const=noise,
            z_latent_anchors=jnp.zeros((config.anchors, architecture.z_dim)),
            z_preview=jnp.zeros((PREVIEW_LATENTS, architecture.z_dim)),
            statistics={name: jnp.float32(0) for name in recipe.metrics},
            skipped_updates=jnp.int32(0),
            skipped_in_a_row=jnp.zeros(phase_ids, jnp.int32),
            loss_scale_exponents=jnp.full(phase_ids, FIRST_EXPONENT, jnp.float32),
            augment=new_controller(),
            extra=recipe.extra_state(config, of_G["params"]),
            frozen_D=frozen,
        )
        return state, (of_G, of_D)

    return build


@functools.lru_cache(maxsize=16)
def _without_draws(config: StepConfig) -> Callable[..., tuple[State, Any]]:
    """Return a jitted function that builds a new state without the networks' weights or anything derived from them.

    The function also returns each network's `declared_values`, from which NumPy draws the weights. XLA would take
    seconds to compile those draws.
    """

    def build(seed: Array, frozen: Params) -> tuple[State, Any]:
        state, networks = _builder(config)(seed, frozen)
        later = dict.fromkeys(("state_G", "state_D", "params_ema_G", "extra", "frozen_D"))
        return state.replace(**later), [declared_values(variables) for variables in networks]

    return jax.jit(build)
