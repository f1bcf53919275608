"""A fixed, linear encoder from a real image to a latent: the principal components of its colours and its features.

It is fitted once, when a run begins, and whitened, so that its latents have the mean and covariance of random ones.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from stylegan.data import Dataset
from stylegan.gan.config import StepConfig
from stylegan.gan.discriminators import Params
from stylegan.gan.feature_discriminator import WIDTH
from stylegan.images import from_pixels

Encoder = dict[str, Array]  # `kernel`, `offsets`, and `free`: 1 for each number of z that stays random
COMPONENTS = 48
_THUMBNAIL = 8  # the block whose grid it has
_FEATURES_TO_COLOURS = 0.5  # the ratio of their deviations
_FITTED_IMAGES, _BATCH = 1024, 16
_SLIGHT_VARIANCE = 1e-6


def thumbnails(config: StepConfig, images: Array) -> Array:
    """[N, H, W, C] to the mean colours of about 8×8 cells, [N, cells × C]."""
    count, height, width, channels = images.shape
    rows, columns = config.architecture.grid(_THUMBNAIL)
    cells = images.reshape(count, rows, height // rows, columns, width // columns, channels)
    return cells.mean(axis=(2, 4)).reshape(count, -1)


def encode(config: StepConfig, encoder: Encoder, images: Array, maps: list[Array], labels: Array, z: Array) -> Array:
    """Latents for `images`, which have these feature `maps`. What they do not decide comes from the random `z`."""
    typical = jnp.pad(labels, [(0, 0), (1, 0)], constant_values=1) @ encoder["offsets"]
    return (_describe(config, images, maps) - typical) @ encoder["kernel"] + encoder["free"] * z


def blank_encoder(config: StepConfig) -> Encoder:
    architecture = config.architecture
    size = math.prod(architecture.grid(_THUMBNAIL)) * architecture.channels + WIDTH
    return {
        "kernel": jnp.zeros((size, architecture.z_dim)),
        "offsets": jnp.zeros((1 + architecture.label_dim, size)),
        "free": jnp.ones(architecture.z_dim),
    }


def fit_encoder(config: StepConfig, dataset: Dataset, mirror: bool) -> Encoder:
    """What a label foretells is taken out first, so that the generator has to read the label."""
    descriptions, labels = _sample(config, dataset, mirror)
    known = np.pad(labels, [(0, 0), (1, 0)], constant_values=1)
    offsets = np.linalg.lstsq(known, descriptions)[0]
    colours, features = np.split(descriptions - known @ offsets, [-WIDTH], axis=1)
    scale = np.concatenate([_unit_scale(colours), _FEATURES_TO_COLOURS * _unit_scale(features)])
    scaled = np.hstack([colours, features]) * scale
    variances, directions = (part[..., ::-1] for part in np.linalg.eigh(scaled.T @ scaled / len(scaled)))
    z_dim = config.architecture.z_dim
    used = min(COMPONENTS, z_dim, np.sum(variances > _SLIGHT_VARIANCE))
    kernel = np.pad(scale[:, None] * directions[:, :used] / np.sqrt(variances[:used]), [(0, 0), (0, z_dim - used)])
    return jax.tree.map(np.float32, {"kernel": kernel, "offsets": offsets, "free": np.arange(z_dim) >= used})


def _unit_scale(centred: np.ndarray) -> np.ndarray:
    """One factor for all columns, which makes their variances sum to 1, unless they hardly vary."""
    return np.full(centred.shape[1], 1 / math.sqrt(centred.var(axis=0).sum() + _SLIGHT_VARIANCE))


def _describe(config: StepConfig, images: Array, maps: list[Array]) -> Array:
    return jnp.concatenate([thumbnails(config, images), maps[-1].mean(axis=(1, 2))], axis=1)


def _sample(config: StepConfig, dataset: Dataset, mirror: bool) -> tuple[np.ndarray, np.ndarray]:
    """The descriptions and labels of some of the images, in float64."""
    chosen = np.random.RandomState(0).permutation(len(dataset) * (1 + mirror))[:_FITTED_IMAGES]
    frozen, descriptions = jax.device_put(config.frozen_weights()), []
    for batch in np.resize(chosen, (math.ceil(len(chosen) / _BATCH), _BATCH)):
        pixels, is_mirrored = dataset.images(batch % len(dataset)), batch >= len(dataset)
        pixels[is_mirrored] = pixels[is_mirrored, :, ::-1]
        descriptions.append(np.asarray(_describe_pixels(config, frozen, pixels), np.float64))
    return np.concatenate(descriptions)[: len(chosen)], dataset.labels(chosen % len(dataset)).astype(np.float64)


@functools.partial(jax.jit, static_argnums=0)
def _describe_pixels(config: StepConfig, frozen: Params, pixels: Array) -> Array:
    assert config.feature_discriminator
    images = from_pixels(pixels)
    with config.compute.product_precision():
        return _describe(config, images, config.feature_discriminator.maps(frozen, images))
