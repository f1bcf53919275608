"""From what a caller gave to arrays of the right shape, or an InputError that says what would work."""

import contextlib
import difflib
import math
import reprlib
import unicodedata
from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from stylegan.errors import InputError

NoiseMode = Literal["const", "random", "none"]
Label = int | str | ArrayLike
LAST_SEED = 2**32 - 1


def checked_seeds(seeds: Any) -> np.ndarray:
    if isinstance(seeds, str | bytes) or not np.iterable(seeds):
        raise InputError(f"The seeds are {reprlib.repr(seeds)}. Give a list or a range, such as [85] or range(8).")
    numbers = np.fromiter(map(_checked_seed, np.asarray(seeds) if hasattr(seeds, "shape") else seeds), np.int64)
    if not len(numbers):
        raise InputError("There are no seeds. Give at least one.")
    return numbers


def _checked_seed(seed: Any) -> int:
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or not 0 <= seed <= LAST_SEED:
        shown = f"An array of shape {list(seed.shape)}" if isinstance(seed, np.ndarray) else reprlib.repr(seed)
        raise InputError(f"{shown} is not a seed. A seed is a whole number from 0 to {LAST_SEED}.")
    return int(seed)


def checked_truncation(trunc: Any) -> float:
    with contextlib.suppress(TypeError, ValueError):
        if math.isfinite(trunc):
            return float(trunc)
    raise InputError(f"The truncation is {reprlib.repr(trunc)}. Give a number, usually from 0 to 1.")


def check_noise_mode(noise_mode: Any) -> None:
    if noise_mode not in get_args(NoiseMode):
        raise InputError(f"{noise_mode!r} is not a noise mode. Use const, random or none.")


def check_shape(name: str, shape: Sequence[int], row: Sequence[int]) -> None:
    """There must be one or more rows of the shape `row`."""
    if tuple(shape[1:]) != tuple(row) or not shape[0]:
        needed = ", ".join(map(str, row))
        raise InputError(f"{name} has the shape {list(shape)}, but this generator needs [N, {needed}].")


def checked_numbers(name: str, values: Any) -> np.ndarray:
    with contextlib.suppress(TypeError, ValueError):
        numbers = np.asarray(values, np.float32)
        if np.isfinite(numbers).all():
            return numbers
    raise InputError(f"{name} must be an array of finite numbers.")


def checked_labels(label: Label | None, count: int, label_dim: int, names: Sequence[str]) -> np.ndarray:
    """[count, label_dim], from a class's name or number, a label vector, or a vector for each row."""
    if not label_dim:
        if label is not None:
            raise InputError("This generator was trained without labels, so it has no classes. Leave the class out.")
        return np.zeros((count, 0), np.float32)
    if label is None:
        raise InputError("This generator is conditional. Give a label: a class's name or number, or a vector.")
    if isinstance(label, str) or not np.iterable(label):
        vectors = _spelt_label(label, label_dim, names)
    else:
        vectors = checked_numbers("A label vector", label)
    if vectors.shape not in ((label_dim,), (count, label_dim)):
        raise InputError(
            f"The label has the shape {list(vectors.shape)}. Give a class's name or number, a vector of "
            f"{label_dim} numbers, or a vector for each image, [{count}, {label_dim}]."
        )
    return np.broadcast_to(vectors, (count, label_dim))


def one_hot(classes: ArrayLike, label_dim: int) -> np.ndarray:
    return np.equal.outer(classes, np.arange(label_dim)).astype(np.float32)


def _spelt_label(label: Any, label_dim: int, names: Sequence[str]) -> np.ndarray:
    """The vector that a name, a number or a text such as `0.5,0.5` means. Text is a name before it is a number."""
    text = str(label)
    if isinstance(label, str):
        alike = [number for number, name in enumerate(names) if _folded(name) == _folded(text)]
        if text in names or len(alike) == 1:
            return one_hot(names.index(text) if text in names else alike[0], label_dim)
        if "|" in text:  # Several labels of one image, as a table spells them.
            return np.max([_spelt_label(name.strip(), label_dim, names) for name in text.split("|")], axis=0)
        if "," in text:
            with contextlib.suppress(InputError):
                return checked_numbers("A label vector", text.removesuffix(",").split(","))
    if text.isdecimal() and int(text) < label_dim:
        return one_hot(int(text), label_dim)
    shown = names if len(names) <= 20 else difflib.get_close_matches(text, names, n=5, cutoff=0)
    by_name = f", or a name such as {', '.join(shown)}" if shown else ""
    raise InputError(f"There is no class {text}. Give a number from 0 to {label_dim - 1}{by_name}.")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
