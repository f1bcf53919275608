"""A generator's weights on the devices, and the statistics of its w. Callers check the arguments first."""

import functools
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from stylegan import parallel
from stylegan.config.schema import Precision
from stylegan.data.pixel_art import PixelArt
from stylegan.images import to_pixels
from stylegan.inference.arguments import Label, NoiseMode, checked_labels, one_hot
from stylegan.inference.palette import finished
from stylegan.inference.sampler import Sampler, apply_synthesis
from stylegan.networks.architecture import Architecture
from stylegan.networks.compute import Compute
from stylegan.networks.generator import EMA_ENTRIES, Generator

log = logging.getLogger(__name__)

_CLASS_MEAN_SAMPLES = 4096  # The mean's standard error is then 1/64 of the class's standard deviation.
_COVARIANCE_SAMPLES = 16_384

# Networks of one architecture, such as the snapshots of a run, share a Sampler and so compile only once.
shared_sampler = functools.lru_cache(maxsize=8)(Sampler)


class DeviceWeights:
    """A trained generator's weights, replicated on the devices, with methods that run the generator.

    `entries` is the contents of a network file, as `read_network` returns them. The object is immutable. The statistics
    of w are computed on first use.
    """

    def __init__(self, entries: Mapping[str, Any], precision: Precision) -> None:
        self.description = {name: entry for name, entry in entries.items() if name not in EMA_ENTRIES}
        self.architecture, self.precision = Architecture(**entries["architecture"]), precision
        self.class_names: tuple[str, ...] = tuple(entries["dataset"]["class_names"])
        self.vector_names: tuple[str, ...] = tuple(entries["dataset"].get("vector_names", ()))
        self.pixel_art = PixelArt.of_entry(entries["dataset"])
        self.sampler = shared_sampler(self.architecture, Compute.for_sampling(entries, precision))
        self._weights = parallel.replicate({name: entries[name] for name in EMA_ENTRIES})
        self._class_means: dict[bytes, np.ndarray] = {}

    def entries(self) -> dict[str, Any]:
        """The generator's weights, as NumPy arrays, and its metadata, in the dict that the constructor takes."""
        return self.description | parallel.unreplicate(self._weights)

    def with_params(self, params: Mapping[str, Any]) -> "DeviceWeights":
        return DeviceWeights({**self.description, **params}, self.precision)

    @functools.cached_property
    def params(self) -> dict[str, Any]:
        """The weights as an unreplicated tree on one device, to pass to pure JAX functions."""
        with jax.ensure_compile_time_eval():  # The first use may be under `jit`, and a tracer must not be kept.
            return jax.device_put(parallel.unreplicate(self._weights))

    @property
    def data(self) -> dict[str, Any]:
        """The `data` section of the config that the network was trained with. Empty if its file has none."""
        return self.description.get("config", {}).get("data", {})

    def default_labels(self, seeds: np.ndarray) -> np.ndarray:
        """The label vectors [N, label_dim] that seeds get when the user gives no label.

        Consecutive seeds cycle through the classes. If the network's file stores a sample of the training set's label
        vectors, they cycle through that sample instead.
        """
        if (real := self._real_labels) is not None:
            return real[seeds % len(real)]
        label_dim = self.architecture.label_dim
        return one_hot(seeds % max(label_dim, 1), label_dim)

    @functools.cached_property
    def _real_labels(self) -> np.ndarray | None:
        if self.architecture.label_dim and not self.class_names and "label_sample" not in self.description:
            log.warning(
                "This generator's labels are vectors, and its file keeps no real ones, so one-hot vectors are used. "
                "If the real ones are not one-hot, give one as the class, as in 0.5,0.5."
            )
        return self.description.get("label_sample")

    def labels(self, label: Label | None, count: int) -> np.ndarray:
        """Label vectors [count, label_dim], from a class's name or number, a vector, or one of those for each row."""
        names, are_vectors = (
            self.class_names or self.vector_names,
            self.vector_names or "label_sample" in self.description,
        )
        return checked_labels(label, count, self.architecture.label_dim, names, are_vectors=bool(are_vectors))

    def map(self, z: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Latents [N, z_dim] and labels [N, label_dim] to w [N, w_dim]."""
        return self.sampler.map(self._weights, z, labels)

    def as_styles(self, w: np.ndarray) -> np.ndarray:
        """Repeat each w [N, w_dim] for every style, giving [N, styles, w_dim]."""
        return w[:, None].repeat(self.architecture.num_styles, axis=1)

    def sample_w(self, count: int, labels: np.ndarray) -> np.ndarray:
        """Map `count` fixed random latents to w [count, w_dim]. `labels` is one vector, or one for each row."""
        z = np.random.RandomState(0).randn(count, self.architecture.z_dim)
        return self.map(z, np.broadcast_to(labels, (count, self.architecture.label_dim)))

    def centres(self, labels: np.ndarray, class_mean: bool) -> np.ndarray:
        """The w that truncation moves toward: `w_avg`, or if `class_mean` is true, the mean w for each label."""
        if not (class_mean and self.architecture.label_dim):
            return parallel.unreplicate(self._weights["w_avg"])
        for label in labels:
            if label.tobytes() not in self._class_means:
                self._class_means[label.tobytes()] = self.sample_w(_CLASS_MEAN_SAMPLES, label).mean(axis=0)
        return np.stack([self._class_means[label.tobytes()] for label in labels])

    @functools.cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        w = self.sample_w(_COVARIANCE_SAMPLES, self.default_labels(np.arange(_COVARIANCE_SAMPLES)))
        return w.mean(axis=0), np.atleast_2d(np.cov(w, rowvar=False))

    @property
    def mean(self) -> np.ndarray:
        """The mean w [w_dim] over all classes. It is computed from samples, as an imported `w_avg` may be stale."""
        return self._moments[0]

    @property
    def covariance(self) -> np.ndarray:
        """The covariance of w over all classes, [w_dim, w_dim]."""
        return self._moments[1]

    @functools.cached_property
    def basis(self) -> np.ndarray:
        """The principal directions as rows, each as long as the standard deviation of w along it."""
        variances = np.sum(self.directions @ self.covariance * self.directions, axis=1, keepdims=True)
        return self.directions * np.sqrt(variances.clip(0), dtype=np.float32)

    @property
    def variance_shares(self) -> np.ndarray:
        """Each principal direction's share of the variance of w."""
        return np.square(self.basis).sum(axis=1) / np.trace(self.covariance)

    @functools.cached_property
    def directions(self) -> np.ndarray:
        """The principal directions of w as unit rows, by falling variance (Härkönen et al. 2020, GANSpace)."""
        rows = np.linalg.eigh(self.covariance).eigenvectors.T[::-1]
        # A solver may give either sign, and an edit must mean the same on every machine.
        largest = np.take_along_axis(rows, np.abs(rows).argmax(axis=1, keepdims=True), axis=1)
        return (rows * np.sign(largest)).astype(np.float32)

    def synthesise(
        self, w: np.ndarray, noise_mode: NoiseMode = "const", seeds: np.ndarray | None = None, *, raw: bool = False
    ) -> Iterator[np.ndarray]:
        """Yield batches of uint8 images for the styles `w`. Unless `raw` is true, pixel art gets its palette.

        With random noise, each image's noise comes from its seed in `seeds`, which default to 0, 1, 2, …
        """
        seeds = np.arange(len(w)) if seeds is None else seeds
        for rows in slices(len(w), self.sampler.batch):
            pixels = self.sampler.synthesise(self._weights, w[rows], self._noise(noise_mode, seeds[rows]))
            yield pixels if raw else finished(pixels, self.pixel_art)

    def synthesise_one(self, w: np.ndarray) -> np.ndarray:
        """Styles [1, styles, w_dim] to one uint8 image. It is faster than a padded batch, and may round differently."""
        if self.pixel_art:  # A pixel that is rounded differently can change the whole palette.
            return next(self.synthesise(w))[0]
        return np.asarray(_synthesise_one(self.sampler.network, self.params, w))

    def _noise(self, mode: NoiseMode, seeds: np.ndarray) -> list[np.ndarray] | None:
        """The noise maps for these seeds, or None to use the stored maps.

        For random noise, each seed's random number generator first draws the latent z, and then the maps.
        """
        if mode == "const":
            return None
        shapes = self.architecture.noise_shapes
        if mode == "none":
            return [np.zeros((len(seeds), *shape), np.float32) for shape in shapes]
        sources = [np.random.RandomState(seed) for seed in seeds]
        for source in sources:
            source.randn(self.architecture.z_dim)
        return [np.stack([source.randn(*shape) for source in sources]) for shape in shapes]


@functools.partial(jax.jit, static_argnums=0)
def _synthesise_one(network: Generator, params: dict[str, Any], w: np.ndarray) -> jax.Array:
    return to_pixels(apply_synthesis(network, params, w))[0]


def slices(count: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, size))
