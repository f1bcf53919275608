"""A file for each image, in a folder, an archive or a bucket."""

import collections
import logging
import re
from collections.abc import Sequence

from stylegan.config.data import DataConfig
from stylegan.data import limits
from stylegan.data.decoding import Content, UnreadableImageError, is_image, unreadable_on_failure
from stylegan.data.phrases import listed, tallied
from stylegan.data.sources.arrays import read_npy_image
from stylegan.data.sources.labelling import find_labels, sample_key
from stylegan.data.sources.source import Source
from stylegan.data.sources.trees import File, Tree
from stylegan.errors import InputError

log = logging.getLogger(__name__)

_IMAGE_EXTENSION = re.compile(r"\.(jpe?g|jpe|jfif|mpo|a?png|webp|tiff?|bmp|gif|avif|hei[cf]|hif|p[bgpn]m|jp2)")
# Most camera raw files start as a TIFF does, and Pillow would read their thumbnail.
_RAW_EXTENSION = re.compile(r"\.(dng|cr[23]|nef|nrw|arw|sr[2fw]|orf|rw2|raf|pef|3fr|iiq)")
_DATA_EXTENSION = re.compile(r"\.(np[yz]|parquet|tar|t?gz|t?bz2?|t?xz|zip)")
_SIDECAR_EXTENSION = re.compile(r"\.(cls|jsonl?|txt|xml|csv)")
_MOST_IMAGES_A_SAMPLE = 8


def image_files(tree: Tree) -> list[File]:
    """A file named as an image is one, and is reported if unreadable. Any other is one only if it looks like one."""
    return [file for file in tree.files if _IMAGE_EXTENSION.fullmatch(file.extension) or _looks_like_image(file, tree)]


def open_files(tree: Tree, images: Sequence[File], config: DataConfig) -> Source:
    """`images` are image files, or .npy files that each hold an image."""
    if tree.is_tar:
        images = _one_a_sample(images, tree, config)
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

    names = [file.name for file in images]
    labelled = find_labels(tree, names, others, config)
    left_out = dict.fromkeys(set(names) - set(labelled.names), f"it has no label in {labelled.origin}")
    used = [file for file in images if file.name not in left_out]

    def read(index: int) -> Content:
        content = tree.read(used[index])
        return read_npy_image(content) if used[index].extension == ".npy" else content

    return Source(
        path=tree.shown,
        names=labelled.names,
        read=read,
        stamp=lambda index: f"{tree.root}/{used[index].stored_name} {used[index].stamp}",
        labels=labelled.labels,
        typical_bytes=sum(file.size for file in used) // len(used),
        left_out=left_out,
        ignored=_extensions(list(set(others) - set(labelled.files))),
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


def _one_a_sample(images: Sequence[File], tree: Tree, config: DataConfig) -> Sequence[File]:
    """A sample of a WebDataset may hold several images, such as KEY.jpg and KEY.mask.png."""
    keys = [sample_key(file.name) for file in images]
    kinds = [file.name[len(key) + 1 :] for file, key in zip(images, keys, strict=True)]
    wanted = (config.image_column or "").removeprefix(".")
    if wanted and wanted in kinds:
        return [file for file, kind in zip(images, kinds, strict=True) if kind == wanted]
    if 1 < len(set(kinds)) <= _MOST_IMAGES_A_SAMPLE and len(images) >= 1.5 * len(set(keys)):
        log.warning(
            f"The samples of {tree.shown} hold several images, and all are used. For one kind, set data.image_column "
            f"to one of: {listed(sorted(set(kinds)))}."
        )
    return images
