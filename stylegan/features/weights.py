"""Fetching, reading and checking the weights of a feature network."""

import dataclasses
import hashlib
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import safetensors.numpy
import xxhash

from stylegan.errors import DamagedFileError, InputError, StorageError, StyleGANError, cause_of
from stylegan.io.download import use_download
from stylegan.locations import expand_home

log = logging.getLogger(__name__)

Tensors = Mapping[str, np.ndarray]
Shapes = Mapping[str, tuple[int, ...]]
File = str | os.PathLike[str] | None
_FLAG = "eval.weights or --weights"
# ImageNet's statistics for red, green and blue in 0…1. Most published networks expect images standardised by these.
IMAGENET_MEAN, IMAGENET_DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


@dataclasses.dataclass(frozen=True)
class Published:
    """The URL and checksum of a network's published weights.

    With a `hub_address`, the file is fetched by Hugging Face's client, whose cache and mirrors apply.
    """

    url: str
    sha256: str
    hub_address: str | None = None
    fingerprint: str | None = None
    """Of the tensors that are read from it, by which the same weights are recognised in a file of another format."""

    @classmethod
    def on_the_hub(cls, repository: str, revision: str, sha256: str, fingerprint: str | None = None) -> Self:
        url = f"https://huggingface.co/{repository}/resolve/{revision}/model.safetensors"
        return cls(url, sha256, f"hf://{repository}/model.safetensors@{revision}", fingerprint)

    @property
    def file_name(self) -> str:
        return self.url.rpartition("/")[2]

    def matches(self, path: Path) -> bool:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == self.sha256

    def fetch(self) -> Path:
        """The path of a cached copy with the right SHA-256. It is downloaded if need be."""
        return use_download(self.hub_address or self.url, self._verified, check=self._verified)

    def _verified(self, path: Path) -> Path:
        if not self.matches(path):
            raise DamagedFileError("The download does not have the published file's SHA-256.")
        return path


class Weights(NamedTuple):
    name: str
    """The network's name. Weights other than the published ones add a hash, as in `inception-3fa9c2d1`."""
    tensors: Tensors


def fingerprint(params: Any) -> str:
    """A hash of a tree of arrays."""
    digest = xxhash.xxh3_128()
    for leaf in jax.tree.leaves(params):
        digest.update(np.ascontiguousarray(leaf).data)
    return digest.hexdigest()


def read_weights(name: str, published: Published, shapes: Shapes, local: File, given_as: str = _FLAG) -> Tensors:
    """Read a network's tensors from `local`, or else from the published file. See `read_named_weights`."""
    return read_named_weights(name, published, shapes, local, given_as).tensors


def read_named_weights(name: str, published: Published, shapes: Shapes, local: File, given_as: str = _FLAG) -> Weights:
    """Read a network's float32 tensors, and return them with a name that identifies the weights.

    The tensors that `shapes` lists come from the file or folder `local`, or else from the published file. The name is
    `name`, with a hash added if they are not the published weights. `given_as` is the config key or flag that an error
    message tells the user to set.
    """
    path = _fetched(name, published, given_as) if local is None else Path(expand_home(local))
    advice = f"Give a copy of {published.url} as {given_as}."
    try:
        path = path / published.file_name if path.is_dir() else path
        tensors = _read_tensors(path)
    except (OSError, InputError, safetensors.SafetensorError) as error:
        raise InputError(
            f"Cannot read {name}'s weights from {path}: {cause_of(error).rstrip('.')}. {advice}"
        ) from error
    if problem := _misfit(tensors, shapes):
        raise InputError(f"{path} does not hold {name}'s weights: {problem}. {advice}")
    tensors = {key: tensors[key].astype(np.float32, copy=False) for key in shapes}
    if local is None or published.matches(path) or (found := fingerprint(tensors)) == published.fingerprint:
        return Weights(name, tensors)
    log.warning(f"{path} does not hold the published weights of {name}, so they go by the name {name}-{found[:8]}.")
    return Weights(f"{name}-{found[:8]}", tensors)


def _fetched(name: str, published: Published, given_as: str) -> Path:
    try:
        return published.fetch()
    except (StyleGANError, OSError) as error:
        kind = type(error) if isinstance(error, StorageError) else InputError
        raise kind(
            f"Cannot get {name}'s weights. {cause_of(error).rstrip('.')}. "
            f"Fetch {published.url} in another way, and give the file as {given_as}."
        ) from error


def _read_tensors(path: Path) -> Tensors:
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"  # The length of a JSON header, then the header.
    if is_safetensors:
        return safetensors.numpy.load_file(path)
    from stylegan.interop.torch_files import read_state_dict

    return read_state_dict(path)


def _misfit(tensors: Tensors, shapes: Shapes) -> str | None:
    for key, shape in shapes.items():
        if key not in tensors:
            return f"it has no {key}"
        if tensors[key].shape != shape:
            return f"its {key} has the shape {tensors[key].shape}, not {shape}"
        if not np.isfinite(tensors[key]).all():
            return f"its {key} is not finite"
    return None
