"""Reading MNIST's idx format, plain or gzipped: a file of images, with a file of labels beside it."""

import gzip
import math
import re
import struct
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stylegan.data import limits
from stylegan.data.phrases import listed
from stylegan.data.sources.arrays import array_source
from stylegan.data.sources.source import Source
from stylegan.data.sources.trees import File, Tree
from stylegan.errors import InputError

IMAGES = re.compile(r"images([-._])idx[34]([-._]ubyte(\.gz)?)\Z")
_UNSIGNED_BYTES = b"\0\0\x08"  # How an idx file of such values starts. Its next byte counts the dimensions.


def label_names(images: str) -> list[str]:
    """The possible names of the idx label file that goes with the image file named `images`."""
    name = IMAGES.sub(r"labels\1idx1\2", images).removesuffix(".gz")
    return [name, f"{name}.gz"]


def open_idx(tree: Tree, files: Sequence[File], shown: str, want_labels: bool | None) -> Source:
    """Open an idx file of images as a Source, with the labels from the file beside it.

    `files` are the idx image files in `tree`. If there are several, the training set is read, as in NVIDIA's tool.
    """
    chosen = files if len(files) == 1 else [file for file in files if "train" in file.name.rpartition("/")[2]]
    if len({file.name.removesuffix(".gz") for file in chosen}) != 1:
        raise InputError(f"{shown} holds several sets of images: {listed(file.name for file in files)}. Give one.")
    labels = [file for file in tree.files if want_labels is not False and file.name in label_names(chosen[0].name)]
    stamp = f"{tree.root}/{chosen[0].stored_name} {chosen[0].stamp}"
    shown = tree.locate(chosen[0])
    return array_source(_read(tree, chosen[0]), _read(tree, labels[0]) if labels else None, [], shown, stamp)


def _read(tree: Tree, file: File) -> NDArray[Any]:
    shown = tree.locate(file)
    try:
        with tree.open(file) as packed:
            stream = gzip.GzipFile(fileobj=packed) if file.extension == ".gz" else packed
            if stream.read(3) != _UNSIGNED_BYTES:
                raise ValueError("it does not start as one")
            [dimensions] = stream.read(1)
            shape = struct.unpack(f">{dimensions}I", stream.read(4 * dimensions))
            limits.check(shown, size := math.prod(shape), limits.MAX_UNPACKED_ARRAY_BYTES, "values")
            limits.check_expansion(shown, file.size, size)
            if len(values := stream.read(size + 1)) != size:
                raise ValueError(f"it does not hold the {size:,} values that its header states")
            return np.frombuffer(values, np.uint8).reshape(shape)
    except (ValueError, EOFError, struct.error, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{shown} is damaged, unfinished or no idx file of bytes: {error}.") from error
