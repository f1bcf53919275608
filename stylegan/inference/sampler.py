"""Running a generator on all of this host's devices."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from stylegan import parallel, runtime
from stylegan.images import to_pixels
from stylegan.networks.accelerator_convolution import AcceleratorConvolutions
from stylegan.networks.architecture import Architecture
from stylegan.networks.compute import Compute
from stylegan.networks.convolution import Convolutions
from stylegan.networks.generator import Generator, build_generator
from stylegan.networks.mapping import truncate

# A small batch keeps a CPU busy, and wastes little when it is padded for one image. An accelerator needs more.
_PIXELS_A_CPU, _PIXELS_AN_ACCELERATOR, _MOST_IMAGES_AN_ACCELERATOR = 2**14, 2**21, 128
_FEWEST_MAPPED = 256  # The mapping is so cheap that a smaller batch would take just as long.


class Sampler:
    """Runs a generator on this host's devices and returns NumPy arrays.

    Every batch is padded to the same size, so that an image does not depend on which others are made with it. In the
    methods, `weights` holds `params_ema_G`, `w_avg` and `noise_const`, replicated on the devices, and `noise` replaces
    the stored noise maps.
    """

    def __init__(self, architecture: Architecture, compute: Compute) -> None:
        self.architecture, self.network = architecture, build_generator(architecture, compute)
        self.batch = images_a_device(architecture, jax.default_backend()) * parallel.local_device_count()
        self.mapping_batch = self.batch * math.ceil(_FEWEST_MAPPED / self.batch)
        self._sample, self._map, self._synthesise = (
            parallel.on_local_devices(functools.partial(function, self.network), remember=True)
            for function in (_sample, _map, _synthesise)
        )

    @property
    def transformable_network(self) -> Generator:
        """The generator in a form that any JAX transformation accepts.

        It uses plain convolutions, because `AcceleratorConvolutions` do not support forward-mode differentiation.
        """
        compute = self.network.compute
        if isinstance(compute.convolutions, AcceleratorConvolutions):
            compute = dataclasses.replace(compute, convolutions=Convolutions())
        return build_generator(self.architecture, compute)

    def __call__(
        self, weights: Any, z: np.ndarray, labels: np.ndarray, psi: float = 1, noise: list[np.ndarray] | None = None
    ) -> np.ndarray:
        """Latents and labels to uint8 [N, H, W, C]."""
        return _in_batches(self._sample, weights, _sample_inputs(z, labels, psi, noise), self.batch)

    def stream(self, calls: Iterable[tuple[Any, np.ndarray, np.ndarray]]) -> Iterator[np.ndarray]:
        """Yield a batch of uint8 images for each (weights, z, labels) in `calls`.

        Each call holds at most one batch of latents. The devices make the next batch while the caller uses this one.
        """
        jobs = (
            (self._sample(weights, _deal(_sample_inputs(z, labels, 1, None), 0, self.batch)), len(z))
            for weights, z, labels in calls
        )
        return _fetched(jobs)

    def program(self, weights: Any) -> runtime.Program:
        """The function that `__call__` runs on the devices, with example arguments, for `runtime.compile_ahead`."""
        z, labels = (np.zeros((1, size)) for size in (self.architecture.z_dim, self.architecture.label_dim))
        return self._sample, (weights, _deal(_sample_inputs(z, labels, 1, None), 0, self.batch))

    def map(self, weights: Any, z: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Latents and labels to w [N, w_dim]."""
        return _in_batches(self._map, weights, {"z": z, "labels": labels}, self.mapping_batch)

    def synthesise(self, weights: Any, ws: np.ndarray, noise: list[np.ndarray] | None = None) -> np.ndarray:
        """Styles [N, styles, w_dim] to uint8 [N, H, W, C]."""
        return _in_batches(self._synthesise, weights, {"ws": ws, "noise": noise}, self.batch)


def images_a_device(architecture: Architecture, platform: str) -> int:
    """The batch size for one device of a platform such as `cpu` or `gpu`."""
    pixels = max(architecture.width * architecture.height, 32 * 32)
    if platform == "cpu":
        return max(_PIXELS_A_CPU // pixels, 1)
    return min(math.ceil(_PIXELS_AN_ACCELERATOR / pixels), _MOST_IMAGES_AN_ACCELERATOR)


def apply_mapping(network: Generator, weights: Any, z: Any, labels: Any, psi: Any = 1) -> Array:
    """Latents and labels to [N, styles, w_dim], truncated toward the average w."""
    with network.compute.product_precision():
        return truncate(network.bind({"params": weights["params_ema_G"]}).map(z, labels), weights["w_avg"], psi)


def apply_synthesis(network: Generator, weights: Any, ws: Any, noise: Any = None) -> Array:
    """Styles [N, styles, w_dim] to images, nominally within [-1, 1]."""
    with network.compute.product_precision():
        return network.bind({"params": weights["params_ema_G"]}).synthesise(ws, noise or weights["noise_const"])


def _sample(network: Generator, weights: Any, inputs: dict[str, Any]) -> Array:
    ws = apply_mapping(network, weights, inputs["z"], inputs["labels"], inputs["psi"])
    return to_pixels(apply_synthesis(network, weights, ws, inputs["noise"]))


def _map(network: Generator, weights: Any, inputs: dict[str, Any]) -> Array:
    return apply_mapping(network, weights, **inputs)[:, 0]


def _synthesise(network: Generator, weights: Any, inputs: dict[str, Any]) -> Array:
    return to_pixels(apply_synthesis(network, weights, **inputs))


def _sample_inputs(z: np.ndarray, labels: np.ndarray, psi: float, noise: Any) -> dict[str, Any]:
    return {"z": z, "labels": labels, "psi": np.full((len(z), 1, 1), psi), "noise": noise}


def _in_batches(program: Callable[..., Array], weights: Any, inputs: dict[str, Any], size: int) -> np.ndarray:
    count = len(jax.tree.leaves(inputs)[0])
    jobs = ((program(weights, _deal(inputs, start, size)), count - start) for start in range(0, count, size))
    return np.concatenate(list(_fetched(jobs)))


def _fetched(jobs: Iterable[tuple[Array, int]]) -> Iterator[np.ndarray]:
    """Yield each device array in `jobs` as a NumPy array without its padding. A job is (array, rows before padding).

    The next job is dispatched before the host waits for the current one.
    """
    for job, _ in itertools.pairwise(itertools.chain(jobs, [None])):
        assert job is not None
        result, rows = job
        yield np.asarray(result).reshape(-1, *result.shape[2:])[:rows]


def _deal(inputs: dict[str, Any], start: int, size: int) -> dict[str, Any]:
    """Take `size` rows of each array from `start`, and shard them. A short batch is padded with its last row."""

    def deal(values: np.ndarray) -> np.ndarray:
        rows = np.arange(start, start + size).clip(max=len(values) - 1)
        return parallel.shard(values[rows].astype(np.float32))[:, 0]

    return jax.tree.map(deal, inputs)
