"""The moving average of a trained generator, ready to make images."""

import difflib
import functools
import math
import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, get_args

import numpy as np
from jax import Array

from stylegan import parallel, runtime
from stylegan.checkpoint import read_checkpoint
from stylegan.config.schema import Precision
from stylegan.errors import InputError
from stylegan.images import to_pixels
from stylegan.networks.architecture import Architecture
from stylegan.networks.compute import Compute
from stylegan.networks.generator import Generator
from stylegan.networks.mapping import truncate

NoiseMode = Literal["const", "random", "none"]
WEIGHTS = "params_ema_G", "w_avg", "noise_const"
_PIXELS_A_DEVICE = 2**14


def load(network: str | os.PathLike[str], *, precision: Precision = "auto") -> "TrainedGenerator":
    """Read the averaged generator, and nothing else, from a run folder, a checkpoint or a URL.

    Any `precision` works, whichever the network was trained in. auto is float32 on a CPU and half precision elsewhere.
    """
    if precision not in get_args(Precision):
        raise InputError(f"{precision!r} is not a precision. Use one of {', '.join(get_args(Precision))}.")
    saved = read_checkpoint(network, only=[*WEIGHTS, "architecture", "dataset"])
    sampler = Sampler(Architecture(**saved["architecture"]), Compute.for_device(precision))
    weights = parallel.replicate({name: saved[name] for name in WEIGHTS})
    return TrainedGenerator(sampler, weights, saved["dataset"]["class_names"])


class Sampler:
    """Makes pixels on this host's devices, in batches of one size, so that no image depends on its neighbours."""

    def __init__(self, architecture: Architecture, compute: Compute) -> None:
        self.architecture = architecture
        per_device = max(_PIXELS_A_DEVICE // max(architecture.width * architecture.height, 32 * 32), 1)
        self.batch = per_device * parallel.local_device_count()
        self._program = parallel.on_local_devices(functools.partial(_sample, Generator(architecture, compute)))

    def __call__(
        self, weights: Any, z: np.ndarray, labels: np.ndarray, psi: float = 1, noise: list[np.ndarray] | None = None
    ) -> np.ndarray:
        """uint8 [N, H, W, C] from replicated `weights`. `noise` takes the place of the stored maps."""
        starts = range(0, len(z), self.batch)
        batches = [self._program(weights, self._inputs(start, z, labels, psi, noise)) for start in starts]
        return np.concatenate([np.asarray(batch).reshape(-1, *batch.shape[2:]) for batch in batches])[: len(z)]

    def program(self, weights: Any) -> runtime.Program:
        z, labels = (np.zeros((1, size)) for size in (self.architecture.z_dim, self.architecture.label_dim))
        return self._program, (weights, self._inputs(0, z, labels, 1, None))

    def _inputs(self, start: int, z: np.ndarray, labels: np.ndarray, psi: float, noise: Any) -> dict[str, Any]:
        rows = np.arange(start, start + self.batch).clip(max=len(z) - 1)

        def deal(values: np.ndarray) -> np.ndarray:
            return parallel.shard(values[rows].astype(np.float32))[:, 0]

        noise = noise and [deal(maps) for maps in noise]
        return {"z": deal(z), "labels": deal(labels), "psi": deal(np.full((len(z), 1, 1), psi)), "noise": noise}


def _sample(generator: Generator, weights: dict[str, Any], inputs: dict[str, Any]) -> Array:
    network = generator.bind({"params": weights["params_ema_G"]})
    with generator.compute.true_float32():
        ws = truncate(network.map(inputs["z"], inputs["labels"]), weights["w_avg"], inputs["psi"])
        return to_pixels(network.synthesise(ws, inputs["noise"] or weights["noise_const"]))


class TrainedGenerator:
    """What `stylegan.load` returns."""

    def __init__(self, sampler: Sampler, weights: Any, class_names: Sequence[str]) -> None:
        self._sampler, self._weights = sampler, weights
        self.class_names = tuple(class_names)

    def images(
        self, seeds: Iterable[int], *, trunc: float = 1, label: int | str | None = None, noise_mode: NoiseMode = "const"
    ) -> np.ndarray:
        """An image for each seed, as uint8 [N, H, W, C].

        Args:
            seeds: Whole numbers from 0 to 2³² − 1.
            trunc: Truncation ψ. Below 1, images are more typical and less varied.
            label: A class's name or number. By default, the seed modulo the number of classes.
            noise_mode: The stored noise, noise drawn from each seed, or none.
        """
        return np.concatenate(list(self.batches(seeds, trunc=trunc, label=label, noise_mode=noise_mode)))

    def batches(
        self, seeds: Iterable[int], *, trunc: float = 1, label: int | str | None = None, noise_mode: NoiseMode = "const"
    ) -> Iterator[np.ndarray]:
        """The same as `images`, a few at a time. The arguments are checked at once."""
        seeds, size = list(seeds), self._sampler.batch
        if not seeds:
            raise InputError("There are no seeds. Give at least one.")
        if bad := [seed for seed in seeds if not (isinstance(seed, int | np.integer) and 0 <= seed < 2**32)]:
            raise InputError(f"{bad[0]!r} is not a seed. A seed is a whole number from 0 to {2**32 - 1}.")
        if not math.isfinite(trunc):
            raise InputError(f"The truncation is {trunc}. Give a number, usually from 0 to 1.")
        if noise_mode not in get_args(NoiseMode):
            raise InputError(f"{noise_mode!r} is not a noise mode. Use const, random or none.")
        chosen = None if label is None else self._class_number(label)
        return (self._batch(seeds[i : i + size], trunc, chosen, noise_mode) for i in range(0, len(seeds), size))

    def _batch(self, seeds: list[int], trunc: float, chosen: int | None, noise_mode: NoiseMode) -> np.ndarray:
        architecture = self._sampler.architecture
        sources = [np.random.RandomState(seed) for seed in seeds]
        z = np.stack([source.randn(architecture.z_dim) for source in sources])
        classes = np.array(seeds) % max(architecture.label_dim, 1) if chosen is None else np.full(len(seeds), chosen)
        noise = None
        if noise_mode != "const":
            scale = noise_mode == "random"
            noise = [np.stack([s.randn(*shape) * scale for s in sources]) for shape in architecture.noise_shapes]
        return self._sampler(self._weights, z, classes[:, None] == np.arange(architecture.label_dim), trunc, noise)

    def _class_number(self, label: int | str) -> int:
        count, names = self._sampler.architecture.label_dim, self.class_names
        if not count:
            raise InputError(f"This generator was trained without labels, so it has no class {label}. Leave it out.")
        if label in names:
            return names.index(label)
        alike = [number for number, name in enumerate(names) if _folded(name) == _folded(str(label))]
        if isinstance(label, str) and len(alike) == 1:
            return alike[0]
        if str(label).isdecimal() and int(label) < count:
            return int(label)
        shown = names if len(names) <= 20 else difflib.get_close_matches(str(label), names, n=5, cutoff=0)
        by_name = f", or a name such as {', '.join(shown)}" if shown else ""
        raise InputError(f"There is no class {label}. Give a number from 0 to {count - 1}{by_name}.")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
