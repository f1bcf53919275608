"""What one device computes in a step: an update for each phase, and then the EMA.

Inputs arrive as [accumulation steps, micro-batch, ...], and hold this device's samples.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.training.train_state import TrainState
from jax import Array
from jax.flatten_util import ravel_pytree

from stylegan import parallel
from stylegan.augment import controller
from stylegan.gan.config import Hyperparameters, StepConfig
from stylegan.gan.discriminators import Params
from stylegan.gan.losses import Loss
from stylegan.gan.optimizers import zeroed
from stylegan.gan.phases import Changes, MicroBatch, Phase, intervals, toward
from stylegan.gan.rng import Draws, random_draws
from stylegan.gan.state import State

Arrays = dict[str, Array]
Draw = Callable[..., Draws]  # with the arguments of `random_draws`


def gradients(
    config: StepConfig,
    phase: Phase,
    state: State,
    hyperparameters: Hyperparameters,
    inputs: Arrays,
    draw: Draw = random_draws,
) -> tuple[dict[str, Params], Arrays]:
    """The gradient of a phase's mean loss over the global batch, by network, and the means of what it reports."""
    networks, count = {name: getattr(state, f"state_{name}") for name in phase.network}, phase.batch(config)

    def draws_for(indices: Array) -> Draws:
        return draw(config, hyperparameters.seed, state.step, phase.id, indices, phase.needs_direction)

    def share_of_mean(params: dict[str, Params], indices: Array, inputs: Arrays) -> Loss:
        batch = MicroBatch(indices, indices < count, draws_for, inputs)
        varied = {f"state_{name}": network.replace(params=params[name]) for name, network in networks.items()}
        of_samples = phase.loss(config, state.replace(**varied), hyperparameters, batch)
        weights = batch.counted / count
        return jax.tree.map(lambda values: jnp.tensordot(weights, values, 1, precision="highest"), of_samples)

    def of_micro_batch(indices: Array, inputs: Arrays) -> tuple[dict[str, Params], Arrays]:
        params = {name: network.params for name, network in networks.items()}
        gradient, means = jax.grad(share_of_mean, has_aux=True)(params, indices, inputs)
        # The optimiser masks these too. Dropping them here spares computing them.
        return {name: zeroed(part, config.frozen_layers) for name, part in gradient.items()}, means

    indices = parallel.sample_indices(*jax.tree.leaves(inputs)[0].shape[:2])
    with config.compute.product_precision():
        return parallel.total(_accumulate(of_micro_batch, indices, inputs))


def update(
    config: StepConfig,
    phase: Phase,
    state: State,
    hyperparameters: Hyperparameters,
    inputs: Arrays,
    draw: Draw = random_draws,
) -> tuple[State, Array]:
    """Run one phase. Also returns whether its numbers were finite; if not, it is counted and changes nothing."""
    gradient, means = gradients(config, phase, state, hyperparameters, inputs, draw)
    if unclaimed := means.keys() - {*phase.metrics, *phase.tracks}:
        raise ValueError(f"The loss of {phase.name} reports {min(unclaimed)}. Add that to the phase's metrics.")
    finite = _is_usable((gradient, means))

    # A lazy penalty runs once in so many steps, and counts as many times.
    gradient = jax.tree.map(lambda leaf: leaf * phase.interval(config), gradient)
    changes: Changes = {
        f"state_{name}": _descend(getattr(state, f"state_{name}"), part, getattr(hyperparameters, f"lr_{name}"))
        for name, part in gradient.items()
    }
    changes["statistics"] = state.statistics | {name: means[name] for name in phase.metrics if name in means}
    for name, track in phase.tracks.items():
        changes |= track(config, state, means[name])

    unchanged = {name: getattr(state, name) for name in changes}
    return state.replace(
        **jax.tree.map(functools.partial(jnp.where, finite), changes, unchanged),
        skipped_updates=state.skipped_updates + ~finite,
        skipped_in_a_row=state.skipped_in_a_row.at[phase.id].set((state.skipped_in_a_row[phase.id] + 1) * ~finite),
    ), finite


def finish(config: StepConfig, state: State) -> State:
    """Move the generator's EMA and the probability of augmenting, and count the step."""
    half_life = jnp.float32(config.ema_kimg * 1000)
    if config.ema_rampup is not None:
        half_life = jnp.clip(state.images_seen * config.ema_rampup, 1e-8, half_life)
    rate = -jnp.expm1(jnp.log(0.5) * config.batch / half_life)
    if ada := config.ada:
        speed = config.batch / (ada.kimg * 1000)
        state = state.replace(augment=controller.adjust(state.augment, state.step + 1, ada.target, speed))
    is_on = np.isin(np.arange(len(state.skipped_in_a_row)), [phase.id for phase in intervals(config)])
    return state.replace(
        params_ema_G=jax.tree.map(functools.partial(toward, rate=rate), state.params_ema_G, state.state_G.params),
        # A penalty that has been turned off cannot end its own run of skips.
        skipped_in_a_row=state.skipped_in_a_row * is_on,
        step=state.step + 1,
        images_seen=state.images_seen + config.batch,
    )


def _descend(network: TrainState, gradient: Params, lr: Array) -> TrainState:
    updates, opt_state = network.tx.update(gradient, network.opt_state, network.params)
    params = optax.apply_updates(network.params, optax.tree.scale(lr, updates))
    return network.replace(step=network.step + 1, params=params, opt_state=opt_state)


def _is_usable(tree: Any) -> Array:
    """Adam squares a gradient, so the square must be finite too, with room for a lazy penalty's gain."""
    numbers, _ = ravel_pytree(tree)  # One sum compiles much faster than one for each leaf.
    return jnp.isfinite(jnp.square(numbers).sum() * 2**16)


def _accumulate(function: Callable[..., Any], *arguments: Any) -> Any:
    """The sum of `function` over the first axis of its arguments."""
    first = jax.tree.map(lambda leaf: leaf[0], arguments)
    if len(arguments[0]) == 1:
        return function(*first)

    def add(total: Any, micro_batch: Any) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, function(*micro_batch)), None

    function = jax.jit(function)  # so that it is traced once for both its shapes and the loop
    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *first)), arguments)[0]
