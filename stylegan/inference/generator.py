"""The moving average of a trained generator, ready to make images."""

import functools
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from stylegan import parallel
from stylegan.config.schema import Precision
from stylegan.errors import InputError
from stylegan.inference import arguments
from stylegan.inference.arguments import Label, NoiseMode
from stylegan.inference.sampler import WEIGHTS, Sampler, apply_mapping, apply_synthesis
from stylegan.interop import read_network
from stylegan.networks.architecture import Architecture
from stylegan.networks.compute import Compute

log = logging.getLogger(__name__)

_CLASS_MEAN_SAMPLES = 4096  # The mean is then off by a 64th of the class's spread.


def load(network: str | os.PathLike[str], *, precision: Precision = "auto") -> "TrainedGenerator":
    """Read the averaged generator, and nothing else.

    Args:
        network: A run folder, a checkpoint, an export, an NVIDIA .pkl, a URL, or demo.
        precision: Any works, whichever the network was trained in. auto is float32 on a CPU, and half elsewhere.
    """
    if not isinstance(network, str | os.PathLike):
        raise InputError(f"The network is a {type(network).__name__}. Give a path, a URL, or demo.")
    if precision not in get_args(Precision):
        raise InputError(f"{precision!r} is not a precision. Use one of {', '.join(get_args(Precision))}.")
    saved = read_network(network, only=[*WEIGHTS, "architecture", "dataset", "label_sample", "config/data"])
    sampler = Sampler(Architecture(**saved["architecture"]), Compute.for_device(precision))
    weights = parallel.replicate({name: saved[name] for name in WEIGHTS})
    dataset, data = saved["dataset"], saved.get("config", {}).get("data", {})
    return TrainedGenerator(
        sampler, weights, dataset["class_names"], data, dataset.get("vector_names", ()), saved.get("label_sample")
    )


class TrainedGenerator:
    """What `stylegan.load` returns. The way is seed → z [z_dim] → w [num_styles, w_dim] → image [H, W, C].

    `apply` and `apply_w` are pure JAX functions. The other methods run on all devices, and return NumPy arrays.
    """

    def __init__(
        self,
        sampler: Sampler,
        weights: Any,
        class_names: Sequence[str],
        data: dict[str, Any],
        vector_names: Sequence[str] = (),
        label_sample: np.ndarray | None = None,
    ) -> None:
        self._sampler, self._weights, self._data = sampler, weights, data
        self._class_means: dict[bytes, np.ndarray] = {}
        architecture = sampler.architecture
        self.z_dim, self.w_dim, self.num_styles = architecture.z_dim, architecture.w_dim, architecture.num_styles
        self.label_dim, self.class_names = architecture.label_dim, tuple(class_names)
        self.vector_names, self._label_sample = tuple(vector_names), label_sample
        self.image_shape = architecture.height, architecture.width, architecture.channels

    def __repr__(self) -> str:
        fields = "image_shape", "z_dim", "w_dim", "num_styles", "label_dim"
        return f"TrainedGenerator({', '.join(f'{name}={getattr(self, name)}' for name in fields)})"

    def images(
        self,
        seeds: Iterable[int],
        *,
        trunc: float = 1,
        label: Label | None = None,
        class_mean: bool = False,
        noise_mode: NoiseMode = "const",
    ) -> np.ndarray:
        """An image for each seed, as uint8 [N, H, W, C].

        Args:
            seeds: Whole numbers from 0 to 2³² − 1.
            trunc: Truncation ψ. Below 1, images are more typical and less varied.
            label: A class's name or number, a vector [label_dim], or a vector for each image, [N, label_dim].
                By default, the seed modulo the number of classes, or where labels are vectors a real one.
            class_mean: Truncate toward the mean w of the image's own class, and not that of all classes.
            noise_mode: The stored noise, noise drawn from each seed, or none.
        """
        batches = self.batches(seeds, trunc=trunc, label=label, class_mean=class_mean, noise_mode=noise_mode)
        return np.concatenate(list(batches))

    def batches(
        self,
        seeds: Iterable[int],
        *,
        trunc: float = 1,
        label: Label | None = None,
        class_mean: bool = False,
        noise_mode: NoiseMode = "const",
    ) -> Iterator[np.ndarray]:
        """The same as `images`, a few at a time. The arguments are checked at once."""
        numbers, trunc = arguments.checked_seeds(seeds), arguments.checked_truncation(trunc)
        labels = None if label is None else self._labels(label, len(numbers))
        arguments.check_noise_mode(noise_mode)

        def make() -> Iterator[np.ndarray]:
            for rows in _runs(len(numbers), self._sampler.mapping_batch):
                chosen = None if labels is None else labels[rows]
                w = self.w(numbers[rows], trunc=trunc, label=chosen, class_mean=class_mean)
                yield from self._synthesised(w, noise_mode, numbers[rows])

        return make()

    def z(self, seeds: Iterable[int]) -> np.ndarray:
        """Each seed's latent, as float32 [N, z_dim]."""
        numbers = arguments.checked_seeds(seeds)
        return np.array([np.random.RandomState(seed).randn(self.z_dim) for seed in numbers], np.float32)

    def w(
        self, seeds: Iterable[int], *, trunc: float = 1, label: Label | None = None, class_mean: bool = False
    ) -> np.ndarray:
        """Each seed's styles, as float32 [N, num_styles, w_dim]. The arguments are those of `images`."""
        numbers = arguments.checked_seeds(seeds)
        if label is None and self.label_dim:
            label = default_labels(self, numbers)
        return self.map(self.z(numbers), trunc=trunc, label=label, class_mean=class_mean)

    def map(
        self, z: ArrayLike, *, trunc: float = 1, label: Label | None = None, class_mean: bool = False
    ) -> np.ndarray:
        """Latents [N, z_dim] to styles [N, num_styles, w_dim]. A conditional generator needs `label`."""
        z, trunc = arguments.checked_numbers("z", z), arguments.checked_truncation(trunc)
        arguments.check_shape("z", z.shape, [self.z_dim])
        labels = self._labels(label, len(z))
        w = self._sampler.map(self._weights, z, labels)
        if trunc != 1:
            centre = self._centres(labels, class_mean)
            w = centre + trunc * (w - centre)
        return w[:, None].repeat(self.num_styles, axis=1)

    def synthesise(self, w: ArrayLike, *, noise_mode: NoiseMode = "const") -> np.ndarray:
        """Styles [N, num_styles, w_dim] to uint8 [N, H, W, C]. Row i takes its random noise from seed i."""
        return np.concatenate(list(synthesise_batches(self, w, noise_mode)))

    @functools.cached_property
    def params(self) -> dict[str, Any]:
        """The tree that `apply` and `apply_w` take: `params_ema_G`, `w_avg` and the noise maps, `noise_const`."""
        with jax.ensure_compile_time_eval():  # The first use may be under `jit`, and a tracer must not be kept.
            return jax.device_put(parallel.unreplicate(self._weights))

    def apply(self, params: dict[str, Any], z: Any, labels: Any = None, *, trunc: Any = 1) -> Array:
        """Latents [N, z_dim] and label vectors [N, label_dim] to float32 [N, H, W, C], nominally within [-1, 1]."""
        z = jnp.asarray(z, jnp.float32)
        arguments.check_shape("z", z.shape, [self.z_dim])
        vectors = jnp.zeros((len(z), 0)) if labels is None else labels
        if np.shape(vectors) != (len(z), self.label_dim):
            needed = f"vectors of the shape [{len(z)}, {self.label_dim}]" if self.label_dim else "None"
            raise InputError(f"For this generator and this z, labels must be {needed}.")
        w = apply_mapping(self._sampler.network, params, z, jnp.asarray(vectors, jnp.float32), trunc)
        return self.apply_w(params, w)

    def apply_w(self, params: dict[str, Any], w: Any) -> Array:
        """Styles [N, num_styles, w_dim] to float32 [N, H, W, C], nominally within [-1, 1]."""
        w = jnp.asarray(w, jnp.float32)
        arguments.check_shape("w", w.shape, [self.num_styles, self.w_dim])
        return apply_synthesis(self._sampler.network, params, w)

    def _labels(self, label: Label | None, count: int) -> np.ndarray:
        return arguments.checked_labels(label, count, self.label_dim, self.class_names or self.vector_names)

    @functools.cached_property
    def _real_labels(self) -> np.ndarray | None:
        if self._label_sample is None and not self.class_names:
            log.warning(
                "This generator's labels are vectors, and its file keeps no real ones, so one-hot vectors are used. "
                "If the real ones are not one-hot, give one as the class, as in 0.5,0.5."
            )
        return self._label_sample

    def _centres(self, labels: np.ndarray, class_mean: bool) -> np.ndarray:
        """What each row is truncated toward."""
        if not (class_mean and self.label_dim):
            return parallel.unreplicate(self._weights["w_avg"])
        if unknown := {label.tobytes(): label for label in labels if label.tobytes() not in self._class_means}:
            z = np.random.RandomState(0).randn(_CLASS_MEAN_SAMPLES, self.z_dim)
            for key, label in unknown.items():
                self._class_means[key] = self._sampler.map(self._weights, z, self._labels(label, len(z))).mean(axis=0)
        return np.stack([self._class_means[label.tobytes()] for label in labels])

    def _synthesised(self, w: np.ndarray, noise_mode: NoiseMode, seeds: np.ndarray) -> Iterator[np.ndarray]:
        for rows in _runs(len(w), self._sampler.batch):
            noise = _noise(self._sampler.architecture, noise_mode, seeds[rows])
            yield self._sampler.synthesise(self._weights, w[rows], noise)


def synthesise_batches(generator: TrainedGenerator, w: ArrayLike, noise_mode: NoiseMode) -> Iterator[np.ndarray]:
    """The same as `generator.synthesise`, a few at a time. The arguments are checked at once."""
    w = arguments.checked_numbers("w", w)
    arguments.check_shape("w", w.shape, [generator.num_styles, generator.w_dim])
    arguments.check_noise_mode(noise_mode)
    return generator._synthesised(w, noise_mode, np.arange(len(w)))


def default_labels(generator: TrainedGenerator, seeds: np.ndarray) -> np.ndarray:
    """[N, label_dim]: the seeds take the classes in turn, or the real label vectors that the file keeps."""
    if (real := generator._real_labels) is not None:
        return real[seeds % len(real)]
    return arguments.one_hot(seeds % generator.label_dim, generator.label_dim)


def batch_size(generator: TrainedGenerator) -> int:
    """How many images it makes at once. Asking for a multiple of this wastes no work."""
    return generator._sampler.batch


def fitting(generator: TrainedGenerator) -> dict[str, Any]:
    """The `fit`, `background` and `range` with which its training images were read, as far as its file says."""
    return {key: generator._data[key] for key in ("fit", "background", "range") if key in generator._data}


def _noise(architecture: Architecture, mode: NoiseMode, seeds: np.ndarray) -> list[np.ndarray] | None:
    """Maps to use in place of the stored ones. A seed's noise is what it draws after its latent."""
    if mode == "const":
        return None
    if mode == "none":
        return [np.zeros((len(seeds), *shape), np.float32) for shape in architecture.noise_shapes]
    sources = [np.random.RandomState(seed) for seed in seeds]
    for source in sources:
        source.randn(architecture.z_dim)
    return [np.stack([source.randn(*shape) for source in sources]) for shape in architecture.noise_shapes]


def _runs(count: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, size))
