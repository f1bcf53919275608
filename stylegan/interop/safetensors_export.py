"""The safetensors export: the averaged generator in one file, which holds no file path or account name."""

import functools
import io
import json
from typing import Any

import numpy as np
import safetensors.numpy

from stylegan.checkpoint import DamagedCheckpointError
from stylegan.errors import InputError
from stylegan.interop import manifest
from stylegan.io import trees
from stylegan.io.trees import Selection
from stylegan.networks.generator import EMA_ENTRIES

# The entries that are exported. Config keys are listed one by one wherever their section can hold a path.
PUBLISHED = (
    *("step", "architecture", "dataset", "label_sample", *EMA_ENTRIES),
    *(f"config/{key}" for key in ("seed", "model", "train", "augment", "adapt", "reconstruction")),
    *(f"config/feature_d/{key}" for key in ("enabled", "backbone", "resolution", "loss_weight", "reconstruct")),
    *(f"config/data/{key}" for key in ("resolution", "channels", "labels", "mirror", "fit", "background", "range")),
    *("config/data/pixel_art", "config/data/clear_transparent"),
)
_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 25_000_000  # Parsed, JSON can take 25 times its size.


def begins_safetensors(start: bytes) -> bool:
    """Whether a file's first bytes look like safetensors: an 8-byte length below 2³², then a JSON header."""
    return start[4:9] == b"\0\0\0\0{"


def encode(entries: dict[str, Any]) -> bytes:
    leaves = trees.leaves(entries)
    tensors = {path: np.asarray(leaf, order="C") for path, leaf in leaves if isinstance(leaf, np.ndarray)}
    return safetensors.numpy.save(tensors, metadata={manifest.NAME: manifest.describe(entries)})


def halved(entries: dict[str, Any]) -> dict[str, Any]:
    """The entries with the generator's arrays rounded to float16. Reading the export makes them float32 again."""
    generator = {name: entries[name] for name in EMA_ENTRIES}
    if any(np.abs(leaf).max() > np.finfo(np.float16).max for _, leaf in trees.leaves(generator)):
        raise InputError("The generator has weights that are too large for float16. Export it without --half.")
    return entries | _cast(generator, np.float32, np.float16)


def _cast(tree: Any, old: type, new: type) -> Any:
    return trees.map_leaves(lambda leaf: leaf.astype(new) if getattr(leaf, "dtype", None) == old else leaf, tree)


class SafetensorsExport:
    kind = "safetensors export"

    def __init__(self, file: io.BufferedIOBase, location: str) -> None:
        self._file, self.location, self.size = file, location, file.seek(0, io.SEEK_END)
        file.seek(0)
        header_size = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        if header_size > _MAX_HEADER_BYTES:
            raise DamagedCheckpointError(
                f"{location} is damaged: its header is above the limit of {_MAX_HEADER_BYTES:,} bytes."
            )
        try:
            text = json.loads(file.read(header_size)).get("__metadata__", {}).get(manifest.NAME)
        except (ValueError, AttributeError, RecursionError) as error:
            raise DamagedCheckpointError(f"{location} is damaged: its header cannot be read.") from error
        if text is None:
            raise InputError(f"{location} is a safetensors file, but not one that `stylegan export` wrote.")
        self._manifest = manifest.Manifest(text, location)
        self.tree, self.version = self._manifest.tree, self._manifest.version

    def read(self, selection: Selection) -> dict[str, Any]:
        return _cast(self._manifest.read(selection, self._fetch), np.float16, np.float32)

    def verify(self) -> bool:
        self.read(Selection())
        return True

    def _fetch(self, stored: manifest.Stored) -> np.ndarray:
        name = "/".join(map(str, stored.keys))
        if name not in self._tensors:
            raise self._manifest.damaged(f"{name} is missing")
        return self._tensors[name]

    @functools.cached_property
    def _tensors(self) -> dict[str, np.ndarray]:
        self._file.seek(0)
        try:
            return safetensors.numpy.load(self._file.read())
        except (safetensors.SafetensorError, KeyError) as error:
            raise self._manifest.damaged("it is cut short, or its header is altered") from error
