"""Taking a set of images through a feature network, on every device of every host."""

import functools
import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import jax
import numpy as np

from stylegan import parallel, runtime
from stylegan.console import progress
from stylegan.errors import StyleGANError
from stylegan.features import FeatureNetwork
from stylegan.metrics.statistics import Statistics, summarise

Check = Callable[[], object]
# Yields the uint8 images [H, W, C] with these indices, one by one.
Images = Callable[[range], Iterator[np.ndarray]]

_BLOCK = 2048  # Hosts exchange features after this many images.
_IMAGES_A_CPU = 2  # about half a second of one core
_IMAGES_AN_ACCELERATOR, _PIXELS_AN_ACCELERATOR = 32, 2**23


class Extractor:
    """Runs a feature network on images. All batches have one size, so that only one program is compiled."""

    def __init__(self, network: FeatureNetwork, image_shape: tuple[int, int, int]) -> None:
        self.network, self._image_shape = network, image_shape
        self._device = jax.local_devices()[0]
        per_device = min(_IMAGES_AN_ACCELERATOR, math.ceil(_PIXELS_AN_ACCELERATOR / math.prod(image_shape[:2])))
        self._batch = (_IMAGES_A_CPU if self._device.platform == "cpu" else per_device) * parallel.local_device_count()
        self._program = parallel.on_local_devices(network.features)

    @property
    def identity(self) -> str:
        """The part of the cache key that names what affects the features: weights, hardware and library versions."""
        hardware = f"{self._device.device_kind} {parallel.host_count()}"
        return f"{self.network.name} {self.network.fingerprint} {hardware} {jax.__version__} {np.__version__}"

    def program(self) -> runtime.Program:
        return self._program, (self._params, self._dealt([np.zeros(self._image_shape, np.uint8)]))

    def statistics(self, description: str, images: Images, count: int, check: Check) -> Statistics:
        """Extract the features of `count` images, and return their statistics.

        Every host must call this. Each host processes a share of the images, and gets the statistics of them all.
        `check()` may raise to cancel, and is called the same number of times on every host.
        """
        blocks = [range(count)[start : start + _BLOCK] for start in range(0, count, _BLOCK)]
        with progress(description, count) as advance:
            return summarise((self._features(images, block, check, advance) for block in blocks), count)

    def _features(self, images: Images, block: range, check: Check, advance: Callable[[int], None]) -> np.ndarray:
        own = parallel.host_share(len(block))
        stream = images(block[own.start : own.stop])
        rounds = max(parallel.on_every_host(math.ceil(len(own) / self._batch)))
        results = []
        for done in range(rounds):
            check()
            # A host whose share has run out runs a blank batch, to stay in step with the others.
            batch = list(islice(stream, self._batch)) or [np.zeros(self._image_shape, np.uint8)]
            results.append(self._program(self._params, self._dealt(batch)))
            jax.block_until_ready(results[-2:-1])  # The devices may fall one batch behind, and no more.
            advance(len(block) * (done + 1) // rounds - len(block) * done // rounds)
        rows = np.concatenate([np.asarray(result).reshape(self._batch, -1) for result in results])
        features = parallel.join_hosts(rows[: len(own)])
        if not np.isfinite(features).all():
            raise StyleGANError(f"{self.network.name} gives features that are not finite. Check its weights.")
        return features

    def _dealt(self, batch: list[np.ndarray]) -> np.ndarray:
        return parallel.shard(np.stack(batch + batch[-1:] * (self._batch - len(batch))))[:, 0]

    @functools.cached_property
    def _params(self) -> Any:
        return parallel.replicate(self.network.params)
