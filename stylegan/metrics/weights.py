"""Fetching, reading and checking the weights of a feature network."""

import dataclasses
import hashlib
import logging
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy

from stylegan.checkpoint.download import download
from stylegan.checkpoint.errors import cause_of
from stylegan.errors import InputError, StyleGANError
from stylegan.locations import expand_home

log = logging.getLogger(__name__)

Tensors = Mapping[str, np.ndarray]
Shapes = Mapping[str, tuple[int, ...]]


@dataclasses.dataclass(frozen=True)
class Published:
    """A file on the web. Subclasses fetch it in another way."""

    url: str
    sha256: str

    @property
    def file_name(self) -> str:
        return self.url.rpartition("/")[2]

    def matches(self, path: Path) -> bool:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == self.sha256

    def verify(self, path: Path) -> None:
        if not self.matches(path):
            raise InputError("The download does not have the published file's SHA-256.")

    def fetch(self) -> Path:
        """A verified copy in a cache. One that has been damaged there is fetched again."""
        path = download(self.url, self.verify)
        if not self.matches(path):
            path.unlink(missing_ok=True)
            path = download(self.url, self.verify)
        return path


class OnTheHub(Published):
    """Goes through Hugging Face's client, so that its cache, mirrors and offline mode apply."""

    def fetch(self) -> Path:
        path = self._download(again=False)
        if not self.matches(path):
            path = self._download(again=True)
            self.verify(path)
        return path

    def _download(self, again: bool) -> Path:
        from huggingface_hub import hf_hub_download

        *_, owner, model, _, revision, name = self.url.split("/")
        try:
            return Path(hf_hub_download(f"{owner}/{model}", name, revision=revision, force_download=again))
        except Exception as error:  # It lets through those of whichever HTTP library its version uses.
            reason = cause_of(error).splitlines()[0].partition(". ")[0].rstrip(".")
            raise InputError(f"Hugging Face's client says: {reason}.") from error


def read_weights(name: str, published: Published, shapes: Shapes, local: str | os.PathLike[str] | None) -> Tensors:
    """The float32 tensors that `shapes` lists, from the `local` file or else the published one."""
    path = _fetched(name, published) if local is None else Path(expand_home(local))
    advice = f"Give a copy of {published.url} as eval.weights or --weights."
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
        log.warning(f"{path} is not the published {published.file_name}, so its scores may not compare with others.")
    return {key: tensors[key].astype(np.float32, copy=False) for key in shapes}


def _fetched(name: str, published: Published) -> Path:
    try:
        return published.fetch()
    except (StyleGANError, OSError) as error:
        raise InputError(
            f"Cannot get {name}'s weights. {cause_of(error).rstrip('.')}. "
            f"Fetch {published.url} in another way, and give the file as eval.weights or --weights."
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
