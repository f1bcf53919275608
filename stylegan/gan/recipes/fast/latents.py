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
from stylegan.gan.recipe import Labelled
from stylegan.gan.recipes.fast.heads import feature_maps
from stylegan.gan.state import State
from stylegan.images import from_pixels
from stylegan.networks.resampling import block_means

Encoder = dict[str, Array]  # `kernel`, `offsets`, and `free`: 1 for each number of z that stays random
_FITTED_IMAGES, _BATCH = 1024, 16
_SLIGHT_VARIANCE = 1e-6


def thumbnails(config: StepConfig, images: Array) -> Array:
    """Each image's mean colours in a coarse grid of cells: [N, H, W, C] to [N, cells × C]."""
    return block_means(images, *_colour_grid(config)).reshape(len(images), -1)


def encode(config: StepConfig, encoder: Encoder, reals: Labelled, maps: list[Array], z: Array) -> Array:
    """Encode real images as latents. `maps` are the images' feature maps.

    The encoder fills only the leading components of a latent. The rest come from the random `z`.
    """
    typical = jnp.pad(reals.labels, [(0, 0), (1, 0)], constant_values=1) @ encoder["offsets"]
    return (_describe(config, reals.images, maps) - typical) @ encoder["kernel"] + encoder["free"] * z


def blank_encoder(config: StepConfig) -> Encoder:
    """A placeholder for an encoder that is not yet fitted. With it, `encode` returns the random `z` unchanged."""
    architecture = config.architecture
    size = math.prod(_colour_grid(config)) * architecture.channels + _feature_count(config)
    return {
        "kernel": jnp.zeros((size, architecture.z_dim)),
        "offsets": jnp.zeros((1 + architecture.label_dim, size)),
        "free": jnp.ones(architecture.z_dim),
    }


def fit_encoder(config: StepConfig, dataset: Dataset, mirror: bool, source: State | None = None) -> Encoder:
    """Fit the encoder to a sample of the data set, by principal component analysis.

    Each class's mean is subtracted first. A latent then does not reveal the class, so the generator has to use the
    label. `source` is the first state of a run that fine-tunes, with whose generator the encoder is aligned.
    """
    descriptions, labels = _sample(config, dataset, mirror)
    known = np.pad(labels, [(0, 0), (1, 0)], constant_values=1)
    offsets = np.linalg.lstsq(known, descriptions)[0]
    colours, features = np.split(descriptions - known @ offsets, [-_feature_count(config)], axis=1)
    scale = np.concatenate([_unit_scale(colours), config.reconstruction.features_to_colours * _unit_scale(features)])
    scaled = np.hstack([colours, features]) * scale
    variances, directions = (part[..., ::-1] for part in np.linalg.eigh(scaled.T @ scaled / len(scaled)))
    z_dim = config.architecture.z_dim
    used = min(config.reconstruction.components, z_dim, np.sum(variances > _SLIGHT_VARIANCE))
    kernel = np.pad(scale[:, None] * directions[:, :used] / np.sqrt(variances[:used]), [(0, 0), (0, z_dim - used)])
    encoder = jax.tree.map(np.float32, {"kernel": kernel, "offsets": offsets, "free": np.arange(z_dim) >= used})
    return _aligned(config, encoder, source, dataset) if source else encoder


def _aligned(config: StepConfig, encoder: Encoder, source: State, dataset: Dataset) -> Encoder:
    """Rotate the encoder's latents to agree with those from which the trained generator of `source` draws its pictures.

    A real image then starts from a latent whose picture resembles it, and the generator need not learn a new order of
    its latents. This is the orthogonal Procrustes problem, and a rotation keeps the latents white.
    """
    rng, used = np.random.RandomState(0), int(np.sum(encoder["free"] == 0))
    z = rng.standard_normal((_FITTED_IMAGES, config.architecture.z_dim)).astype(np.float32)
    labels = dataset.labels(rng.randint(len(dataset), size=len(z)))
    weights = jax.device_put((source.state_G.params, source.noise_const, source.frozen_D, encoder))
    batches = zip(*(np.split(each, len(z) // _BATCH) for each in (z, labels)), strict=True)
    found = np.concatenate([_encode_samples(config, *weights, *batch) for batch in batches])
    left, _, right = np.linalg.svd((found - found.mean(axis=0))[:, :used].T @ z[:, :used])
    rotation = np.eye(z.shape[1], dtype=np.float32)
    rotation[:used, :used] = left @ right
    return {**encoder, "kernel": encoder["kernel"] @ rotation}


def _colour_grid(config: StepConfig) -> tuple[int, int]:
    architecture = config.architecture.coarse
    return architecture.grid(min(config.reconstruction.colour_grid, architecture.blocks[-1]))


def _feature_count(config: StepConfig) -> int:
    assert config.feature_d.width
    return config.feature_d.width


def _unit_scale(centred: np.ndarray) -> np.ndarray:
    """The factor that scales `centred` to a total variance of 1, repeated for each column.

    A small constant is added to the variance, so that nearly constant data is not magnified.
    """
    return np.full(centred.shape[1], 1 / math.sqrt(centred.var(axis=0).sum() + _SLIGHT_VARIANCE))


def _describe(config: StepConfig, images: Array, maps: list[Array]) -> Array:
    return jnp.concatenate([thumbnails(config, images), maps[-1].mean(axis=(1, 2))], axis=1)


def _sample(config: StepConfig, dataset: Dataset, mirror: bool) -> tuple[np.ndarray, np.ndarray]:
    """The thumbnails and mean features of a fixed random sample of the images, and their labels, in float64."""
    chosen = np.random.RandomState(0).permutation(len(dataset) * (1 + mirror))[:_FITTED_IMAGES]
    frozen, descriptions = jax.device_put(config.frozen_weights()), []
    for batch in np.resize(chosen, (math.ceil(len(chosen) / _BATCH), _BATCH)):
        pixels, is_mirrored = dataset.images(batch % len(dataset)), batch >= len(dataset)
        pixels[is_mirrored] = pixels[is_mirrored, :, ::-1]
        descriptions.append(np.asarray(_describe_pixels(config, frozen, pixels), np.float64))
    return np.concatenate(descriptions)[: len(chosen)], dataset.labels(chosen % len(dataset)).astype(np.float64)


@functools.partial(jax.jit, static_argnums=0)
def _describe_pixels(config: StepConfig, frozen: Params, pixels: Array) -> Array:
    coarse = config.architecture.coarse
    images = block_means(from_pixels(pixels), coarse.height, coarse.width)
    with config.compute.product_precision():
        return _describe(config, images, feature_maps(config, frozen, images))


@functools.partial(jax.jit, static_argnums=0)
def _encode_samples(
    config: StepConfig, params_G: Params, noise: list[Array], frozen: Params, encoder: Encoder, z: Array, labels: Array
) -> Array:
    """Draw the coarse picture of each `z`, and encode it again."""
    generator, coarse_noise = config.generator.bind({"params": params_G}), config.architecture.coarse.noise_shapes
    with config.compute.product_precision():
        images = generator.draw(generator.map(z, labels), noise[: len(coarse_noise)]).image
        return encode(config, encoder, Labelled(images, labels), feature_maps(config, frozen, images), z)
