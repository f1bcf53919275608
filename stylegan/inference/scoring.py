"""Scoring a generator against its data, in the same way during training and after it."""

import functools
import itertools
import logging
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from stylegan import parallel, runtime
from stylegan.config.data import DataConfig
from stylegan.config.evaluation import EvalConfig
from stylegan.config.schema import Precision
from stylegan.config.sizes import format_size
from stylegan.data import Dataset, open_dataset
from stylegan.errors import InputError
from stylegan.inference.sampler import WEIGHTS, Sampler
from stylegan.interop import read_network
from stylegan.metrics.evaluator import Evaluator
from stylegan.metrics.extraction import Check
from stylegan.networks.architecture import Architecture
from stylegan.networks.compute import Compute

log = logging.getLogger(__name__)


class Scorer:
    """Scores are a pure function of the weights and the data.

    Image n has the latent of seed n, the label of a real image, noise that depends on n alone, and no truncation.
    """

    def __init__(self, settings: EvalConfig, dataset: Dataset, sampler: Sampler) -> None:
        """Raises InputError if the feature network cannot be had or the data is too small. It computes nothing yet."""
        self._evaluator, self._dataset, self._sampler = Evaluator(settings, dataset), dataset, sampler
        self._labelled_as = np.random.RandomState(0).randint(len(dataset), size=settings.samples)
        self._noise: Any = parallel.on_local_devices(functools.partial(_noise, sampler.architecture.noise_shapes))
        self.names = self._evaluator.names
        """The full name of each score that is measured, as in `{"fid": "fid/dinov2-small/2000"}`."""

    def programs(self, weights: Any) -> list[runtime.Program]:
        """All that `score` compiles, but for the noise, which takes only a moment."""
        # The sampler is compiled for the way in which its arguments lie on the devices, as well as for their shapes.
        sampling = self._sampler.program({**weights, "noise_const": self._noise(self._dealt(0))})
        return [self._evaluator.extractor.program(), sampling]

    def score(self, weights: Any, check: Check = lambda: None) -> dict[str, float]:
        """Each score by its full name. Every host must call this, and gets the same.

        Args:
            weights: The replicated entries that `WEIGHTS` names.
            check: Called between pieces of work of about a second, equally often on every host. It may raise.
        """
        return self._evaluator.score(functools.partial(self._images, weights), check)

    def _images(self, weights: Any, indices: range) -> Iterator[np.ndarray]:
        size = self._sampler.batch
        calls = (self._call(weights, indices[start : start + size]) for start in range(0, len(indices), size))
        return itertools.chain.from_iterable(self._sampler.stream(calls))

    def _call(self, weights: Any, seeds: range) -> tuple[Any, np.ndarray, np.ndarray]:
        z = np.stack([np.random.RandomState(seed).randn(self._sampler.architecture.z_dim) for seed in seeds])
        # The maps are drawn where they are used. At high resolutions a host could not keep up with its devices.
        noisy = {**weights, "noise_const": self._noise(self._dealt(seeds.start))}
        return noisy, z, self._dataset.labels(self._labelled_as[seeds])

    def _dealt(self, first: int) -> np.ndarray:
        return parallel.shard(np.arange(first, first + self._sampler.batch, dtype=np.uint32))[:, 0]


def score_network(
    network: str, data: DataConfig, settings: EvalConfig, precision: Precision | None = None
) -> dict[str, float]:
    """Score a saved generator. The precision, and keys of `data` that were not given, are those it was trained with."""
    saved = read_network(network, only=[*WEIGHTS, "architecture", "dataset", "config", "meta/platform"])
    architecture, trained = Architecture(**saved["architecture"]), saved.get("config") or {}
    dataset = open_dataset(_data_for(architecture, trained.get("data", {}), data))
    if dataset.info.label_dim != architecture.label_dim:
        raise InputError(
            f"The generator takes {architecture.label_dim} classes or label values, but {data.path} has "
            f"{dataset.info.label_dim or 'no labels'}. Labels are drawn from the data, so give data with the same ones."
        )
    if (names := tuple(saved["dataset"]["class_names"])) and names != dataset.info.class_names:
        log.warning(f"The classes of {data.path} have other names than the generator's. They are matched by number.")
    # A run's checkpoint scores as it did during the run. Any other network may be from quite another device.
    as_in_run = trained.get("train", {}).get("precision") if "platform" in saved.get("meta", {}) else None
    compute = Compute.for_sampling(saved, precision or as_in_run or "auto")
    scorer = Scorer(settings, dataset, Sampler(architecture, compute))
    weights = parallel.replicate({name: saved[name] for name in WEIGHTS})
    runtime.compile_ahead(scorer.programs(weights))
    return scorer.score(weights)


def _data_for(architecture: Architecture, trained: dict[str, Any], data: DataConfig) -> DataConfig:
    given = data.model_dump(exclude_unset=True)
    shape = {"resolution": format_size(architecture.width, architecture.height), "channels": architecture.channels}
    for key, value in shape.items():
        if given.get(key, value) != value:
            raise InputError(f"--{key} is {given[key]}, but the generator's images have {value}. Leave it out.")
    inherited = {key: value for key, value in trained.items() if key in DataConfig.model_fields}
    inherited.setdefault("legacy", "path" in trained)  # Only a run of version 0.1.0 lacks it.
    return DataConfig.model_validate(inherited | given | shape | {"labels": None if architecture.label_dim else False})


def _noise(shapes: list[tuple[int, int]], indices: Array) -> list[Array]:
    """A map [N, h, w] for each layer. They are cut from one draw, which compiles far sooner than one for each."""
    ends = np.cumsum([math.prod(shape) for shape in shapes]).tolist()
    key = jax.random.key(0, impl="threefry2x32")
    drawn = jax.vmap(lambda index: jax.random.normal(jax.random.fold_in(key, index), (ends[-1],), jnp.float32))(indices)
    return [part.reshape(-1, *shape) for part, shape in zip(jnp.split(drawn, ends[:-1], 1), shapes, strict=True)]
