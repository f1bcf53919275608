"""Images that a Python program hands to the trainer."""

from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from stylegan.config.data import DataConfig
from stylegan.config.sizes import format_size
from stylegan.data.dataset import Dataset, dataset_of
from stylegan.data.decoding import quiet_pillow
from stylegan.data.sources.arrays import array_source
from stylegan.errors import InputError


def dataset_from(data: Any, config: DataConfig) -> Dataset:
    """Make a Dataset from an array, a pair (images, labels) or a Dataset. Arrays are read as from an .npz file."""
    if isinstance(data, Dataset):
        _check_agrees(data, config)
        return data
    images, labels = data if isinstance(data, tuple) and len(data) == 2 else (data, None)
    if config.labels and labels is None:
        raise InputError("data.labels is true, but there are none. Pass data=(images, labels), or unset the key.")
    images = _as_array(images)
    labels = None if labels is None or config.labels is False else _as_array(labels)
    source = array_source(images, labels, [], "data", _digest(images))
    with quiet_pillow():
        return dataset_of(source, config, write_cache=True)


def _as_array(values: Any) -> NDArray[Any]:
    advice = "data takes an array of images, a pair (images, labels) or a Dataset. For files, set data.path."
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise InputError(f"{advice} ({error})") from error
    if not array.ndim:
        raise InputError(f"This is a {type(values).__name__}, but {advice}")
    return array


def _digest(images: NDArray[Any]) -> str:
    """A hash of an array's content. It is the array's key in the cache, as an array has no path or date."""
    digest = xxhash.xxh3_128(f"{images.dtype} {images.shape}".encode())
    for image in images:
        digest.update(np.asarray(image).tobytes())
    return digest.hexdigest()


def _check_agrees(dataset: Dataset, config: DataConfig) -> None:
    info = dataset.info
    facts = {
        "resolution": format_size(info.width, info.height),
        "channels": info.channels,
        "labels": info.label_dim > 0,
        "pixel_art": bool(info.pixel_art),
    }
    for key, fact in facts.items():
        if (given := getattr(config, key)) not in (None, "auto", fact):
            raise InputError(f"data.{key} is {given}, but the Dataset has {fact}. Open it with that, or unset the key.")
