"""Whether this device computes what the plain formulation computes on the CPU, in float32."""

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
from stylegan.doctor.workload import without_data
from stylegan.gan import losses
from stylegan.gan.config import StepConfig
from stylegan.gan.discriminators import AugmentedDiscriminator, Params
from stylegan.gan.initialization import initial_state
from stylegan.gan.rng import Draws, random_draws
from stylegan.networks.compute import FORMULATIONS, Compute

# Its blocks have 128, 64 and 32 channels, so a formulation's wide and narrow forms both take part.
_MODEL = {
    **{"data.resolution": 16, "train.batch": 4, "augment.mode": "ada"},
    **{"model.z_dim": 64, "model.w_dim": 64, "model.channel_base": 512},
}
# The most relative error in the networks' outputs, and in the penalties and their gradients. Those are looser, since
# they jump wherever a leaky ReLU's input rounds across zero.
LIMITS = {"float32": (1e-4, 0.02), "float16": (0.01, 0.15), "bfloat16": (0.05, 0.4)}
_OUTPUTS = "images", "logits"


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
    """For each (formulation, precision)."""
    reference = StepConfig.from_config(without_data("auto", _MODEL), 0, Compute(FORMULATIONS["plain"]))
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
        Agreement(*choice, {name: _error(results[name], expected[name]) for name in expected})
        for choice, results in zip(choices, found, strict=True)
    ]


def _arguments(config: StepConfig) -> tuple[Params, Params, Draws, np.ndarray]:
    """New networks have no biases and no noise, which would leave those untested. So every weight is moved."""
    rng, state, shape = np.random.default_rng(0), initial_state(config, seed=0), config.architecture
    params_G, params_D = jax.tree.map(
        lambda leaf: leaf + rng.normal(0, 0.1, leaf.shape).astype(np.float32),
        (state.state_G.params, state.state_D.params),
    )
    draws = jax.jit(lambda: random_draws(config, jnp.uint32(0), state.step, 0, jnp.arange(config.batch), True))()
    reals = rng.uniform(-1, 1, (config.batch, shape.height, shape.width, shape.channels)).astype(np.float32)
    return params_G, params_D, jax.device_get(draws), reals


def _results(config: StepConfig, params_G: Params, params_D: Params, draws: Draws, images: Array) -> dict[str, Array]:
    reals, counted = losses.Reals(images, jnp.zeros((config.batch, 0))), jnp.ones(config.batch, bool)

    def discriminator(params: Params) -> AugmentedDiscriminator:
        variables, p = {"params": params}, jnp.float32(0.5)
        return AugmentedDiscriminator(config.discriminator, variables, config.augment_groups, p, draws.uniforms)

    def r1(params: Params) -> Array:
        return losses.r1_penalty(discriminator(params), reals, jnp.float32(1))[0].mean()

    def path_length(params: Params) -> Array:
        return losses.path_length_penalty(config, params, draws, reals.labels, jnp.float32(0), counted)[0].mean()

    with config.compute.product_precision():
        results: dict[str, Any] = {
            "images": config.generator.apply({"params": params_G}, draws.z, reals.labels, draws.noise),
            "logits": discriminator(params_D).of_reals(*reals).ordinary,
        }
        for name, penalty, params in (("R1", r1, params_D), ("path length", path_length, params_G)):
            results[name], gradient = jax.value_and_grad(penalty)(params)
            results[f"{name} gradient"] = ravel_pytree(gradient)[0]
    return results


def _error(actual: np.ndarray, expected: np.ndarray) -> float:
    """A result that is not finite counts as wholly wrong, which JSON can hold."""
    error = np.linalg.norm(np.float64(actual) - expected) / np.linalg.norm(expected)
    return float(error) if np.isfinite(error) else 1.0
