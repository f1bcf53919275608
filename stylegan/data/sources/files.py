"""Image files in a folder or a zip, labelled by their class folders or by a dataset.json."""

import collections
import logging
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from stylegan.data.decoding import UnreadableImageError, is_image, unreadable_on_failure
from stylegan.data.labels import Labels, labels_from_names, no_labels
from stylegan.data.phrases import counted, listed
from stylegan.data.sources import dataset_json
from stylegan.data.sources.source import Source
from stylegan.data.sources.trees import File, Tree, list_tree
from stylegan.errors import InputError

log = logging.getLogger(__name__)

_IMAGE_EXTENSION = re.compile(r"\.(jpe?g|jpe|jfif|mpo|a?png|webp|tiff?|bmp|gif|avif|hei[cf]|hif|p[bgpn]m|jp2)")
# Most camera raw files start as a TIFF does, and Pillow would read their thumbnail.
_RAW_EXTENSION = re.compile(r"\.(dng|cr[23]|nef|nrw|arw|sr[2fw]|orf|rw2|raf|pef|3fr|iiq)")
# NVIDIA's tool and FFHQ fill folders such as 00000 in turn, and cameras fill ones such as 100APPLE.
_OVERFLOW_FOLDER = re.compile(r"[0-9]{5}|[1-9][0-9]{2}[A-Z_][A-Z0-9_]{4}")
_SPLIT_FOLDERS = frozenset({"train", "training", "val", "valid", "validation", "test", "testing"})


def open_files(path: Path, want_labels: bool | None) -> Source:
    tree = list_tree(path)
    images: list[File] = []
    others: list[File] = []
    for file in tree.files:
        (images if _is_image_file(file, tree) else others).append(file)
    manifests = [file for file in others if posixpath.basename(file.name).lower() == dataset_json.NAME]
    ignored = collections.Counter(_extension(file) or "without extension" for file in set(others) - set(manifests))
    if not images:
        found = listed(f"{count:,} {extension}" for extension, count in sorted(ignored.items()))
        raise InputError(
            f"There are no images in {path}. JPEG, PNG, WebP, TIFF, BMP, GIF, AVIF and HEIC files are read."
            + (f" It holds only other files: {found}." if found else "")
        )

    names = [file.name for file in images]
    left_out = {}
    if want_labels is False:
        labels = no_labels(len(images))
    elif manifest := _manifest_of(names, manifests, path):
        labelled, labels = _manifest_labels(manifest, tree, names, path)
        left_out = dict.fromkeys(set(names) - set(labelled), f"it has no label in {manifest.name}")
        images = [file for file in images if file.name not in left_out]
    else:
        labels = _folder_labels(names, path, required=bool(want_labels))

    def read(index: int) -> bytes:
        with tree.open(images[index].stored_name) as stream:
            return stream.read()

    root = path.resolve()
    return Source(
        path=str(path),
        names=[file.name for file in images],
        read=read,
        stamp=lambda index: f"{root}/{images[index].stored_name} {images[index].stamp}",
        labels=labels,
        typical_bytes=sum(file.size for file in images) // len(images),
        left_out=left_out,
        ignored=ignored,
    )


def _extension(file: File) -> str:
    return posixpath.splitext(file.name)[1].lower()


def _is_image_file(file: File, tree: Tree) -> bool:
    """A file named as an image is one, and is reported if unreadable. Any other is one only if it looks like one."""
    extension = _extension(file)
    if _IMAGE_EXTENSION.fullmatch(extension):
        return True
    if _RAW_EXTENSION.fullmatch(extension):
        return False
    try:
        with unreadable_on_failure(), tree.open(file.stored_name) as stream:
            return is_image(stream)
    except UnreadableImageError:
        return False


def _shared_folder(names: Sequence[str]) -> str:
    """The deepest folder that holds all of the files, with its closing slash: empty, or what wraps them in a zip."""
    shared = posixpath.commonpath({posixpath.dirname(name) for name in names})
    return f"{shared}/" if shared else ""


def _manifest_of(names: Sequence[str], manifests: Sequence[File], path: Path) -> File | None:
    """The outermost dataset.json that has all the images beside or below it."""
    shared = _shared_folder(names)
    covering = [file for file in manifests if shared.startswith(_shared_folder([file.name]))]
    if manifests and not covering:
        raise InputError(
            f"{path / manifests[0].name} cannot label all of {path}, since some images lie outside its folder. "
            "Give that folder as the data, or set data.labels to false."
        )
    return min(covering, key=lambda file: len(file.name), default=None)


def _manifest_labels(manifest: File, tree: Tree, names: Sequence[str], path: Path) -> tuple[list[str], Labels]:
    try:
        with tree.open(manifest.stored_name) as stream:
            content = stream.read()
    except Exception as error:  # zipfile has a kind for each way that a member can be damaged.
        raise InputError(f"Cannot read {path / manifest.name}: {error}") from error
    return dataset_json.read_labels(content, path / manifest.name, posixpath.dirname(manifest.name), names)


def _folder_labels(names: Sequence[str], path: Path, *, required: bool) -> Labels:
    """Each image's class is its outermost folder, below any that wrap all the images or that name a split."""
    start = len(_shared_folder(names))
    folders = [name[start:].split("/")[:-1] for name in names]
    if {parts[0].lower() for parts in folders if parts} <= _SPLIT_FOLDERS:
        folders = [parts[1:] for parts in folders]
    classes = {parts[0] for parts in folders if parts}
    if len(classes) < 2 or (not required and all(map(_OVERFLOW_FOLDER.fullmatch, classes))):
        return no_labels(len(names))
    if loose := [name for name, parts in zip(names, folders, strict=True) if not parts]:
        problem = f"{path} has {counted(len(loose), 'image')} outside its class folders: {listed(loose)}."
        if required:
            raise InputError(f"{problem} Move each into one, or set data.labels to false.")
        log.warning(f"{problem} So the folders are not used as classes; move each image into one if they should be.")
        return no_labels(len(names))
    return labels_from_names([parts[0] for parts in folders])
