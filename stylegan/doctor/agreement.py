"""Checking this device's outputs and gradients against a reference: the plain formulation on the CPU, in float32."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from stylegan import parallel, runtime
from stylegan.augment import augment
from stylegan.doctor.workload import without_data
from stylegan.gan import losses
from stylegan.gan.config import StepConfig
from stylegan.gan.discriminators import Params
from stylegan.gan.from_config import step_config_of
from stylegan.gan.initialization import initial_state
from stylegan.gan.recipe import Labelled
from stylegan.gan.recipes.fast import heads
from stylegan.gan.rng import Draws, random_draws
from stylegan.gan.state import State
from stylegan.networks.compute import FORMULATIONS, Compute

# Its blocks have 128, 64 and 32 channels, so it tests each formulation's code for both wide and narrow layers.
_MODEL = {
    **{"data.resolution": 16, "train.batch": 4, "augment.mode": "ada"},
    **{"model.z_dim": 64, "model.w_dim": 64, "model.channel_base": 512},
}
_HEADS = {"feature_d.enabled": True, "feature_d.resolution": 32, "feature_d.width": 16}
# The largest relative error allowed in the networks' outputs, and in the penalties and their gradients. The second
# limit is looser, since those jump wherever a leaky ReLU's input rounds across zero.
LIMITS = {"float32": (1e-4, 0.02), "float16": (0.01, 0.15), "bfloat16": (0.05, 0.4)}
_OUTPUTS = "images", "logits", "fast's features"


@dataclasses.dataclass(frozen=True)
class Agreement:
    formulation: str
    precision: str
    errors: dict[str, float]  # relative, in L2

    @property
    def passed(self) -> bool:
        smooth, jumping = LIMITS[self.precision]
        return all(error <= (smooth if name in _OUTPUTS else jumping) for name, error in self.errors.items())


def check_agreement(choices: Sequence[tuple[str, str]]) -> list[Agreement]:
    """Compare each (formulation, precision) on this device with the plain formulation on the CPU."""
    reference = step_config_of(without_data("auto", _MODEL | _HEADS), 0, Compute(FORMULATIONS["plain"]))
    arguments = _arguments(reference)

    def program(compute: Compute, device: Any) -> Any:
        config = dataclasses.replace(reference, compute=compute)
        return parallel.on_one_device(functools.partial(_results, config), device)

    programs = [
        program(reference.compute, jax.devices("cpu")[0]),
        *(program(Compute(FORMULATIONS[name], precision), jax.local_devices()[0]) for name, precision in choices),
    ]
    runtime.compile_ahead([(function, arguments) for function in programs])
    expected, *found = (jax.device_get(function(*arguments)) for function in programs)
    return [
        Agreement(*choice, {name: relative_error(results[name], expected[name]) for name in expected})
        for choice, results in zip(choices, found, strict=True)
    ]


def _arguments(config: StepConfig) -> tuple[State, Draws, np.ndarray]:
    """The weights and inputs on which the device and the reference are both run.

    Noise is added to every weight, since biases and noise strengths would otherwise be 0.
    """
    rng, state, shape = np.random.default_rng(0), initial_state(config, seed=0), config.architecture
    params_G, params_D = jax.tree.map(
        lambda leaf: leaf + rng.normal(0, 0.1, leaf.shape).astype(np.float32),
        (state.state_G.params, state.state_D.params),
    )
    draws = jax.jit(lambda: random_draws(config, jnp.uint32(0), state.step, 0, jnp.arange(config.batch), True))()
    reals = rng.uniform(-1, 1, (config.batch, shape.height, shape.width, shape.channels)).astype(np.float32)
    state = state.replace(
        state_G=state.state_G.replace(params=params_G), state_D=state.state_D.replace(params=params_D)
    )
    return state, jax.device_get(draws), reals


def _results(config: StepConfig, state: State, draws: Draws, images: Array) -> dict[str, Array]:
    params_G, params_D = state.state_G.params, state.state_D.params
    reals, counted = Labelled(images, jnp.zeros((config.batch, 0))), jnp.ones(config.batch, bool)

    def logits(params: Params, reals: Labelled) -> Any:
        assert draws.uniforms is not None
        augmented = augment(reals.images, draws.uniforms[:, 1], jnp.float32(0.5), config.augment_groups)
        return config.discriminator.bind({"params": params})(augmented, reals.labels)[:, None]

    def r1(params: Params) -> Array:
        return losses.r1_penalty(functools.partial(logits, params), reals, jnp.float32(1))[0].mean()

    def path_length(params: Params) -> Array:
        return losses.path_length_penalty(config, params, draws, reals.labels, jnp.float32(0), counted)[0].mean()

    def judged_by_heads(images: Array) -> tuple[Array, Array]:
        """The parts that only `fast` uses: DiffAugment, the backbone and the heads."""
        assert draws.uniforms is not None
        augmented = augment(images, draws.uniforms[:, 0], jnp.float32(0.5), ["diffaugment"])
        maps = heads.feature_maps(config, state.frozen_D, augmented)
        return heads.logits(config, state, maps, reals.labels).mean(), maps[0]

    with config.compute.product_precision():
        results: dict[str, Any] = {
            "images": config.generator.apply({"params": params_G}, draws.z, reals.labels, draws.noise),
            "logits": logits(params_D, reals),
        }
        for name, penalty, params in (("R1", r1, params_D), ("path length", path_length, params_G)):
            results[name], gradient = jax.value_and_grad(penalty)(params)
            results[f"{name} gradient"] = ravel_pytree(gradient)[0]
        results["fast's gradient"], results["fast's features"] = jax.grad(judged_by_heads, has_aux=True)(images)
    return results


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The L2 error of `actual`, relative to `expected`. An error that is not finite becomes 1, so JSON can hold it."""
    error = np.linalg.norm(np.float64(actual) - expected) / np.linalg.norm(expected)
    return float(error) if np.isfinite(error) else 1.0
