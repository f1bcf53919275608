"""Fetching, reading and checking the weights of a feature network."""

import dataclasses
import hashlib
import logging
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy

from stylegan.errors import DamagedFileError, InputError, StorageError, StyleGANError, cause_of
from stylegan.io.download import use_download
from stylegan.locations import expand_home

log = logging.getLogger(__name__)

Tensors = Mapping[str, np.ndarray]
Shapes = Mapping[str, tuple[int, ...]]
# Of red, green and blue in 0…1. Most published networks expect images to be standardised by these.
IMAGENET_MEAN, IMAGENET_DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


@dataclasses.dataclass(frozen=True)
class Published:
    """A file on the web. With a `hub_address` it comes through Hugging Face's client, whose cache and mirrors apply."""

    url: str
    sha256: str
    hub_address: str | None = None

    @property
    def file_name(self) -> str:
        return self.url.rpartition("/")[2]

    def matches(self, path: Path) -> bool:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == self.sha256

    def fetch(self) -> Path:
        """A verified copy in a cache."""
        return use_download(self.hub_address or self.url, self._verified, check=self._verified)

    def _verified(self, path: Path) -> Path:
        if not self.matches(path):
            raise DamagedFileError("The download does not have the published file's SHA-256.")
        return path


def read_weights(
    name: str,
    published: Published,
    shapes: Shapes,
    local: str | os.PathLike[str] | None,
    given_as: str = "eval.weights or --weights",
) -> Tensors:
    """The float32 tensors that `shapes` lists, from the `local` file or else the published one."""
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
    if local is not None and not published.matches(path):
        log.warning(f"{path} is not the published {published.file_name}, so results may not compare with others.")
    return {key: tensors[key].astype(np.float32, copy=False) for key in shapes}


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
