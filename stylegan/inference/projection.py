"""Projection: finding the styles with which a generator draws a photo.

The search starts from the most similar of a few hundred samples, and moves the styles by Adam. It works in whitened
coordinates, in which the generator's own w have mean 0 and variance 1 in every direction. A penalty on the size of
those coordinates keeps the result among the styles that the generator knows, which is where edits work (Wulff and
Torralba 2020). The noise maps stay as they are, so that the styles alone give the result.
"""

import functools
import math
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from PIL import Image

from stylegan import images
from stylegan.errors import InputError, StyleGANError
from stylegan.inference import arguments
from stylegan.inference.arguments import Label
from stylegan.inference.device_weights import DeviceWeights
from stylegan.inference.perceptual import Perception, Target
from stylegan.inference.sampler import apply_synthesis, images_a_device
from stylegan.inference.steps import OnProgress, counting_steps
from stylegan.networks.compute import Compute
from stylegan.networks.generator import Generator, build_generator

Space = Literal["w", "w+"]
DEFAULT_STEPS = 300
MOST_STEPS = 1_000_000
POOR_PSNR = 22  # In decibels. Below it, a result is plainly another picture than the photo.
_ADAM = optax.scale_by_adam()
_LEARNING_RATE = 0.25
_PIXEL_WEIGHT = 3
_PRIOR_WEIGHT = 0.04  # on the distance of the shared w from the mean w
_SPREAD_WEIGHT = 0.08  # in w+, on each style's distance from the shared w
_NEGLIGIBLE_DISTANCE = 1e-4
_START_SAMPLES = 512
_THUMBNAIL_SIZE = 16, 16
_LARGEST_BATCH = 8


class Coordinates(NamedTuple):
    """The variables that projection optimises, in whitened coordinates. Style i is `shared + own[:, i]`."""

    shared: Any  # [N, 1, w_dim]
    own: Any  # [N, styles, w_dim], and always 0 in the space w


class Whitening(NamedTuple):
    """The linear map from whitened coordinates to w."""

    mean: Any  # [w_dim]
    basis: Any  # [w_dim, w_dim]: each row is a principal direction times its standard deviation

    def to_w(self, coordinates: Coordinates) -> Any:
        return self.mean + (coordinates.shared + coordinates.own) @ self.basis


class Search:
    """Projects photos into w. The constructor checks the settings, before any photo is read or file downloaded."""

    def __init__(self, model: DeviceWeights, space: Space, steps: int, label: Label | None, seed: int) -> None:
        if space not in get_args(Space):
            raise InputError(f"{space!r} is not a space. Use w or w+.")
        self._model, self._space = model, space
        self._steps = arguments.checked_whole("The number of steps", steps, 1, MOST_STEPS)
        self._seed = arguments.checked_whole("The seed", seed, 0)
        self._label = None if label is None else model.labels(label, 1)

    def run(self, photos: np.ndarray, perception: Perception, on_progress: OnProgress | None) -> np.ndarray:
        """Project uint8 photos [N, H, W, C] to styles [N, styles, w_dim]. Each is fitted independently."""
        model, steps = self._model, self._steps
        whitening, network = Whitening(model.mean, model.basis), fitting_network(model)
        starts = ((self.starts(photos) - model.mean) @ np.linalg.pinv(model.basis, rcond=1e-4))[:, None]
        batches, found = batches_of(model, len(photos)), []
        with counting_steps("Projecting", len(batches) * steps, on_progress) as count_step:
            for rows in batches:
                fixed = model.params, jax.device_put(whitening), perception, perception.target(photos[rows])
                coordinates = Coordinates(starts[rows], np.zeros_like(model.as_styles(starts[rows, 0])))
                moments = _ADAM.init(coordinates)
                for step in range(steps):
                    rate = _LEARNING_RATE * ramp(step, steps)
                    rates = Coordinates(rate, rate if self._space == "w+" else 0.0)
                    coordinates, moments, loss = _step(network, coordinates, moments, rates, *fixed)
                    check_loss(loss, step)
                    count_step()
                found.append(whitening.to_w(jax.device_get(coordinates)))
        return np.concatenate(found)[: len(photos)]

    def starts(self, photos: np.ndarray) -> np.ndarray:
        """The starting w [N, w_dim] for each photo: the w of the random sample whose thumbnail is most like it."""
        model, count = self._model, _START_SAMPLES
        z = np.random.default_rng(self._seed).standard_normal((count, model.architecture.z_dim))
        w = model.map(
            z, model.default_labels(np.arange(count)) if self._label is None else self._label.repeat(count, 0)
        )
        samples = np.concatenate([_thumbnails(batch) for batch in model.synthesise(model.as_styles(w), raw=True)])
        return w[[np.square(samples - photo).sum(axis=1).argmin() for photo in _thumbnails(photos)]]


def _thumbnails(pixels: np.ndarray) -> np.ndarray:
    """uint8 images [N, H, W, C], each reduced to a small square and flattened, as float32."""
    reduced = [images.to_pillow(each).resize(_THUMBNAIL_SIZE, Image.Resampling.BOX) for each in pixels]
    return np.array(reduced, np.float32).reshape(len(pixels), -1)


def fitting_network(model: DeviceWeights) -> Generator:
    """The model's generator in float32, since the small gradients of a fit would underflow in half precision."""
    return build_generator(model.architecture, Compute.for_device("float32"))


def batches_of(model: DeviceWeights, count: int) -> np.ndarray:
    """Split `range(count)` into batches of equal size, so that only one program is compiled.

    Each row of the result is a batch. The last row is padded by repeating indices from 0.
    """
    largest = min(images_a_device(model.architecture, jax.default_backend()), _LARGEST_BATCH)
    batches = math.ceil(count / largest)
    return np.resize(np.arange(count), (batches, math.ceil(count / batches)))


def ramp(step: int, steps: int) -> float:
    """The learning rate at `step`, as a fraction of its peak.

    It rises over the first 5% of the steps, and falls to 0 over the last half.
    """
    done = (step + 0.5) / steps
    return min(done / 0.05, 1.0, 2 * (1 - done))


def check_loss(loss: Array, step: int) -> None:
    if not math.isfinite(loss):
        raise StyleGANError(f"The loss became {loss} at step {step + 1}. Check that the network makes images.")


@functools.partial(jax.jit, static_argnums=0)
def _step(
    network: Generator,
    coordinates: Coordinates,
    moments: Any,
    rates: Coordinates,
    weights: Any,
    whitening: Whitening,
    perception: Perception,
    target: Target,
) -> tuple[Coordinates, Any, Array]:
    def loss(coordinates: Coordinates) -> Array:
        drawn = apply_synthesis(network, weights, whitening.to_w(coordinates))
        prior = _PRIOR_WEIGHT * jnp.square(coordinates.shared) + _SPREAD_WEIGHT * jnp.square(coordinates.own)
        # The logarithm makes the prior count for less as the fit improves, so G's own images are matched exactly.
        fit = jnp.log(perception.distance(drawn, target, _PIXEL_WEIGHT) + _NEGLIGIBLE_DISTANCE)
        return jnp.sum(fit + prior.mean(axis=(1, 2)))

    value, gradients = jax.value_and_grad(loss)(coordinates)
    updates, moments = _ADAM.update(gradients, moments)
    return jax.tree.map(lambda old, rate, update: old - rate * update, coordinates, rates, updates), moments, value


def psnr(pixels: np.ndarray, target: np.ndarray) -> float:
    """The peak signal-to-noise ratio of two uint8 images, in decibels."""
    error = np.mean(np.square(pixels.astype(np.float32) - target))
    return 10 * math.log10(255**2 / error) if error else math.inf
