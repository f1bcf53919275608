"""A disk cache of the real images' statistics. If a file is damaged or cannot be written, they are computed again."""

import logging
from pathlib import Path

import numpy as np
import safetensors.numpy
import xxhash

from stylegan.errors import cause_of
from stylegan.io.atomic import remove_partials, write_atomically
from stylegan.io.locks import locked
from stylegan.locations import cache_dir
from stylegan.metrics.statistics import Statistics

log = logging.getLogger(__name__)

_VERSION = 2  # Increase it when a change to the code alters the statistics of the same images and weights.
_DIGEST_SIZE = 16


def read_statistics(key: str) -> Statistics | None:
    path = _path(key)
    try:
        with path.open("rb") as file:
            digest, content = file.read(_DIGEST_SIZE), file.read()
    except OSError:
        return None
    if digest != xxhash.xxh3_128_digest(content):
        log.warning(f"The cached statistics in {path} are damaged, and will be computed again.")
        return None
    arrays = safetensors.numpy.load(content)
    return Statistics(arrays["mean"], arrays["covariance"], arrays["features"], int(arrays["count"]))


def write_statistics(key: str, statistics: Statistics) -> None:
    arrays = {name: np.asarray(value) for name, value in vars(statistics).items()}
    path, content = _path(key), safetensors.numpy.save(arrays)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with locked(path.with_suffix(".lock")):
            remove_partials(path.parent, path.name)
            write_atomically(path, xxhash.xxh3_128_digest(content) + content)
    except OSError as error:
        log.warning(f"Cannot cache the statistics of the real images in {path.parent}: {cause_of(error)}.")


def _path(key: str) -> Path:
    return cache_dir("statistics") / f"{xxhash.xxh3_128_hexdigest(f'{_VERSION} {key}'.encode())}.bin"
