"""The updates that make up a step, as one device runs them.

Inputs arrive as [rounds, size, ...]: this device's samples, a micro-batch a round.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from stylegan import parallel
from stylegan.augment import controller
from stylegan.images import from_pixels
from stylegan.training import adaptation, losses
from stylegan.training.critic import Critic, Params
from stylegan.training.draws import Draw, Phase, random_draws
from stylegan.training.losses import Loss
from stylegan.training.recipe import Recipe
from stylegan.training.state import STATISTICS, State

W_AVG_RATE = 0.005
Means = dict[str, Array]


@dataclasses.dataclass(frozen=True)
class Phases:
    recipe: Recipe
    draw: Draw = random_draws

    @property
    def intervals(self) -> dict[Phase, int]:
        """The phases that run, in order, and the steps between two updates of each."""
        recipe = self.recipe
        return {
            Phase.GENERATOR: 1,
            **({Phase.PATH_LENGTH: recipe.pl_interval} if recipe.pl_weight else {}),
            Phase.DISCRIMINATOR: 1,
            **({Phase.R1: recipe.r1_interval} if recipe.r1_gamma else {}),
        }

    def loss(self, phase: Phase, state: State, params: Params, indices: Array, inputs: dict[str, Array]) -> Loss:
        """A phase's loss for the samples at `indices`, as a function of the `params` that it trains."""
        recipe, draws = self.recipe, self.draw(self.recipe, state.step, phase, indices)
        if phase == Phase.PATH_LENGTH:
            counted = indices < recipe.pl_batch
            return losses.path_length_penalty(recipe, params, draws, inputs["fake_labels"], state.pl_mean, counted)

        critic = Critic(recipe, state.state_D.params if phase.trains_G else params, state.augment["p"])
        if phase == Phase.R1:
            return losses.r1_penalty(recipe, critic, draws, from_pixels(inputs["reals"]), inputs["labels"])
        if recipe.adapt.enabled:
            draws, critic = adaptation.by_turns(recipe, state, draws, critic)
        if phase == Phase.DISCRIMINATOR:
            reals, labels = from_pixels(inputs["reals"]), inputs["labels"]
            params_G = state.state_G.params
            return losses.discriminator_loss(recipe, critic, params_G, draws, inputs["fake_labels"], reals, labels)

        loss, figures = losses.generator_loss(recipe, params, critic, draws, inputs["fake_labels"])
        if state.params_source_G is None:
            return loss, figures
        # Its latents come after the batch's, and are the same on every device.
        extra = self.draw(recipe, state.step, phase, recipe.batch + jnp.arange(adaptation.COMPARED))
        consistency = jnp.full_like(loss, adaptation.consistency_loss(recipe, params, state.params_source_G, extra))
        return loss + consistency, figures | {"loss/consistency": consistency}

    def gradients(self, phase: Phase, state: State, inputs: dict[str, Array]) -> tuple[Params, Means]:
        """The gradient of a phase's mean loss over all devices and rounds, and the means of what the loss reports."""
        count = self.recipe.pl_batch if phase == Phase.PATH_LENGTH else self.recipe.batch

        def share_of_mean(params: Params, indices: Array, inputs: dict[str, Array]) -> Loss:
            # Samples past the count only pad a half batch that does not divide among the devices.
            weights = (indices < count) / count
            of_samples = self.loss(phase, state, params, indices, inputs)
            return jax.tree.map(lambda values: jnp.tensordot(weights, values, 1, precision="highest"), of_samples)

        indices = parallel.sample_indices(*jax.tree.leaves(inputs)[0].shape[:2])
        params = (state.state_G if phase.trains_G else state.state_D).params
        one_round = functools.partial(jax.grad(share_of_mean, has_aux=True), params)
        with self.recipe.compute.true_float32():
            return parallel.total(_sum_over_rounds(one_round, indices, inputs))

    def update(self, phase: Phase, state: State, inputs: dict[str, Array]) -> tuple[State, Array]:
        """Run one phase. Also returns whether its numbers were finite; if not, it is counted and changes nothing."""
        gradients, means = self.gradients(phase, state, inputs)
        finite = _is_usable((gradients, means))

        # A lazy penalty runs once in so many steps, and counts as many times.
        gain = self.intervals[phase]
        network = "state_G" if phase.trains_G else "state_D"
        changes = {
            network: getattr(state, network).apply_gradients(grads=jax.tree.map(lambda g: g * gain, gradients)),
            "statistics": state.statistics | {name: means[name] for name in STATISTICS if name in means},
        }
        if "w" in means:
            # Latents near the anchors are not typical ones.
            typical = phase == Phase.PATH_LENGTH or jnp.logical_not(adaptation.is_anchored(self.recipe, state))
            changes["w_avg"] = _toward(state.w_avg, means["w"], W_AVG_RATE * typical)
        if "signs/real" in means and self.recipe.augment.mode == "ada":
            changes["augment"] = controller.observe(state.augment, means["signs/real"])
        if "length" in means:
            changes["pl_mean"] = _toward(state.pl_mean, means["length"], losses.PL_MEAN_RATE)

        unchanged = {name: getattr(state, name) for name in changes}
        return state.replace(
            **jax.tree.map(functools.partial(jnp.where, finite), changes, unchanged),
            skipped_updates=state.skipped_updates + ~finite,
            skipped_in_a_row=state.skipped_in_a_row.at[phase].set((state.skipped_in_a_row[phase] + 1) * ~finite),
        ), finite

    def finish(self, state: State) -> State:
        """Move the generator's average and the probability of augmenting, and count the step."""
        recipe = self.recipe
        half_life = jnp.float32(recipe.ema_kimg * 1000)
        if recipe.ema_rampup is not None:
            half_life = jnp.clip(state.images_seen * recipe.ema_rampup, 1e-8, half_life)
        rate = -jnp.expm1(jnp.log(0.5) * recipe.batch / half_life)
        if recipe.augment.mode == "ada":
            assert recipe.augment.kimg is not None
            speed = recipe.batch / (recipe.augment.kimg * 1000)
            state = state.replace(
                augment=controller.adjust(state.augment, state.step + 1, recipe.augment.target, speed)
            )
        return state.replace(
            params_ema_G=jax.tree.map(functools.partial(_toward, rate=rate), state.params_ema_G, state.state_G.params),
            # A penalty that has been turned off cannot end its own run of skips.
            skipped_in_a_row=state.skipped_in_a_row * np.array([phase in self.intervals for phase in Phase]),
            step=state.step + 1,
            images_seen=state.images_seen + recipe.batch,
        )


def _toward(old: Array, new: Array, rate: Array | float) -> Array:
    return old + rate * (new - old)


def _is_usable(tree: Any) -> Array:
    """Adam squares a gradient, so the square must be finite too, with room for a lazy penalty's gain."""
    numbers, _ = ravel_pytree(tree)  # One sum compiles much faster than one for each leaf.
    return jnp.isfinite(jnp.square(numbers).sum() * 2**16)


def _sum_over_rounds(function: Callable[..., Any], *arguments: Any) -> Any:
    first = jax.tree.map(lambda leaf: leaf[0], arguments)
    if len(arguments[0]) == 1:
        return function(*first)

    def add(total: Any, of_round: Any) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, function(*of_round)), None

    function = jax.jit(function)  # so that it is traced once for both its shapes and the loop
    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *first)), arguments)[0]
