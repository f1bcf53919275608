"""Finding the styles that reproduce an image (Karras et al. 2020, appendix D).

The paper's result is w and noise. Ours is w alone, which any tool can draw: halfway through, the noise starts back
toward the stored maps, and the last steps fit w to those.
"""

import dataclasses
import functools
import logging
import math
import os
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from stylegan.console import progress
from stylegan.errors import InputError, StyleGANError
from stylegan.features import FeatureNetwork, load_features
from stylegan.inference import arguments
from stylegan.inference.arguments import Label
from stylegan.inference.model import Model
from stylegan.inference.sampler import apply_synthesis
from stylegan.networks.compute import Compute
from stylegan.networks.generator import Generator

log = logging.getLogger(__name__)

Features = Literal["dinov2-small", "inception", "none"]
Space = Literal["w", "w+"]
_ADAM = optax.scale_by_adam()
_LEARNING_RATE = 0.1
_JITTER = 0.05  # of the root-mean-square distance from a w to the mean
_PIXEL_WEIGHT = 4
_NOISE_WEIGHT = 1e5
_MOST_STEPS = 1_000_000
_START_SAMPLES = 1024
_FEWEST_START_VECTORS = 16
_SMALLEST_NOISE_SIDE = 8


class Start(NamedTuple):
    """The mean w of a class, [1, styles, w_dim], and how far one element of a w typically lies from it."""

    mean: np.ndarray
    spread: float


class Schedule(NamedTuple):
    learning_rate: float
    jitter: float
    noise_freedom: float
    """1 for the noise that is being optimised, and 0 for the stored maps."""


@dataclasses.dataclass(frozen=True)
class Search:
    """The settings of a projection, checked."""

    features: Features | None
    weights: str | os.PathLike[str] | None
    space: Space
    steps: int
    seed: int

    def __post_init__(self) -> None:
        arguments.checked_whole("The number of steps", self.steps, 1, _MOST_STEPS)
        arguments.checked_whole("The seed", self.seed, 0)
        if self.space not in get_args(Space):
            raise InputError(f"{self.space!r} is not a space. Use w or w+.")
        if self.weights is not None and self.features in (None, "none"):
            raise InputError("The weights are for a feature network, but the features are none. Leave one of them out.")

    def feature_network(self) -> FeatureNetwork | None:
        weights = None if self.weights is None else os.fspath(self.weights)
        return None if self.features in (None, "none") else _feature_network(self.features, weights)

    def run(self, model: Model, target: np.ndarray, start: Start, description: str = "Projecting") -> np.ndarray:
        """`project`, with its progress on the console."""
        features = self.feature_network()
        with progress(description, self.steps) as advance:
            return project(
                model, target, start, features, space=self.space, steps=self.steps, seed=self.seed, advance=advance
            )


# The same network is the same compiled step, for every photo after the first.
_feature_network = functools.lru_cache(maxsize=1)(load_features)


def choose_start(model: Model, target: np.ndarray, label: Label | None) -> Start:
    """Without `label`, a conditional generator starts from the class whose mean image is nearest to the target."""
    label_dim, names = model.architecture.label_dim, model.class_names

    def start_of(label: Label | None) -> Start:
        w = model.sample_w(_START_SAMPLES, model.labels(label, 1))
        return Start(np.tile(w.mean(axis=0), (1, model.architecture.num_styles, 1)), math.sqrt(w.var(axis=0).mean()))

    if label is not None or not label_dim:
        return start_of(label)
    tried = label_dim if names else max(label_dim, _FEWEST_START_VECTORS)
    starts = [start_of(vector) for vector in model.default_labels(np.arange(tried))]
    batches = model.synthesise(np.concatenate([start.mean for start in starts]))
    nearest = int(np.argmax([psnr(image, target) for batch in batches for image in batch]))
    log.info("Starting from the %s.", f"class {names[nearest]}" if names else f"label of seed {nearest}")
    return starts[nearest]


def project(
    model: Model,
    target: np.ndarray,
    start: Start,
    features: FeatureNetwork | None,
    *,
    space: Space,
    steps: int,
    seed: int,
    advance: Callable[[int], None],
) -> np.ndarray:
    """Styles [1, styles, w_dim] whose image is near `target`, uint8 [H, W, C]. In w+ each style is free of the rest."""
    activations = features.activations if features else _no_activations
    _, num_styles, w_dim = start.mean.shape
    network = Generator(model.architecture, Compute.for_device("float32"))
    pixels, feature_params = jnp.asarray(target[None], jnp.float32), jax.device_put(features and features.params)
    # Arguments, and not constants that the compiler would copy into the program.
    fixed = {
        "generator": model.params,
        "features": feature_params,
        "start": jax.device_put(start),
        "pixels": pixels,
        "activations": jax.jit(activations)(feature_params, pixels),
    }
    offset = np.zeros((1, num_styles if space == "w+" else 1, w_dim), np.float32)
    variables = {"offset": offset, "noise": model.params["noise_const"]}
    moments, rng = _ADAM.init(variables), np.random.default_rng(seed)
    step = functools.partial(_step, network, activations)
    for number in range(steps):
        direction = rng.standard_normal((1, 1, w_dim), np.float32)
        variables, moments, loss = step(variables, moments, fixed, schedule((number + 0.5) / steps), direction)
        if not math.isfinite(loss):
            raise StyleGANError(f"The loss became {loss} at step {number + 1}. Check that the network makes images.")
        advance(1)
    return start.mean + start.spread * np.asarray(variables["offset"])


def schedule(t: float) -> Schedule:
    """The settings when a share `t` of the steps is done."""
    warm_up, last_quarter = min(t / 0.05, 1), max(4 * t - 3, 0)
    return Schedule(
        learning_rate=_LEARNING_RATE * warm_up * math.cos(last_quarter * math.pi / 2) ** 2,
        jitter=_JITTER * max(1 - t / 0.75, 0.0) ** 2,
        noise_freedom=min(max(3 - 4 * t, 0.0), 1.0),
    )


def _no_activations(params: Any, images: Any) -> list[Array]:
    return []


@functools.partial(jax.jit, static_argnums=(0, 1))
def _step(
    network: Generator,
    activations: Callable[..., list[Array]],
    variables: Any,
    moments: Any,
    fixed: Any,
    now: Schedule,
    direction: Array,
) -> Any:
    loss = functools.partial(_loss, network, activations)
    value, gradients = jax.value_and_grad(loss)(variables, fixed, now, direction)
    updates, moments = _ADAM.update(gradients, moments)
    variables = jax.tree.map(lambda old, update: old - now.learning_rate * update, variables, updates)
    noise = [jax.nn.standardize(noise, axis=(-2, -1)) for noise in variables["noise"]]
    return variables | {"noise": noise}, moments, value


def _loss(
    network: Generator,
    activations: Callable[..., list[Array]],
    variables: Any,
    fixed: Any,
    now: Schedule,
    direction: Array,
) -> Array:
    mean, spread = fixed["start"]
    w = mean + spread * (variables["offset"] + now.jitter * math.sqrt(mean.shape[-1]) * direction)
    noise = optax.incremental_update(variables["noise"], fixed["generator"]["noise_const"], now.noise_freedom)
    pixels = _saturate(127.5 * (apply_synthesis(network, fixed["generator"], w, noise) + 1), fixed["pixels"])
    return (
        perceptual_distance(activations(fixed["features"], pixels), fixed["activations"])
        + _PIXEL_WEIGHT * jnp.mean(jnp.square((pixels - fixed["pixels"]) / 127.5))
        + _NOISE_WEIGHT * sum(map(noise_penalty, variables["noise"]))
    )


def _saturate(pixels: Array, target: Array) -> Array:
    """Where the target is black or white, going beyond it is no error, since the picture is clipped."""
    return jnp.where(((target == 0) & (pixels < 0)) | ((target == 255) & (pixels > 255)), target, pixels)


def perceptual_distance(ours: list[Array], theirs: list[Array]) -> Array | float:
    """LPIPS without its learned weights: the squared distance of unit vectors, averaged over places and layers."""

    def unit(x: Array) -> Array:
        return x * lax.rsqrt(jnp.square(x).sum(axis=-1, keepdims=True) + 1e-8)

    return sum(jnp.square(unit(a) - unit(b)).sum(axis=-1).mean() / len(ours) for a, b in zip(ours, theirs, strict=True))


def noise_penalty(noise: Array) -> Array:
    """The squared correlation of neighbours in [1, H, W], at each scale. It keeps the picture out of the noise."""
    penalty = jnp.stack([jnp.mean(noise * jnp.roll(noise, 1, axis)) ** 2 for axis in (1, 2)]).sum()
    _, height, width = noise.shape
    if min(height, width) <= _SMALLEST_NOISE_SIDE or height % 2 or width % 2:
        return penalty
    # Twice the mean of four, which keeps the variance at 1.
    return penalty + noise_penalty(2 * noise.reshape(1, height // 2, 2, width // 2, 2).mean(axis=(2, 4)))


def psnr(pixels: np.ndarray, target: np.ndarray) -> float:
    """The peak signal-to-noise ratio of two uint8 images, in decibels."""
    error = np.mean(np.square(pixels.astype(np.float32) - target))
    return 10 * math.log10(255**2 / error) if error else math.inf
