"""Listing the images at a path: a folder, an archive, a file of arrays, a bucket or a TFDS data set."""

import dataclasses
import os
from pathlib import Path

from stylegan.config.data import NO_TABLE, DataConfig
from stylegan.data.labels import Labels
from stylegan.data.phrases import counted, listed
from stylegan.data.sources import idx, tars
from stylegan.data.sources.arrays import open_arrays
from stylegan.data.sources.cifar import cifar_batches, open_cifar
from stylegan.data.sources.files import image_files, open_files
from stylegan.data.sources.places import find_file, find_tree, with_neighbours
from stylegan.data.sources.source import Source
from stylegan.data.sources.trees import File, Tree, list_zip, without_runs
from stylegan.errors import InputError
from stylegan.locations import bundled

__all__ = ["Source", "open_source"]

_SAMPLE = "fashion-mnist-2k"
_SAMPLE_CLASSES = ("t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle-boot")
_STRAY_IMAGES = 10


def open_source(config: DataConfig, *, write_cache: bool = False) -> Source:
    """List the images at `config.path`, with their labels unless those are turned off.

    With `write_cache`, facts that require reading the files, such as a TIFF's number of pages, are cached for next
    time.
    """
    try:
        source = _open_by_kind(config, write_cache)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or config.path}: {error.strerror or error}.") from error
    if config.labels and not source.labels.dim:
        raise InputError(
            f"Labels were asked for, but {config.path} has none. They come from two or more class folders, a "
            "dataset.json, a table, a shard's .cls files, an array called labels in an .npz file, or a TFDS feature. "
            "Add them, name the level of the class folders in data.class_level, or set data.labels to false."
        )
    path = os.path.realpath(config.path) if os.path.exists(config.path) else config.path  # noqa: PTH110
    selection = config.label_table, config.image_column, config.tfds_dir, config.tfds_split, config.tfds_image_key
    return dataclasses.replace(source, place=f"{path} {selection}")


def _open_by_kind(config: DataConfig, write_cache: bool) -> Source:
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
        return _open_file(*found, config, write_cache)
    if tree := find_tree(config.path):
        return _open_tree(tree, config, write_cache)
    where = "" if "://" in config.path or Path(config.path).is_absolute() else f" in {Path.cwd()}"
    raise InputError(
        f"There is no data at {config.path}{where}. Give a folder, a zip, tar, parquet, .npz or .npy file, "
        f"tfds:NAME, or {_SAMPLE}."
    )


def _open_file(tree: Tree, file: File, config: DataConfig, write_cache: bool) -> Source:
    assert tree.on_disk is not None
    if tars.SUFFIX.search(file.name):
        return _open_tree(tars.list_tars(tree, [file], config.path), config, write_cache)
    if idx.IMAGES.search(file.name):
        _refuse_table(config)
        return idx.open_idx(
            with_neighbours(config.path, idx.label_names(file.name)), [file], config.path, config.labels
        )
    if file.extension == ".parquet":
        return _open_parquet(tree, [file], config)
    if file.extension in (".npy", ".npz"):
        _refuse_table(config)
        return open_arrays(tree.on_disk(file), config.path, config.labels)
    return _open_tree(list_zip(tree.on_disk(file), config.path), config, write_cache)


def _open_tree(tree: Tree, config: DataConfig, write_cache: bool) -> Source:
    """Open a folder or an archive as a source, reading only one kind of file from it.

    The order of preference is image files, CIFAR batches, idx files, tar shards, parquet files and .npy files.
    """
    tree = without_runs(tree)
    images = image_files(tree)
    batches = cifar_batches(tree)
    stacks = [file for file in tree.files if idx.IMAGES.search(file.name)]
    shards = [file for file in tree.files if tree.on_disk and tars.SUFFIX.search(file.name)]
    tables = [file for file in tree.files if tree.on_disk and file.extension == ".parquet"]
    arrays = [file for file in tree.files if file.extension == ".npy"]
    if images and not config.companions:
        for others in batches, stacks, shards, tables, arrays:
            _refuse_if_outweighed(images, others, config.path)
    if not images:
        if batches or stacks:
            _refuse_table(config)
            return (open_cifar if batches else idx.open_idx)(tree, batches or stacks, config.path, config.labels)
        if shards:
            return _open_tree(tars.list_tars(tree, shards, tree.shown), config, write_cache)
        if tables:
            return _open_parquet(tree, tables, config)
    return dataclasses.replace(open_files(tree, images or arrays, config, write_cache=write_cache), path=config.path)


def _refuse_if_outweighed(images: list[File], others: list[File], path: str) -> None:
    """Raise InputError if there are only a few image files, and the data files `others` take more bytes.

    It is then unclear which are the data. An image beside tar shards may be a README's banner, but a tar beside photos
    may be their backup.
    """
    if len(images) <= _STRAY_IMAGES and sum(file.size for file in others) > sum(file.size for file in images):
        raise InputError(
            f"{path} holds {counted(len(images), 'image file')}, but also {listed((file.name for file in others), 3)}. "
            f"To read the latter, give one of them, or a pattern such as FOLDER/*{others[0].extension}. To read the "
            "image files, set data.companions to true."
        )


def _open_parquet(tree: Tree, files: list[File], config: DataConfig) -> Source:
    _refuse_table(config)
    try:
        from stylegan.data.sources.parquet import open_parquet
    except ImportError as error:
        raise InputError(f"{config.path} needs `pip install 'stylegan2-flax[parquet]'`.") from error
    return open_parquet(tree, files, config)


def _refuse_table(config: DataConfig) -> None:
    if config.label_table not in (None, NO_TABLE) and config.labels is not False:
        raise InputError(f"data.label_table labels files by name, but the images of {config.path} have no names.")
