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

from stylegan import parallel
from stylegan.augment import controller
from stylegan.gan.config import Hyperparameters, StepConfig
from stylegan.gan.discriminators import Params
from stylegan.gan.loss_scaling import is_usable, with_scaled_loss
from stylegan.gan.optimizers import zeroed
from stylegan.gan.recipe import Loss, MicroBatch, Phase
from stylegan.gan.rng import Draws, random_draws
from stylegan.gan.state import State, toward

Arrays = dict[str, Array]
Draw = Callable[..., Draws]  # with the arguments of `random_draws`


def gradients(
    config: StepConfig,
    phase: Phase,
    state: State,
    hyperparameters: Hyperparameters,
    inputs: Arrays,
    draw: Draw = random_draws,
) -> tuple[dict[str, Params], Arrays, Array]:
    """The gradient of a phase's mean loss over the global batch, by network, and the means of the loss's metrics.

    The third result is the phase's next exponent for loss scaling, which changes only in float16.
    """
    networks, count = {name: getattr(state, f"state_{name}") for name in phase.network}, phase.batch(config)

    def draws_for(indices: Array) -> Draws:
        return draw(config, hyperparameters.seed, state.step, phase.id, indices, phase.needs_direction)

    def share_of_mean(params: dict[str, Params], scale: Any, indices: Array, inputs: Arrays) -> Loss:
        batch = MicroBatch(indices, indices < count, draws_for, inputs, config.architecture.zoom)
        varied = {f"state_{name}": network.replace(params=params[name]) for name, network in networks.items()}
        of_samples = phase.loss(config, state.replace(**varied), hyperparameters, batch)
        weights = batch.counted / count
        loss, means = jax.tree.map(lambda values: jnp.tensordot(weights, values, 1, precision="highest"), of_samples)
        return loss * scale, means

    def of_micro_batch(scale: Any, indices: Array, inputs: Arrays) -> tuple[dict[str, Params], Arrays]:
        params = {name: network.params for name, network in networks.items()}
        gradient, means = jax.grad(share_of_mean, has_aux=True)(params, scale, indices, inputs)
        # The optimiser masks these too. Dropping them here spares computing them.
        return {name: zeroed(part, config.frozen_layers) for name, part in gradient.items()}, means

    def of_batch(scale: Any) -> tuple[dict[str, Params], Arrays]:
        indices = parallel.sample_indices(*jax.tree.leaves(inputs)[0].shape[:2])
        gradient, means = parallel.total(_accumulate(functools.partial(of_micro_batch, scale), indices, inputs))
        return optax.tree.scale(1 / scale, gradient), means

    exponent = state.loss_scale_exponents[phase.id]
    with config.compute.product_precision():
        if config.compute.precision != "float16":  # bfloat16 has the range of float32.
            return *of_batch(1), exponent
        return with_scaled_loss(of_batch, exponent)


def update(
    config: StepConfig,
    phase: Phase,
    state: State,
    hyperparameters: Hyperparameters,
    inputs: Arrays,
    draw: Draw = random_draws,
) -> tuple[State, Array]:
    """Apply one phase's optimiser update. Return the new state, and whether the gradient and metrics were finite.

    If they were not, the update is skipped, and only the counts of skipped updates change.
    """
    gradient, means, exponent = gradients(config, phase, state, hyperparameters, inputs, draw)
    if unclaimed := means.keys() - {*config.recipe.metrics, *phase.tracks}:
        raise ValueError(f"The loss of {phase.name} reports {min(unclaimed)}. Add that to the recipe's metrics.")
    finite = is_usable((gradient, means))

    # A lazy penalty runs once in `interval` steps, so its gradient is multiplied by that.
    gradient = jax.tree.map(lambda leaf: leaf * phase.interval(config), gradient)
    networks = {
        f"state_{name}": _descend(getattr(state, f"state_{name}"), part, getattr(hyperparameters, f"lr_{name}"))
        for name, part in gradient.items()
    }
    updated = state.replace(
        **networks, statistics={name: means.get(name, old) for name, old in state.statistics.items()}
    )
    updated = updated.replace(loss_scale_exponents=state.loss_scale_exponents.at[phase.id].set(exponent))
    for name, track in phase.tracks.items():
        updated = track(config, updated, means[name])

    kept = jax.tree.map(lambda new, old: old if new is old else jnp.where(finite, new, old), updated, state)
    return kept.replace(
        skipped_updates=state.skipped_updates + ~finite,
        skipped_in_a_row=state.skipped_in_a_row.at[phase.id].set((state.skipped_in_a_row[phase.id] + 1) * ~finite),
    ), finite


def finish(config: StepConfig, state: State) -> State:
    """End a step: update the generator's EMA and the augmentation probability, and advance the counters."""
    half_life = jnp.float32(config.ema_kimg * 1000)
    if config.ema_rampup is not None:
        half_life = jnp.clip(state.images_seen * config.ema_rampup, 1e-8, half_life)
    rate = -jnp.expm1(jnp.log(0.5) * config.batch / half_life)
    if ada := config.ada:
        speed = config.batch / (ada.kimg * 1000)
        state = state.replace(augment=controller.adjust(state.augment, state.step + 1, ada.target, speed))
    is_on = np.isin(np.arange(len(state.skipped_in_a_row)), [phase.id for phase in config.intervals])
    return state.replace(
        params_ema_G=jax.tree.map(functools.partial(toward, rate=rate), state.params_ema_G, state.state_G.params),
        # Reset the count of a phase that is turned off, since no successful update will reset it.
        skipped_in_a_row=state.skipped_in_a_row * is_on,
        step=state.step + 1,
        images_seen=state.images_seen + config.batch,
    )


def _descend(network: TrainState, gradient: Params, lr: Array) -> TrainState:
    updates, opt_state = network.tx.update(gradient, network.opt_state, network.params)
    params = optax.apply_updates(network.params, optax.tree.scale(lr, updates))
    return network.replace(step=network.step + 1, params=params, opt_state=opt_state)


def _accumulate(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` on each micro-batch, a slice along the first axis of `arguments`, and sum the results."""
    first = jax.tree.map(lambda leaf: leaf[0], arguments)
    if len(arguments[0]) == 1:
        return function(*first)

    def add(total: Any, micro_batch: Any) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, function(*micro_batch)), None

    function = jax.jit(function)  # so that it is traced once for both its shapes and the loop
    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *first)), arguments)[0]
