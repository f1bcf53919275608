"""Finding the direction in w that leads from one kind of image to another."""

import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from stylegan.errors import InputError
from stylegan.inference.device_weights import DeviceWeights, slices
from stylegan.inference.perceptual import Features, Perception, load_perception
from stylegan.inference.steps import OnProgress, counting_steps
from stylegan.inference.targets import Photos, read_examples
from stylegan.locations import expand_home

_SAMPLES = 2048
_EXAMPLES_OF_A_CLASS = 64
_CLASS_PREFIX = "class:"
_COLOUR_SIDE = 2


def find(
    model: DeviceWeights,
    positive: Photos | int,
    negative: Photos | int,
    features: Features | None,
    weights: str | os.PathLike[str] | None,
    on_progress: OnProgress | None,
) -> np.ndarray:
    """Find the unit direction in w [w_dim] that leads from `negative` to `positive`.

    Each of the two is either example images, or a class's name or number.
    """
    to_class, from_class = _class_meant(model, positive), _class_meant(model, negative)
    if to_class is not None and from_class is not None:
        return _unit(np.subtract(*model.centres(np.concatenate([to_class, from_class]), class_mean=True)))
    ends = _examples(model, positive, to_class), _examples(model, negative, from_class)
    return _between_images(model, *ends, load_perception(features, weights), on_progress)


def _class_meant(model: DeviceWeights, side: Photos | int) -> np.ndarray | None:
    """The label [1, label_dim] if `side`, one end of a direction, names a class. None if it is example images."""
    if isinstance(side, int | np.integer):
        return model.labels(side, 1)
    if not isinstance(side, str):
        return None
    if side.startswith(_CLASS_PREFIX):
        return model.labels(side.removeprefix(_CLASS_PREFIX), 1)
    is_file = os.path.lexists(expand_home(side))
    try:
        label = model.labels(side, 1)
    except InputError as error:
        if is_file:
            return None
        as_class = f" {error}" if model.architecture.label_dim else ""
        raise InputError(f"There is no file or folder {side}.{as_class}") from None
    if is_file:
        raise InputError(f"{side} is both a class and a file or folder. Write {_CLASS_PREFIX}{side} or ./{side}.")
    return label


def _examples(model: DeviceWeights, side: Any, label: np.ndarray | None) -> np.ndarray:
    if label is None:
        return read_examples(model, side)
    return np.concatenate(list(model.synthesise(model.as_styles(model.sample_w(_EXAMPLES_OF_A_CLASS, label)))))


def _between_images(
    model: DeviceWeights,
    positive: np.ndarray,
    negative: np.ndarray,
    perception: Perception,
    on_progress: OnProgress | None,
) -> np.ndarray:
    """The unit direction [w_dim] from images like `negative` to images like `positive`, both uint8 [N, H, W, C].

    The difference between the two sets' mean features gives a score to any image. Random samples are scored, and the
    direction is the covariance of their w with that score. This is InterFaceGAN (Shen et al. 2020) with the examples
    in place of a trained classifier. No example has to be one that the generator can draw.
    """
    w = model.sample_w(_SAMPLES, model.default_labels(np.arange(_SAMPLES)))
    size = model.sampler.batch

    def describe(pixels: np.ndarray) -> np.ndarray:
        padded = np.resize(pixels, (size, *pixels.shape[1:]))  # A fixed batch size compiles only once.
        return np.asarray(_features(perception, padded))[: len(pixels)]

    ends = [np.concatenate([describe(each[rows]) for rows in slices(len(each), size)]) for each in (positive, negative)]
    described = []
    with counting_steps("Scoring samples", len(list(slices(_SAMPLES, size))), on_progress) as count_step:
        for batch in model.synthesise(model.as_styles(w)):
            described.append(describe(batch))
            count_step()
    samples = np.concatenate(described)
    variance = samples.var(axis=0)
    # Each feature counts in units of its own spread. The floor keeps one that hardly varies from deciding the score.
    scores = (samples - samples.mean(axis=0)) @ (_difference(*ends) / (variance + 0.1 * variance.mean() + 1e-12))
    return _unit(scores @ (w - w.mean(axis=0)))


def _difference(positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
    return positive.mean(axis=0) - negative.mean(axis=0)


def _unit(direction: np.ndarray) -> np.ndarray:
    if not direction.any():
        raise InputError("The positive and the negative side do not differ, so no direction leads between them.")
    return (direction / np.linalg.norm(direction)).astype(np.float32)


@jax.jit
def _features(perception: Perception, pixels: Array) -> Array:
    """A feature vector for each image: each layer's spatial mean, or a tiny thumbnail if there is no network."""
    count, *_, channels = pixels.shape
    if layers := perception.layers(pixels.astype(jnp.float32)):
        return jnp.concatenate([layer.mean(axis=(1, 2)) for layer in layers], axis=1)
    return jax.image.resize(pixels / 255, (count, _COLOUR_SIDE, _COLOUR_SIDE, channels), "linear").reshape(count, -1)
