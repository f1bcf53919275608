"""Drawing a generator's samples and scoring them, in the same way during training and after it."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from stylegan import parallel, runtime
from stylegan.config.data import DataConfig
from stylegan.config.evaluation import EvalConfig
from stylegan.data import Dataset
from stylegan.data.pixel_art import PixelArt
from stylegan.features import lpips
from stylegan.inference.palette import finished
from stylegan.inference.sampler import Sampler, apply_mapping, apply_synthesis
from stylegan.metrics.estimates import Watch
from stylegan.metrics.extraction import Check, Images
from stylegan.metrics.set_scorer import SetScorer
from stylegan.networks.compute import Compute
from stylegan.networks.generator import Generator, build_generator

_PATH_STEP = 1e-4  # of the way from one w to another
_PATH_SIDE = 256  # Larger images are reduced to about this before LPIPS compares them.


class LabelPool(NamedTuple):
    """A set of labels, from which each generated sample's label is drawn at random."""

    size: int
    vectors: Callable[[np.ndarray], np.ndarray]
    """From indices below `size` to [N, label_dim]."""


class Scorer:
    """Draws samples from a generator and computes their scores, such as FID.

    The scores depend only on the weights, the data and the settings. If `settings.seed` is 0, sample n has the same
    latent as `stylegan generate` gives seed n. A sample's noise depends only on its number and the seed, and no
    truncation is applied. Each sample takes the label of a random real image, or one from `labels` if that is given.
    With `pixel_art`, the samples are scored with their palettes, as a user gets them.
    """

    def __init__(
        self,
        settings: EvalConfig,
        dataset: Dataset | None,
        sampler: Sampler,
        labels: LabelPool | None = None,
        data: DataConfig | None = None,
        pixel_art: PixelArt | None = None,
    ) -> None:
        """Load the pretrained networks. Raises InputError if one is unavailable or the data set is too small."""
        self.set_scorer, self._sampler, self._count = SetScorer(settings, dataset, data), sampler, settings.samples
        if labels is None:
            assert dataset is not None
            labels = LabelPool(len(dataset), dataset.labels)
        self._labels, self._pixel_art = labels, pixel_art
        self._noise: Any = parallel.on_local_devices(functools.partial(_noise, sampler.architecture.noise_shapes))
        self.names = self.set_scorer.names

    def programs(self, weights: Any) -> list[runtime.Program]:
        """The generator's and the feature network's functions, with example arguments, for `runtime.compile_ahead`."""
        # The compiled sampler depends on its arguments' sharding, as well as on their shapes.
        sampling = self._sampler.program(self._with_noise(weights, 0, 0))
        return [sampling, *([self.set_scorer.extractor.program()] if self.set_scorer.extractor else [])]

    def score(self, weights: Any, check: Check = lambda: None) -> dict[str, float]:
        """Score the generator with these weights. Return a dict of the scores and their standard errors.

        `weights` holds `params_ema_G`, `w_avg` and `noise_const`, replicated on the devices. `check()` is called
        regularly during the work, and may raise to cancel it.
        """
        images, lengths = functools.partial(self._images, weights), functools.partial(self._path_lengths, weights)
        return self.set_scorer.score(images, check, lengths)

    def _images(self, weights: Any, seed: int) -> Images:
        size, labels = self._sampler.batch, self._labels_of(seed)

        def images(indices: range) -> Iterator[np.ndarray]:
            batches = (indices[start : start + size] for start in range(0, len(indices), size))
            calls = (
                (self._with_noise(weights, seed, rows.start), self._latents(seed, rows)[:, 0], labels(rows))
                for rows in batches
            )
            return itertools.chain.from_iterable(finished(raw, self._pixel_art) for raw in self._sampler.stream(calls))

        return images

    def _path_lengths(self, weights: Any, judge: lpips.Lpips, seed: int, watch: Watch) -> np.ndarray:
        size, labels, params = self._sampler.batch, self._labels_of(seed), parallel.replicate(judge.params)
        lengths = []
        for start in watch(range(0, self._count, size)):
            rows = np.arange(start, start + size).clip(max=self._count - 1)
            inputs = (
                parallel.shard(each.astype(np.float32))[:, 0] for each in (self._latents(seed, rows, 2), labels(rows))
            )
            lengths.append(np.ravel(self._path_program(self._with_noise(weights, seed, start), params, *inputs)))
        return np.concatenate(lengths)[: self._count]

    @functools.cached_property
    def _path_program(self) -> Callable[..., Array]:
        # Half precision would round away so small a step.
        network = build_generator(self._sampler.architecture, Compute.for_device("float32"))
        return parallel.on_local_devices(functools.partial(_path_length, network))

    def _latents(self, seed: int, rows: Any, each: int = 1) -> np.ndarray:
        """The latents [len(rows), each, z_dim] for the sample numbers in `rows`. `each` is the latents per sample."""
        sources = (np.random.RandomState([row, seed] if seed else row) for row in rows)
        return np.stack([source.randn(each, self._sampler.architecture.z_dim) for source in sources])

    def _labels_of(self, seed: int) -> Callable[[Any], np.ndarray]:
        chosen = np.random.RandomState(seed).randint(self._labels.size, size=self._count)
        return lambda rows: self._labels.vectors(chosen[rows])

    def _with_noise(self, weights: Any, seed: int, first: int) -> Any:
        """A copy of `weights` with random noise maps for the batch that starts at sample number `first`.

        The noise is generated on the devices, since the host would be too slow.
        """
        indices = parallel.shard(np.arange(first, first + self._sampler.batch, dtype=np.uint32))[:, 0]
        return {**weights, "noise_const": self._noise(indices, np.full(len(indices), seed, np.uint32))}


def _noise(shapes: list[tuple[int, int]], indices: Array, seed: Array | int = 0) -> list[Array]:
    """Random noise maps [N, h, w] for each layer, for the samples numbered `indices`.

    All the layers' maps are cut from one random draw, which compiles much faster than a draw for each layer.
    """
    ends = np.cumsum([math.prod(shape) for shape in shapes]).tolist()
    key = jax.random.key(seed, impl="threefry2x32")
    drawn = jax.vmap(lambda index: jax.random.normal(jax.random.fold_in(key, index), (ends[-1],), jnp.float32))(indices)
    return [part.reshape(-1, *shape) for part, shape in zip(jnp.split(drawn, ends[:-1], 1), shapes, strict=True)]


def _path_length(network: Generator, weights: Any, lpips_params: Any, z: Array, labels: Array) -> Array:
    """The perceptual path length [N] of each pair of latents (Karras et al. 2019).

    It takes a small step from the w of z[:, 0] toward that of z[:, 1], with the same noise. The result is the LPIPS
    distance between the two images, divided by the squared step.
    """
    start, end = (apply_mapping(network, weights, z[:, side], labels) for side in (0, 1))
    ws = jnp.concatenate([start, start + _PATH_STEP * (end - start)])
    noise = [jnp.concatenate([maps, maps]) for maps in weights["noise_const"]]
    images = apply_synthesis(network, weights, ws, noise) * 127.5 + 127.5
    count, height, width, channels = images.shape
    factor = math.gcd(height, width, 1 << max(round(math.log2(min(height, width) / _PATH_SIDE)), 0))
    images = images.reshape(count, height // factor, factor, width // factor, factor, channels).mean((2, 4))
    return lpips.distance(lpips_params, *jnp.split(images, 2)) / _PATH_STEP**2
