"""Adapting the probability p to how much the discriminator overfits: the heuristic r_t of the ADA paper."""

import jax.numpy as jnp
from jax import Array

INTERVAL = 4  # steps between two changes of p

# p; and since its last change, the sum of each update's mean sign of real logits, and the number of those updates.
Controller = dict[str, Array]


def new_controller() -> Controller:
    return dict.fromkeys(("p", "sign_sum", "updates"), jnp.float32(0))


def observe(controller: Controller, mean_sign: Array) -> Controller:
    return controller | {"sign_sum": controller["sign_sum"] + mean_sign, "updates": controller["updates"] + 1}


def adjust(controller: Controller, steps_taken: Array, target: float, rate: float) -> Controller:
    """After every INTERVAL steps, move p by `rate` a step: up if D is surer of the reals than `target`, else down."""
    direction = jnp.sign(controller["sign_sum"] - target * controller["updates"])
    adjusted = new_controller() | {"p": jnp.clip(controller["p"] + direction * INTERVAL * rate, 0, 1)}
    return {name: jnp.where(steps_taken % INTERVAL == 0, adjusted[name], controller[name]) for name in controller}
