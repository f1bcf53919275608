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
from stylegan.networks.generator import Generator
from stylegan.networks.mapping import truncate

WEIGHTS = "params_ema_G", "w_avg", "noise_const"
# A CPU is busy with one small batch, and has to make all of it for a single image. An accelerator needs a large one.
_PIXELS_A_CPU, _PIXELS_AN_ACCELERATOR, _MOST_IMAGES_AN_ACCELERATOR = 2**14, 2**21, 128
_FEWEST_MAPPED = 256  # The mapping is so cheap that a call for fewer latents takes no less time.


class Sampler:
    """Makes pixels on this host's devices, in batches of one size, so that no image depends on its neighbours.

    `weights` are the replicated entries that `WEIGHTS` names. `noise` takes the place of the stored maps.
    """

    def __init__(self, architecture: Architecture, compute: Compute) -> None:
        self.architecture, self.network = architecture, Generator(architecture, compute)
        self.batch = images_a_device(architecture, jax.default_backend()) * parallel.local_device_count()
        self.mapping_batch = self.batch * math.ceil(_FEWEST_MAPPED / self.batch)
        self._sample, self._map, self._synthesise = (
            parallel.on_local_devices(functools.partial(function, self.network))
            for function in (_sample, _map, _synthesise)
        )

    @property
    def transformable_network(self) -> Generator:
        """For a user's own transformations: the accelerator's convolutions have no forward-mode derivative."""
        compute = self.network.compute
        if isinstance(compute.convolutions, AcceleratorConvolutions):
            compute = dataclasses.replace(compute, convolutions=Convolutions())
        return Generator(self.architecture, compute)

    def __call__(
        self, weights: Any, z: np.ndarray, labels: np.ndarray, psi: float = 1, noise: list[np.ndarray] | None = None
    ) -> np.ndarray:
        """Latents and labels to uint8 [N, H, W, C]."""
        return _in_batches(self._sample, weights, _sample_inputs(z, labels, psi, noise), self.batch)

    def stream(self, calls: Iterable[tuple[Any, np.ndarray, np.ndarray]]) -> Iterator[np.ndarray]:
        """The images of each (weights, z, labels), at most a batch. The next is made while the caller uses one."""
        jobs = (
            (self._sample(weights, _deal(_sample_inputs(z, labels, 1, None), 0, self.batch)), len(z))
            for weights, z, labels in calls
        )
        return _fetched(jobs)

    def program(self, weights: Any) -> runtime.Program:
        """What a call runs, to compile ahead."""
        z, labels = (np.zeros((1, size)) for size in (self.architecture.z_dim, self.architecture.label_dim))
        return self._sample, (weights, _deal(_sample_inputs(z, labels, 1, None), 0, self.batch))

    def map(self, weights: Any, z: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Latents and labels to w [N, w_dim]."""
        return _in_batches(self._map, weights, {"z": z, "labels": labels}, self.mapping_batch)

    def synthesise(self, weights: Any, ws: np.ndarray, noise: list[np.ndarray] | None = None) -> np.ndarray:
        """[N, styles, w_dim] to uint8 [N, H, W, C]."""
        return _in_batches(self._synthesise, weights, {"ws": ws, "noise": noise}, self.batch)


def images_a_device(architecture: Architecture, platform: str) -> int:
    pixels = max(architecture.width * architecture.height, 32 * 32)
    if platform == "cpu":
        return max(_PIXELS_A_CPU // pixels, 1)
    return min(math.ceil(_PIXELS_AN_ACCELERATOR / pixels), _MOST_IMAGES_AN_ACCELERATOR)


def apply_mapping(network: Generator, weights: Any, z: Any, labels: Any, psi: Any = 1) -> Array:
    """Latents and labels to [N, styles, w_dim], truncated toward the average w."""
    with network.compute.product_precision():
        return truncate(network.bind({"params": weights["params_ema_G"]}).map(z, labels), weights["w_avg"], psi)


def apply_synthesis(network: Generator, weights: Any, ws: Any, noise: Any = None) -> Array:
    """[N, styles, w_dim] to images, nominally within [-1, 1]."""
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
    """So many rows of each result. The devices are given the next job before the host waits for one."""
    for job, _ in itertools.pairwise(itertools.chain(jobs, [None])):
        assert job is not None
        result, rows = job
        yield np.asarray(result).reshape(-1, *result.shape[2:])[:rows]


def _deal(inputs: dict[str, Any], start: int, size: int) -> dict[str, Any]:
    """`size` rows of each array, shared among the devices. The last row fills a short batch."""

    def deal(values: np.ndarray) -> np.ndarray:
        rows = np.arange(start, start + size).clip(max=len(values) - 1)
        return parallel.shard(values[rows].astype(np.float32))[:, 0]

    return jax.tree.map(deal, inputs)
