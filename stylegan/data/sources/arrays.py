"""Images in NumPy arrays: a stack in an .npy or .npz file, or an .npy file for each image."""

import io
import logging
import struct
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stylegan.data import limits
from stylegan.data.decoding import UnreadableImageError
from stylegan.data.labels import Labels, labels_from_names, labels_from_numbers, no_labels
from stylegan.data.phrases import listed
from stylegan.data.sources.source import Names, Source, file_stamp
from stylegan.errors import InputError

log = logging.getLogger(__name__)

_IMAGE_KEYS = ("images", "image", "x", "x_train", "train_images", "data", "arr_0")
_LABEL_KEYS = ("labels", "label", "y", "y_train", "train_labels", "targets", "arr_1")
_ZIP_LOCAL_HEADER = struct.Struct("<26xHH")  # Ends with the lengths of the name and the extra field that follow it.


def open_arrays(path: Path, shown: str, want_labels: bool | None) -> Source:
    """Open an .npy or .npz file that holds an array of images. An .npz may also hold an array of labels.

    The images are memory-mapped, unless they are compressed.
    """
    stamp = f"{path.resolve()} {file_stamp(path.stat())}"
    try:
        stored, labels, class_names = _load(path, shown, want_labels)
    except (InputError, PermissionError):
        raise
    except MemoryError as error:
        raise InputError(f"{shown} is too large to unpack in memory. Save it with np.save or np.savez.") from error
    except Exception as error:  # NumPy parses the header as Python, so damage can raise nearly anything.
        raise InputError(f"{shown} is damaged, or is not a NumPy file of plain numbers: {error}") from error
    return array_source(stored, labels, class_names, shown, stamp)


def array_source(
    stored: NDArray[Any], labels: NDArray[Any] | None, class_names: list[str], shown: str, stamp: str
) -> Source:
    """Make a Source from an array of images and its labels.

    `shown` is its name in messages. `stamp` identifies the array's contents, and must change whenever they change.
    """
    images = _channels_last(stored)
    if images is None:
        raise InputError(
            f"{shown} holds {stored.dtype} of shape {stored.shape}, which is not a stack of images. Expected numbers "
            "of shape (count, height, width), with or without an axis of 1 to 4 channels, last or after the count."
        )
    limits.check(shown, len(images), limits.MAX_IMAGES, "images")
    limits.check(f"An image in {shown}", images.shape[1] * images.shape[2], limits.MAX_PIXELS, "pixels")
    return Source(
        path=shown,
        names=Names(len(images), "image {}".format),
        read=images.__getitem__,
        stamp=lambda index: f"{stamp} {index}",
        labels=_labels(labels, class_names, len(images), shown),
        typical_bytes=images[0].nbytes,
        place=stamp,
    )


def read_npy_image(content: bytes) -> NDArray[Any]:
    """Read a single image from the bytes of an .npy file. A damaged file may raise nearly any exception."""
    try:
        stored = np.lib.format.read_array(io.BytesIO(content))
    except MemoryError as error:
        raise UnreadableImageError("its header claims more than the file or the memory holds") from error
    images = _channels_last(stored[None])
    if images is None:
        advice = " If it is a stack of them, give the file itself as the data" if stored.ndim > 2 else ""
        raise UnreadableImageError(f"{stored.dtype} of shape {stored.shape} is not one image.{advice}".rstrip("."))
    return images[0]


def _load(path: Path, shown: str, want_labels: bool | None) -> tuple[NDArray[Any], NDArray[Any] | None, list[str]]:
    if not zipfile.is_zipfile(path) or path.suffix.lower() == ".npy":
        return np.lib.format.open_memmap(path, mode="r"), None, []
    with np.load(path) as archive:
        keys = {key.lower(): key for key in archive.files}
        image_key = archive.files[0] if len(keys) == 1 else _first_of(_IMAGE_KEYS, keys)
        if image_key is None:
            raise InputError(f"{shown} holds no array called images. It holds: {listed(archive.files) or 'nothing'}.")
        label_key = None if want_labels is False or len(keys) == 1 else _first_of(_LABEL_KEYS, keys)
        if want_labels is None and label_key is None and len(keys) > 1:
            log.warning(
                f"{shown} is used without labels: none of its arrays ({listed(archive.files)}) is called labels."
            )
        wanted = {f"{key}.npy" for key in (image_key, label_key, keys.get("class_names"))}
        members = [member for member in archive.zip.infolist() if member.filename in wanted]
        limits.check_expansion(shown, path.stat().st_size, sum(member.file_size for member in members))
        mapped = _map_member(path, archive.zip.getinfo(f"{image_key}.npy"))
        names = archive[keys["class_names"]].astype(str).ravel().tolist() if label_key and "class_names" in keys else []
        return archive[image_key] if mapped is None else mapped, archive[label_key] if label_key else None, names


def _first_of(wanted: tuple[str, ...], keys: Mapping[str, str]) -> str | None:
    return next((keys[key] for key in wanted if key in keys), None)


def _map_member(path: Path, member: zipfile.ZipInfo) -> NDArray[Any] | None:
    """Memory-map an uncompressed array inside an .npz, or return None if it cannot be mapped.

    NumPy itself maps only .npy files.
    """
    if member.compress_type != zipfile.ZIP_STORED:
        return None
    with path.open("rb") as file:
        file.seek(member.header_offset)
        file.seek(sum(_ZIP_LOCAL_HEADER.unpack(file.read(_ZIP_LOCAL_HEADER.size))), 1)
        if np.lib.format.read_magic(file) != (1, 0):
            return None
        shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
        if dtype.hasobject or 0 in shape:
            return None
        return np.memmap(path, dtype, "r", file.tell(), shape, "F" if fortran_order else "C")


def _channels_last(stored: NDArray[Any]) -> NDArray[Any] | None:
    """View an array of images as [n, height, width], or as [n, height, width, channels] with 2 to 4 channels.

    Returns None if its shape or dtype is not that of a stack of images.
    """
    images = np.asarray(stored)
    if images.ndim == 4 and images.shape[3] > 4 >= images.shape[1]:
        images = np.moveaxis(images, 1, 3)
    is_stack = images.ndim in (3, 4) and min(images.shape[1:3]) > 4 and max(images.shape[3:], default=1) <= 4
    if not is_stack or not images.size or images.dtype.kind not in "biuf":
        return None
    return images[..., 0] if images.shape[3:] == (1,) else images


def _labels(values: NDArray[Any] | None, class_names: list[str], count: int, shown: str) -> Labels:
    if values is None:
        return no_labels(count)
    if values.shape[:1] != (count,):
        raise InputError(f"{shown} holds {count:,} images, but labels of shape {values.shape}.")
    if values.shape[1:] == (1,) and values.dtype.kind != "f":  # Keras stores class numbers as a column.
        values = values[:, 0]
    if values.ndim == 1 and values.dtype.kind in "SU":
        return labels_from_names(
            [name.decode(errors="replace") if isinstance(name, bytes) else name for name in values.tolist()], shown
        )
    return labels_from_numbers(values, shown, class_names)
