"""The places that images come from."""

import dataclasses
import logging
from pathlib import Path

from stylegan.config.data import DataConfig
from stylegan.data.labels import Labels
from stylegan.data.phrases import counted, listed
from stylegan.data.sources import tars
from stylegan.data.sources.arrays import open_arrays
from stylegan.data.sources.files import image_files, open_files
from stylegan.data.sources.places import find_file, find_tree
from stylegan.data.sources.source import Source
from stylegan.data.sources.trees import File, Tree, list_zip
from stylegan.errors import InputError
from stylegan.locations import bundled

__all__ = ["Source", "open_source"]

log = logging.getLogger(__name__)

_SAMPLE = "fashion-mnist-2k"
_SAMPLE_CLASSES = ("t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle-boot")
_STRAY_IMAGES = 10


def open_source(config: DataConfig) -> Source:
    """List the images at `config.path`, with their labels unless those are turned off."""
    try:
        source = _open_by_kind(config)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or config.path}: {error.strerror or error}.") from error
    if config.labels and not source.labels.dim:
        raise InputError(
            f"Labels were asked for, but {config.path} has none. They come from two or more class folders, a "
            "dataset.json, a table, a shard's .cls files, an array called labels in an .npz file, or a TFDS feature. "
            "Add them, name the level of the class folders in data.class_level, or set data.labels to false."
        )
    return source


def _open_by_kind(config: DataConfig) -> Source:
    if config.path == _SAMPLE:
        _refuse_table(config)
        source = open_arrays(bundled("data") / f"{_SAMPLE}.npz", _SAMPLE, config.labels)
        labels = Labels(source.labels.values, _SAMPLE_CLASSES) if source.labels.dim else source.labels
        return dataclasses.replace(source, labels=labels)
    if config.path.startswith("tfds:"):
        _refuse_table(config)
        try:
            from stylegan.data.sources.tfds import open_tfds  # TFDS is slow to import.
        except ImportError as error:
            raise InputError(f"{config.path} needs `pip install tensorflow-datasets`: {error}.") from error
        return open_tfds(config.path.removeprefix("tfds:"), config)
    if found := find_file(config.path):
        return _open_file(*found, config)
    if tree := find_tree(config.path):
        return _open_tree(tree, config)
    where = "" if "://" in config.path or Path(config.path).is_absolute() else f" in {Path.cwd()}"
    raise InputError(
        f"There is no data at {config.path}{where}. Give a folder, a zip, tar, parquet, .npz or .npy file, "
        f"tfds:NAME, or {_SAMPLE}."
    )


def _open_file(tree: Tree, file: File, config: DataConfig) -> Source:
    assert tree.on_disk is not None
    if tars.SUFFIX.search(file.name):
        return _open_tree(tars.list_tars(tree, [file], config.path), config)
    if file.extension == ".parquet":
        return _open_parquet(tree, [file], config)
    if file.extension in (".npy", ".npz"):
        _refuse_table(config)
        return open_arrays(tree.on_disk(file), config.path, config.labels)
    return _open_tree(list_zip(tree.on_disk(file), config.path), config)


def _open_tree(tree: Tree, config: DataConfig) -> Source:
    """One kind of file holds the images: image files, or else shards, or else parquet files, or else .npy files."""
    images = image_files(tree)
    shards = [file for file in tree.files if tree.on_disk and tars.SUFFIX.search(file.name)]
    tables = [file for file in tree.files if tree.on_disk and file.extension == ".parquet"]
    arrays = [file for file in tree.files if file.extension == ".npy"]
    if images:
        for others in shards, tables, arrays:
            _warn_if_outweighed(images, others, config.path)
    elif shards:
        return _open_tree(tars.list_tars(tree, shards, tree.shown), config)
    elif tables:
        return _open_parquet(tree, tables, config)
    return dataclasses.replace(open_files(tree, images or arrays, config), path=config.path)


def _warn_if_outweighed(images: list[File], others: list[File], path: str) -> None:
    """The only image beside a data set's shards is likely to be the banner of its README."""
    if len(images) <= _STRAY_IMAGES and sum(file.size for file in others) > sum(file.size for file in images):
        log.warning(
            f"{path} is read for its {counted(len(images), 'image file')}, and not for "
            f"{listed((file.name for file in others), 3)}. To read those, give a pattern such as "
            f"FOLDER/*{others[0].extension}."
        )


def _open_parquet(tree: Tree, files: list[File], config: DataConfig) -> Source:
    _refuse_table(config)
    try:
        from stylegan.data.sources.parquet import open_parquet
    except ImportError as error:
        raise InputError(f"{config.path} needs `pip install 'stylegan2-flax[parquet]'`.") from error
    return open_parquet(tree, files, config)


def _refuse_table(config: DataConfig) -> None:
    if config.label_table and config.labels is not False:
        raise InputError(f"data.label_table labels files by name, but the images of {config.path} have no names.")
