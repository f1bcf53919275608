"""The labels of a data set: a class or a vector for each image."""

import collections
import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stylegan.data import limits
from stylegan.data.phrases import listed
from stylegan.errors import InputError

_SHORTEST_WORD = 3
_SAMPLED_LABELS = 1024
_SAMPLED_VALUES = 1024 * 1024


@dataclasses.dataclass(frozen=True)
class Labels:
    values: NDArray[Any]
    """int64 [n] indices into `class_names`, or float32 [n, dim] vectors. Without labels, dim is 0."""
    class_names: tuple[str, ...] = ()
    vector_names: tuple[str, ...] = ()
    """What each number of a vector stands for, if that is known."""

    @property
    def dim(self) -> int:
        return len(self.class_names) or self.values.shape[1]

    def subset(self, indices: ArrayLike) -> "Labels":
        return dataclasses.replace(self, values=self.values[np.asarray(indices, np.intp)])

    def vectors(self, indices: ArrayLike) -> NDArray[np.float32]:
        """The labels at these indices, [..., dim]: one-hot for classes, and vectors as they were given."""
        chosen = self.subset(indices).values
        return (chosen[..., None] == np.arange(self.dim)).astype(np.float32) if self.class_names else chosen

    def sample(self) -> NDArray[np.float32] | None:
        """A fixed sample of up to 1,024 label vectors, from which generated images draw their labels.

        Returns None if the labels are classes, or if there are none.
        """
        if self.class_names or not self.dim:
            return None
        count = min(_SAMPLED_LABELS, _SAMPLED_VALUES // self.dim)
        if (np.count_nonzero(self.values, axis=1) == 1).all() and (self.values.max(axis=1) == 1).all():
            # One-hot vectors are really classes, so give each of them once, in order.
            return np.eye(self.dim, dtype=np.float32) if self.dim <= count else None
        return self.values[np.random.RandomState(0).permutation(len(self.values))[:count]]


def no_labels(count: int) -> Labels:
    return Labels(np.zeros((count, 0), np.float32))


def labels_from_names(names: Sequence[str], origin: str) -> Labels:
    """Class labels from each image's class name. `origin` names their source in error messages."""
    index = _numbered(names, origin)
    return Labels(np.array([index[name] for name in names], np.int64), tuple(index))


def labels_from_tags(tags: Sequence[Collection[str]], origin: str, names: Sequence[str] = ()) -> Labels:
    """Multi-hot labels from each image's tags. The vector follows the order of `names`, if they are given."""
    index = {name: number for number, name in enumerate(names)} or _numbered(itertools.chain(*tags), origin)
    limits.check(origin, len(tags) * len(index), limits.MAX_MULTI_HOT_VALUES, "pairs of an image and a class")
    values = np.zeros((len(tags), len(index)), np.float32)
    for vector, each in zip(values, tags, strict=True):
        vector[[index[name] for name in each]] = 1
    return Labels(values, vector_names=tuple(index))


def _numbered(names: Iterable[str], origin: str) -> dict[str, int]:
    """Map each class name to its index, in sorted order. If all the names are numbers, they are sorted by value."""
    classes = sorted(set(names))
    limits.check(origin, len(classes), limits.MAX_CLASSES, "classes")
    if all(re.fullmatch("[0-9]{1,100}", name) for name in classes):
        classes.sort(key=int)
    return {name: number for number, name in enumerate(classes)}


def lookalikes(classes: Iterable[str]) -> list[list[str]]:
    """Groups of names that differ only in case or punctuation, as `Rose` and `rose.` do. `A` and `a` do not count."""
    spellings = collections.defaultdict(list)
    for name in classes:
        letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))
        spellings[name if letters.isdecimal() or len(letters) < _SHORTEST_WORD else letters].append(name)
    return [names for names in spellings.values() if len(names) > 1]


def refuse_lookalikes(labels: Labels, origin: str, *, is_confirmed: bool | None) -> Labels:
    """Return the labels, but raise InputError if two names differ only in case or punctuation.

    They may be one class that was typed in two ways. `is_confirmed` skips the check.
    """
    if not is_confirmed and (alike := lookalikes(labels.class_names or labels.vector_names)):
        raise InputError(
            f"{origin} has classes that differ only in case or punctuation: "
            f"{listed(' and '.join(map(repr, names)) for names in alike)}. If they are one class, spell it one way. "
            "To keep them apart, set data.labels to true."
        )
    return labels


def labels_from_numbers(values: NDArray[Any], origin: str, class_names: Sequence[str] = ()) -> Labels:
    """Class labels from whole numbers [n], or vector labels from [n, dim]. `origin` names them in error messages."""
    if values.ndim not in (1, 2) or values.dtype.kind not in "biuf":
        raise InputError(f"{origin}: each label must be a class number or a flat list of numbers.")
    if not (np.abs(values.astype(np.float64)) <= np.finfo(np.float32).max).all():
        raise InputError(f"{origin}: a label is not a finite number.")
    if values.ndim == 2:
        limits.check(f"{origin}: a label", values.shape[1], limits.MAX_CLASSES, "numbers")
        return Labels(values.astype(np.float32))
    limit = len(class_names) or limits.MAX_CLASSES
    numbers = values.astype(np.float64)
    wrong = numbers[(numbers < 0) | (numbers >= limit) | (numbers % 1 != 0)]
    if wrong.size:
        raise InputError(
            f"{origin}: the label {wrong[0]:.10g} is not a class number, which is a whole number from 0 to "
            f"{limit - 1:,}. Give a continuous value as a vector, or set data.labels to false."
        )
    names = class_names or [str(number) for number in range(int(numbers.max()) + 1)]
    return Labels(numbers.astype(np.int64), tuple(names))
