"""A recipe as someone would add one: StyleGAN2, with a phase that pulls the generator back to where it began."""

import dataclasses

import jax
import jax.numpy as jnp
import optax

from stylegan.gan.recipe import Phase
from stylegan.gan.recipes import stylegan2


def pull(config, state, hyperparameters, batch):
    offsets = jax.tree.map(jnp.subtract, state.state_G.params, state.extra["origin"])
    distance = jnp.full(len(batch.indices), optax.tree.norm(offsets, squared=True))
    return distance, {"loss/pull": distance}


def add_up(config, state, distance):
    return state.with_entries({"pulled": state.extra["pulled"] + distance})


PULL = Phase(id=5, name="PULL", network="G", loss=pull, interval=lambda _: 2, tracks={"loss/pull": add_up})
RECIPE = dataclasses.replace(
    stylegan2.RECIPE,
    phases=(*stylegan2.RECIPE.phases, PULL),
    metrics=(*stylegan2.RECIPE.metrics, "loss/pull"),
    extra_state=lambda _, params_G: {"origin": params_G, "pulled": jnp.float32(0)},
)
