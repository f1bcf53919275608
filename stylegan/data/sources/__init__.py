"""The places that images come from."""

import dataclasses
from pathlib import Path

from stylegan.config.data import DataConfig
from stylegan.data.labels import Labels
from stylegan.data.sources.arrays import open_arrays
from stylegan.data.sources.files import open_files
from stylegan.data.sources.source import Source
from stylegan.errors import InputError
from stylegan.locations import bundled

__all__ = ["Source", "open_source"]

_SAMPLE = "fashion-mnist-2k"
_SAMPLE_CLASSES = ("t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle-boot")


def open_source(config: DataConfig) -> Source:
    """List the images at `config.path`, with their labels unless those are turned off."""
    try:
        source = _open_by_kind(config)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or config.path}: {error.strerror or error}.") from error
    if config.labels and not source.labels.dim:
        raise InputError(
            f"Labels were asked for, but {config.path} has none. They come from two or more class folders, a "
            "dataset.json, an array called labels in an .npz file, or a TFDS feature. Add them, or set data.labels "
            "to false."
        )
    return source


def _open_by_kind(config: DataConfig) -> Source:
    if config.path == _SAMPLE:
        source = open_arrays(bundled("data") / f"{_SAMPLE}.npz", config.labels)
        labels = Labels(source.labels.values, _SAMPLE_CLASSES) if source.labels.dim else source.labels
        return dataclasses.replace(source, path=_SAMPLE, labels=labels)
    if config.path.startswith("tfds:"):
        from stylegan.data.sources.tfds import open_tfds  # TFDS is slow to import.

        return open_tfds(config.path.removeprefix("tfds:"), config)
    if "://" in config.path:
        raise InputError(f"data.path is {config.path}, but images are read from a disk. Download or mount them first.")
    path = Path(config.path)
    if not path.exists():
        where = "" if path.is_absolute() else f" in {Path.cwd()}"
        raise InputError(
            f"There is no data at {config.path}{where}. Give a folder, a zip, an .npz or .npy file, tfds:NAME, "
            f"or {_SAMPLE}."
        )
    if path.is_file() and path.suffix.lower() in (".npy", ".npz"):
        return open_arrays(path, config.labels)
    return open_files(path, config.labels)
