"""Reading the training images of CIFAR-10 and CIFAR-100, in their Python or binary version, as a tar or unpacked.

The Python version is made of pickles. No class or function that a pickle names is imported or called: NumPy's arrays
are rebuilt here from their bytes, and any other object is refused.
"""

import io
import pickle
import posixpath
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stylegan.data import limits
from stylegan.data.sources.arrays import array_source
from stylegan.data.sources.source import Source
from stylegan.data.sources.trees import File, Tree
from stylegan.errors import InputError, StyleGANError

_BATCH = re.compile(r"(.*/)?data_batch_[0-9]+(\.bin)?|(.*/)?cifar-100[^/]*/train(\.bin)?")
_NAME_FILES = "batches.meta", "meta", "batches.meta.txt", "fine_label_names.txt"
_SHAPE = 3, 32, 32
_IMAGE_BYTES = 3 * 32 * 32


def cifar_batches(tree: Tree) -> list[File]:
    has_meta = {posixpath.dirname(file.name) for file in tree.files if posixpath.basename(file.name) in _NAME_FILES}
    return [
        file
        for file in tree.files
        if _BATCH.fullmatch(file.name) or (file.name in ("train", "train.bin") and "" in has_meta)
    ]


def open_cifar(tree: Tree, batches: Sequence[File], shown: str, want_labels: bool | None) -> Source:
    folder = posixpath.dirname(batches[0].name)
    if any(posixpath.dirname(file.name) != folder for file in batches):
        raise InputError(
            f"{shown} holds several copies or versions of CIFAR. Give the folder of one, such as {folder}."
        )
    limits.check(shown, sum(file.size for file in batches), limits.MAX_UNPACKED_ARRAY_BYTES, "bytes")
    name_files = [file for file in tree.files if file.name in [posixpath.join(folder, name) for name in _NAME_FILES]]
    parts, names = [], []
    for file in [*batches, *name_files[:1]]:
        try:
            if file in batches:
                parts.append(_batch(file, tree.read(file)))
            else:
                names = _class_names(file, tree.read_labels(file))
        except (StyleGANError, MemoryError):
            raise
        except Exception as error:  # A damaged pickle can raise nearly anything.
            raise InputError(f"{tree.locate(file)} is damaged, or is not a file of CIFAR: {error}.") from error
    images, labels = (np.concatenate(each) for each in zip(*parts, strict=True))
    stamp = f"{tree.root} {[(file.stored_name, file.stamp) for file in batches]}"
    return array_source(images, None if want_labels is False else labels, names, shown, stamp)


def _batch(file: File, content: bytes) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    """Parse one CIFAR batch file into its images [n, 3, 32, 32] and their class numbers."""
    if file.extension == ".bin":
        label_bytes = 1 if "data_batch" in file.name else 2  # CIFAR-100 has a coarse class before the fine one.
        rows = np.frombuffer(content, np.uint8).reshape(-1, label_bytes + _IMAGE_BYTES)
        return rows[:, label_bytes:].reshape(-1, *_SHAPE), rows[:, label_bytes - 1]
    batch = _unpickled(content)
    labels = np.array([int(label) for label in batch["labels" if "labels" in batch else "fine_labels"]])
    return np.frombuffer(batch["data"].content, np.uint8).reshape(len(labels), *_SHAPE), labels


def _class_names(file: File, content: bytes) -> list[str]:
    if file.extension == ".txt":
        return content.decode().split()
    meta = _unpickled(content)
    return [_text(name) for name in meta.get("label_names") or meta["fine_label_names"]]


def _unpickled(content: bytes) -> dict[str, Any]:
    return {_text(key): value for key, value in _Unpickler(io.BytesIO(content), encoding="bytes").load().items()}


def _text(value: bytes | str) -> str:
    return value if isinstance(value, str) else value.decode()


class _Array:
    """Replaces a NumPy array during unpickling, and keeps only the array's raw bytes."""

    def __init__(self, *arguments: Any) -> None:
        self.content = arguments[0]  # Protocol 5 gives the bytes here, and earlier ones in the state.
        self._check_order(arguments[3:] == ("F",))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        *_, is_fortran, self.content = state
        self._check_order(is_fortran)

    @staticmethod
    def _check_order(is_fortran: bool) -> None:
        if is_fortran:
            raise pickle.UnpicklingError("its array is stored column by column")


class _Dtype:
    def __init__(self, name: bytes | str, *_: Any) -> None:
        if _text(name) != "u1":
            raise pickle.UnpicklingError(f"it holds an array of {_text(name)}, and not of bytes")

    def __setstate__(self, state: Any) -> None:
        """Ignore the pickled state of the dtype, since uint8 has no byte order or fields."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            return _Dtype if name == "dtype" else _Array
        if (module, name) == ("_codecs", "encode"):  # How Python 3 writes bytes in protocol 2.
            return lambda text, _: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is never loaded")
