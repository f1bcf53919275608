"""Adapting the augmentation probability p to how much the discriminator overfits: the ADA paper's heuristic r_t."""

import jax.numpy as jnp
from jax import Array

INTERVAL = 4  # steps between two changes of p

# `p` is the augmentation probability. Since it last changed, the discriminator has had `updates` updates, and
# `sign_sum` adds up their mean signs of the real logits.
Controller = dict[str, Array]


def new_controller() -> Controller:
    return dict.fromkeys(("p", "sign_sum", "updates"), jnp.float32(0))


def observe(controller: Controller, mean_sign: Array) -> Controller:
    return controller | {"sign_sum": controller["sign_sum"] + mean_sign, "updates": controller["updates"] + 1}


def adjust(controller: Controller, steps_taken: Array, target: float, rate: float) -> Controller:
    """Every INTERVAL steps, raise p if the mean sign of the real logits is above `target`, and otherwise lower it.

    `rate` is the change of p for each step.
    """
    direction = jnp.sign(controller["sign_sum"] - target * controller["updates"])
    adjusted = new_controller() | {"p": jnp.clip(controller["p"] + direction * INTERVAL * rate, 0, 1)}
    return {name: jnp.where(steps_taken % INTERVAL == 0, adjusted[name], controller[name]) for name in controller}
