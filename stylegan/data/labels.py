"""The labels of a data set: a class or a vector for each image."""

import collections
import dataclasses
import logging
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stylegan.data.phrases import listed
from stylegan.errors import InputError

log = logging.getLogger(__name__)

_MAX_CLASSES = 100_000  # A larger number is an identifier, and its one-hot vectors would fill the memory.


@dataclasses.dataclass(frozen=True)
class Labels:
    values: NDArray[Any]
    """int64 [n] indices into `class_names`, or float32 [n, dim] vectors. Without labels, dim is 0."""
    class_names: tuple[str, ...] = ()

    @property
    def dim(self) -> int:
        return len(self.class_names) or self.values.shape[1]

    def subset(self, indices: ArrayLike) -> "Labels":
        return Labels(self.values[np.asarray(indices, np.intp)], self.class_names)

    def vectors(self, indices: ArrayLike) -> NDArray[np.float32]:
        """[..., dim]: one-hot for classes, and vectors as they were given."""
        chosen = self.subset(indices).values
        return (chosen[..., None] == np.arange(self.dim)).astype(np.float32) if self.class_names else chosen


def no_labels(count: int) -> Labels:
    return Labels(np.zeros((count, 0), np.float32))


def labels_from_names(names: Sequence[str]) -> Labels:
    """Classes in sorted order, by number if all are numbers, so that a folder called 10 is class 10."""
    classes = sorted(set(names))
    if all(re.fullmatch("[0-9]+", name) for name in classes):
        classes.sort(key=int)
    _warn_of_lookalikes(classes)
    index = {name: number for number, name in enumerate(classes)}
    return Labels(np.array([index[name] for name in names], np.int64), tuple(classes))


def _warn_of_lookalikes(classes: Sequence[str]) -> None:
    """`Rose` beside `rose.` is probably a slip, but `A` and `a` may well be two classes, so they are not merged."""
    spellings = collections.defaultdict(list)
    for name in classes:
        letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))
        spellings[letters or name].append(name)
    if alike := [" and ".join(map(repr, names)) for names in spellings.values() if len(names) > 1]:
        log.warning(f"Class names that differ only in case or punctuation stay separate classes: {listed(alike)}.")


def labels_from_numbers(values: NDArray[Any], origin: str, class_names: Sequence[str] = ()) -> Labels:
    """Classes from whole numbers [n], or vectors from [n, dim]. `origin` says in a message where they came from."""
    if values.ndim not in (1, 2) or values.dtype.kind not in "biuf":
        raise InputError(f"{origin}: each label must be a class number or a flat list of numbers.")
    if not (np.abs(values.astype(np.float64)) <= np.finfo(np.float32).max).all():
        raise InputError(f"{origin}: a label is not a finite number.")
    if values.ndim == 2:
        return Labels(values.astype(np.float32))
    limit = len(class_names) or _MAX_CLASSES
    numbers = values.astype(np.float64)
    wrong = numbers[(numbers < 0) | (numbers >= limit) | (numbers % 1 != 0)]
    if wrong.size:
        raise InputError(
            f"{origin}: the label {wrong[0]:.10g} is not a class number, which is a whole number from 0 to "
            f"{limit - 1:,}. Give a continuous value as a vector, or set data.labels to false."
        )
    names = class_names or [str(number) for number in range(int(numbers.max()) + 1)]
    return Labels(numbers.astype(np.int64), tuple(names))
