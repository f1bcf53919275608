"""One set of weights on the devices, and what is measured from it."""

import functools
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from stylegan import parallel
from stylegan.config.schema import Precision
from stylegan.images import to_pixels
from stylegan.inference.arguments import Label, NoiseMode, checked_labels, one_hot
from stylegan.inference.sampler import WEIGHTS, Sampler, apply_synthesis
from stylegan.networks.architecture import Architecture
from stylegan.networks.compute import Compute
from stylegan.networks.generator import Generator

log = logging.getLogger(__name__)

_CLASS_MEAN_SAMPLES = 4096  # The mean is then off by a 64th of the class's spread.
_COVARIANCE_SAMPLES = 16_384

# The snapshots of a run, the edits of a network and the runs of a sweep are compiled once between them.
shared_sampler = functools.lru_cache(maxsize=8)(Sampler)


class Model:
    """`entries` are a network's, as `read_network` gives them. Nothing in it changes."""

    def __init__(self, entries: Mapping[str, Any], precision: Precision) -> None:
        self.description = {name: entry for name, entry in entries.items() if name not in WEIGHTS}
        self.architecture, self.precision = Architecture(**entries["architecture"]), precision
        self.class_names: tuple[str, ...] = tuple(entries["dataset"]["class_names"])
        self.vector_names: tuple[str, ...] = tuple(entries["dataset"].get("vector_names", ()))
        self.sampler = shared_sampler(self.architecture, Compute.for_sampling(entries, precision))
        self._weights = parallel.replicate({name: entries[name] for name in WEIGHTS})
        self._class_means: dict[bytes, np.ndarray] = {}

    def entries(self) -> dict[str, Any]:
        """What it was made from, with NumPy arrays."""
        return self.description | parallel.unreplicate(self._weights)

    def with_params(self, params: Mapping[str, Any]) -> "Model":
        return Model({**self.description, **params}, self.precision)

    @functools.cached_property
    def params(self) -> dict[str, Any]:
        """The weights on one device, for pure functions."""
        with jax.ensure_compile_time_eval():  # The first use may be under `jit`, and a tracer must not be kept.
            return jax.device_put(parallel.unreplicate(self._weights))

    @property
    def data(self) -> dict[str, Any]:
        """The `data` section of the config that it was trained with, as far as its file says."""
        return self.description.get("config", {}).get("data", {})

    def default_labels(self, seeds: np.ndarray) -> np.ndarray:
        """[N, label_dim]: the seeds take the classes in turn, or the real label vectors that the file keeps."""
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
        """[count, label_dim], from what a caller gave."""
        names, are_vectors = (
            self.class_names or self.vector_names,
            self.vector_names or "label_sample" in self.description,
        )
        return checked_labels(label, count, self.architecture.label_dim, names, are_vectors=bool(are_vectors))

    def map(self, z: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """[N, z_dim] and [N, label_dim] to [N, w_dim]."""
        return self.sampler.map(self._weights, z, labels)

    def sample_w(self, count: int, labels: np.ndarray) -> np.ndarray:
        """[count, w_dim], from the same latents each time. `labels` is one vector, or one for each."""
        z = np.random.RandomState(0).randn(count, self.architecture.z_dim)
        return self.map(z, np.broadcast_to(labels, (count, self.architecture.label_dim)))

    def centres(self, labels: np.ndarray, class_mean: bool) -> np.ndarray:
        """What each row is truncated toward."""
        if not (class_mean and self.architecture.label_dim):
            return parallel.unreplicate(self._weights["w_avg"])
        for label in labels:
            if label.tobytes() not in self._class_means:
                self._class_means[label.tobytes()] = self.sample_w(_CLASS_MEAN_SAMPLES, label).mean(axis=0)
        return np.stack([self._class_means[label.tobytes()] for label in labels])

    @functools.cached_property
    def covariance(self) -> np.ndarray:
        """Of w over all classes, [w_dim, w_dim]."""
        w = self.sample_w(_COVARIANCE_SAMPLES, self.default_labels(np.arange(_COVARIANCE_SAMPLES)))
        return np.atleast_2d(np.cov(w, rowvar=False))

    @functools.cached_property
    def directions(self) -> np.ndarray:
        """The principal directions of w as unit rows, by falling variance (Härkönen et al. 2020, GANSpace)."""
        rows = np.linalg.eigh(self.covariance).eigenvectors.T[::-1]
        # A solver may give either sign, and an edit must mean the same on every machine.
        largest = np.take_along_axis(rows, np.abs(rows).argmax(axis=1, keepdims=True), axis=1)
        return (rows * np.sign(largest)).astype(np.float32)

    def synthesise(
        self, w: np.ndarray, noise_mode: NoiseMode = "const", seeds: np.ndarray | None = None
    ) -> Iterator[np.ndarray]:
        """Batches of uint8 images, from styles and the seeds of their random noise, by default 0, 1 and so on."""
        seeds = np.arange(len(w)) if seeds is None else seeds
        for rows in slices(len(w), self.sampler.batch):
            yield self.sampler.synthesise(self._weights, w[rows], self._noise(noise_mode, seeds[rows]))

    def synthesise_one(self, w: np.ndarray) -> np.ndarray:
        """[1, styles, w_dim] to uint8 [H, W, C], without the wait for a whole batch. It may round differently."""
        return np.asarray(_synthesise_one(self.sampler.network, self.params, w))

    def _noise(self, mode: NoiseMode, seeds: np.ndarray) -> list[np.ndarray] | None:
        """Maps to use in place of the stored ones. A seed's noise is what it draws after its latent."""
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
