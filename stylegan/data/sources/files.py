"""Data sets that have a file for each image, in a folder, an archive or a bucket."""

import collections
import dataclasses
import re
from collections.abc import Sequence

from stylegan.config.data import DataConfig
from stylegan.data import limits
from stylegan.data.decoding import Content, UnreadableImageError, is_image, unreadable_on_failure
from stylegan.data.labels import no_labels
from stylegan.data.phrases import tallied
from stylegan.data.sources.arrays import read_npy_image
from stylegan.data.sources.companions import find_companions
from stylegan.data.sources.labelling import find_labels, sample_key
from stylegan.data.sources.source import Source
from stylegan.data.sources.stacks import with_every_page
from stylegan.data.sources.trees import File, Tree
from stylegan.errors import InputError

_IMAGE_EXTENSION = re.compile(r"\.(jpe?g|jpe|jfif|mpo|a?png|webp|tiff?|bmp|gif|avif|hei[cf]|hif|p[bgpn]m|jp2)")
# Most camera raw files start as a TIFF does, and Pillow would read their thumbnail.
_RAW_EXTENSION = re.compile(r"\.(dng|cr[23]|nef|nrw|arw|sr[2fw]|orf|rw2|raf|pef|3fr|iiq)")
_DATA_EXTENSION = re.compile(r"\.(np[yz]|parquet|tar|t?gz|t?bz2?|t?xz|zip)")
_SIDECAR_EXTENSION = re.compile(r"\.(cls|jsonl?|txt|xml|csv)")


def image_files(tree: Tree) -> list[File]:
    """The files in `tree` that are images, judged by their extension or else by their first bytes."""
    return [file for file in tree.files if _IMAGE_EXTENSION.fullmatch(file.extension) or _looks_like_image(file, tree)]


def open_files(tree: Tree, images: Sequence[File], config: DataConfig, *, write_cache: bool) -> Source:
    """Make a labelled Source from `images`, which are image files or .npy files in `tree`.

    Masks, thumbnails and other companion files are left out.
    """
    if tree.is_tar and config.image_column:
        images = _of_one_kind(images, config.image_column)
    others = sorted(set(tree.files) - set(images))
    if not images:
        raise InputError(
            f"There are no images in {tree.shown}. JPEG, PNG, WebP, TIFF, BMP, GIF, AVIF, HEIC and .npy files are read."
            + (f" It holds only other files: {tallied(_extensions(others))}." if others else "")
        )
    largest = max(images, key=lambda file: file.size)
    limits.check(tree.locate(largest), largest.size, limits.MAX_IMAGE_BYTES, "bytes")
    limits.check(tree.shown, len(images), limits.MAX_IMAGES, "images")
    if tree.packed_bytes:
        limits.check_expansion(tree.shown, tree.packed_bytes, sum(file.size for file in images))

    companions = find_companions(_source(tree, images), config, write_cache=write_cache)
    images = [file for index, file in enumerate(images) if index not in companions.indices]
    names = [file.name for file in images]
    labelled = find_labels(tree, names, others, config, companions)
    left_out = dict.fromkeys(set(names) - set(labelled.names), f"it has no label in {labelled.origin}")
    used = [file for file in images if file.name not in left_out]
    source = dataclasses.replace(
        _source(tree, used),
        labels=labelled.labels,
        left_out=left_out,
        ignored=_extensions(list(set(others) - set(labelled.files))),
        companions=companions.described,
    )
    return source if config.all_pages is False else with_every_page(source, tree, used, write_cache=write_cache)


def _source(tree: Tree, files: Sequence[File]) -> Source:
    """Make a Source without labels from these image files."""

    def read(index: int) -> Content:
        content = tree.read(files[index])
        return read_npy_image(content) if files[index].extension == ".npy" else content

    return Source(
        path=tree.shown,
        names=[file.name for file in files],
        read=read,
        stamp=lambda index: f"{tree.root}/{files[index].stored_name} {files[index].stamp}",
        labels=no_labels(len(files)),
        typical_bytes=sum(file.size for file in files) // len(files),
        remote=tree.remote,
    )


def _extensions(files: Sequence[File]) -> dict[str, int]:
    return collections.Counter(file.extension or "without extension" for file in files)


def _looks_like_image(file: File, tree: Tree) -> bool:
    extension = file.extension
    if (
        _RAW_EXTENSION.fullmatch(extension)
        or _DATA_EXTENSION.fullmatch(extension)
        or file.size > limits.MAX_IMAGE_BYTES
    ):
        return False
    if (tree.remote or tree.is_tar) and _SIDECAR_EXTENSION.fullmatch(extension):  # There may be one for each image.
        return False
    try:
        with unreadable_on_failure(), tree.open(file) as stream:
            return is_image(stream)
    except UnreadableImageError:
        return False


def _of_one_kind(images: Sequence[File], extension: str) -> Sequence[File]:
    """Keep the images named KEY.`extension`, or all the images if none is named so.

    This chooses one image from each WebDataset sample that has several, such as KEY.left.jpg and KEY.right.jpg.
    """
    wanted = f".{extension.removeprefix('.')}"
    return [file for file in images if file.name == sample_key(file.name) + wanted] or images
