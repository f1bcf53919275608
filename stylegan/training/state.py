"""The one tree that holds all that the next step depends on."""

import dataclasses
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from flax.training.train_state import TrainState
from jax import Array

from stylegan.augment.controller import Controller, new_controller
from stylegan.inference.sampler import WEIGHTS
from stylegan.networks.initial import initial_parameters
from stylegan.training.critic import Params
from stylegan.training.draws import Phase
from stylegan.training.recipe import Recipe

ANCHORS = 16
PREVIEW_LATENTS = 128
STATISTICS = "loss/G", "loss/D", "loss/pl", "loss/r1", "loss/consistency", "logits/real", "logits/fake", "signs/real"


class State(flax.struct.PyTreeNode):
    """Each field is an entry of the checkpoint, under the same name."""

    step: Array
    images_seen: Array  # which is also the position in the stream of data
    state_G: TrainState
    state_D: TrainState
    params_ema_G: Params
    pl_mean: Array
    w_avg: Array  # [w_dim]
    noise_const: list[Array]  # [1, h, w] for each layer
    z_latent_anchors: Array  # [anchors, z_dim]
    z_preview: Array  # [PREVIEW_LATENTS, z_dim]
    statistics: dict[str, Array]  # from the latest update of each phase
    skipped_updates: Array  # those whose gradient was not finite
    skipped_in_a_row: Array  # [phases]
    augment: Controller
    params_source_G: Params | None  # in adaptation, the generator as it began

    def entries(self) -> dict[str, Any]:
        """All but the step, which a checkpoint keeps for itself."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {name: value for name, value in values.items() if name != "step" and value is not None}

    def average(self) -> dict[str, Any]:
        """What sampling needs."""
        return {name: getattr(self, name) for name in WEIGHTS}


def state_template(recipe: Recipe) -> State:
    """The state with only shapes for leaves, to restore into."""
    architecture, generator, discriminator = recipe.architecture, recipe.generator, recipe.discriminator

    def train_state(apply_fn: Any, params: Params, penalty_interval: int) -> TrainState:
        created = TrainState.create(apply_fn=apply_fn, params=params, tx=recipe.optimiser(penalty_interval))
        return created.replace(step=jnp.int32(0))

    def build() -> State:
        noise = [jnp.zeros((1, *shape)) for shape in architecture.noise_shapes]
        z, labels = (jnp.zeros((recipe.mbstd_group, size)) for size in (architecture.z_dim, architecture.label_dim))
        images, variables_G = generator.init_with_output(jax.random.key(0), z, labels, noise)
        variables_D = discriminator.init(jax.random.key(0), images, labels, recipe.adapt.enabled, method="logits")
        return State(
            step=jnp.int32(0),
            images_seen=jnp.int32(0),
            state_G=train_state(generator.apply, variables_G["params"], recipe.pl_interval),
            state_D=train_state(discriminator.apply, variables_D["params"], recipe.r1_interval),
            params_ema_G=variables_G["params"],
            pl_mean=jnp.float32(0),
            w_avg=jnp.zeros(architecture.w_dim),
            noise_const=noise,
            z_latent_anchors=jnp.zeros((recipe.adapt.anchors or ANCHORS, architecture.z_dim)),
            z_preview=jnp.zeros((PREVIEW_LATENTS, architecture.z_dim)),
            statistics=dict.fromkeys(STATISTICS, jnp.float32(0)),
            skipped_updates=jnp.int32(0),
            skipped_in_a_row=jnp.zeros(len(Phase), jnp.int32),
            augment=new_controller(),
            params_source_G=variables_G["params"] if recipe.adapt.enabled else None,
        )

    return jax.eval_shape(build)


def blank(template: State) -> State:
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), template)


def initial_state(template: State, seed: int) -> State:
    """The state at step 0, on the host. NumPy draws it, because XLA takes ten seconds to compile the same draws."""
    rng = np.random.default_rng(seed)

    def normal(leaf: Array) -> Any:
        return rng.standard_normal(leaf.shape, np.float32)

    state = blank(template)
    params_G, params_D = (initial_parameters(network.params, rng) for network in (state.state_G, state.state_D))
    return state.replace(
        state_G=state.state_G.replace(params=params_G),
        state_D=state.state_D.replace(params=params_D),
        params_ema_G=params_G,
        params_source_G=state.params_source_G and params_G,
        noise_const=[normal(noise) for noise in state.noise_const],
        z_latent_anchors=normal(state.z_latent_anchors),
        z_preview=normal(state.z_preview),
    )
