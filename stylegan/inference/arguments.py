"""Checking the arguments of the Python API. Each function raises an InputError that says what would work."""

import contextlib
import difflib
import logging
import math
import re
import reprlib
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, get_args

import jax
import numpy as np
from numpy.typing import ArrayLike

from stylegan.errors import InputError

log = logging.getLogger(__name__)

NoiseMode = Literal["const", "random", "none"]
Label = int | str | Sequence[int | str] | ArrayLike
LAST_SEED = 2**32 - 1
_NUMBER = re.compile(r"[0-9]{1,18}")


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


def checked_whole(name: str, number: Any, least: int, most: int | None = None) -> int:
    if not _is_whole(number) or number < least or (most is not None and number > most):
        span = f"from {least} {'up' if most is None else f'to {most}'}"
        raise InputError(f"{name} is {reprlib.repr(number)}. Give a whole number {span}.")
    return int(number)


def _is_whole(value: Any) -> bool:
    if isinstance(value, np.generic | np.ndarray | jax.Array):
        return value.ndim == 0 and value.dtype.kind in "iu"
    return isinstance(value, int) and not isinstance(value, bool)


def check_cutoff(cutoff: Any) -> None:
    if cutoff is not None:
        checked_whole("The truncation cutoff", cutoff, 0)


def style_mask(styles: Iterable[int] | None, count: int) -> np.ndarray:
    """A mask [count, 1] that is true for the chosen styles. None chooses all."""
    if styles is not None and not np.iterable(styles):
        raise InputError(f"The styles are {reprlib.repr(styles)}. Give a list or a range, such as range(4).")
    mask = np.full((count, 1), styles is None)
    for style in () if styles is None else styles:
        if not (_is_whole(style) and 0 <= style < count):
            raise InputError(f"There is no style {style}. This generator has the styles 0-{count - 1}.")
        mask[style] = True
    return mask


def check_noise_mode(noise_mode: Any) -> None:
    if noise_mode not in get_args(NoiseMode):
        raise InputError(f"{noise_mode!r} is not a noise mode. Use const, random or none.")


def check_shape(name: str, shape: Sequence[int], row: Sequence[int]) -> None:
    """Raise InputError unless `shape` is [N, *row] with N at least 1."""
    if tuple(shape[1:]) != tuple(row) or not shape[0]:
        needed = ", ".join(map(str, row))
        raise InputError(f"{name} has the shape {list(shape)}, but this generator needs [N, {needed}].")


def checked_numbers(name: str, values: Any) -> np.ndarray:
    if isinstance(values, jax.core.Tracer):
        raise InputError(
            f"{name} is being traced by JAX, but this method works on NumPy arrays. "
            "Under jax.grad or jax.jit, use apply_map, apply_w or apply."
        )
    with contextlib.suppress(TypeError, ValueError):
        numbers = np.asarray(values, np.float32)
        if np.isfinite(numbers).all():
            return numbers
    raise InputError(f"{name} must be an array of finite numbers.")


def checked_w(w: Any, num_styles: int, w_dim: int, name: str = "w") -> np.ndarray:
    numbers = checked_numbers(name, w)
    check_shape(name, numbers.shape, [num_styles, w_dim])
    return numbers


def checked_direction(direction: Any, num_styles: int, w_dim: int, name: str = "The direction") -> np.ndarray:
    """Check an edit direction and return it as [num_styles, w_dim], scaled so that its longest row has length 1.

    `direction` is one vector for all styles, or a row for each. Leading axes of length 1 are dropped.
    """
    rows = checked_numbers(name, direction)
    if rows.shape not in ((w_dim,), (1, w_dim), (1, 1, w_dim), (num_styles, w_dim), (1, num_styles, w_dim)):
        raise InputError(
            f"{name} has the shape {list(rows.shape)}, but this generator needs [{w_dim}] or [{num_styles}, {w_dim}]."
        )
    if not rows.any():
        raise InputError(f"{name} is all zeros, so it points nowhere.")
    rows = np.broadcast_to(rows.reshape(-1, w_dim), (num_styles, w_dim))
    return rows / np.linalg.norm(rows, axis=1).max()


def checked_params(params: Any, like: Mapping[str, Any]) -> dict[str, Any]:
    """Check that `params` has the same leaves and shapes as the tree `like`, and return it with NumPy leaves."""
    given, needed = (
        {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in jax.tree.leaves_with_path(tree)}
        for tree in (params, like)
    )
    advice = "Give a tree like generator.params, of a network with the same architecture."
    if missing := needed.keys() - given.keys():
        raise InputError(f"The params lack {min(missing)}. {advice}")
    if extra := given.keys() - needed.keys():
        raise InputError(f"The params have {min(extra)}, which is no part of this generator. {advice}")
    leaves = {name: checked_numbers(name, given[name]) for name in needed}
    for name, leaf in leaves.items():
        if leaf.shape != needed[name].shape:
            raise InputError(f"{name} has the shape {list(leaf.shape)}, not {list(needed[name].shape)}. {advice}")
    return jax.tree.unflatten(jax.tree.structure(like), leaves.values())


def checked_labels(
    label: Label | None, count: int, label_dim: int, names: Sequence[str], *, are_vectors: bool
) -> np.ndarray:
    """Convert a user's `label` to label vectors [count, label_dim].

    `label` is a class's name or number, a vector, or one of those for each row. `are_vectors` says that the network was
    trained on label vectors, so that a list of `label_dim` integers is read as one vector.
    """
    if not label_dim:
        if label is not None:
            raise InputError("This generator was trained without labels, so it has no classes. Leave the class out.")
        return np.zeros((count, 0), np.float32)
    if label is None:
        raise InputError("This generator is conditional. Give a label: a class's name or number, or a vector.")
    if isinstance(label, str) or not np.iterable(label):
        vectors = _spelt_label(label, label_dim, names)
    elif (classes := _listed_classes(label, count, label_dim, names, are_vectors)) is not None:
        spelt = {each: _spelt_label(each, label_dim, names) for each in set(classes)}
        vectors = checked_numbers("A label vector", [spelt[each] for each in classes])
    else:
        vectors = checked_numbers("A label vector", label)
    if vectors.shape not in ((label_dim,), (count, label_dim)):
        raise InputError(
            f"The label has the shape {list(vectors.shape)}. Give a class's name or number, a vector of "
            f"{label_dim} numbers, or either for each of the {count} images."
        )
    return np.broadcast_to(vectors, (count, label_dim))


def _listed_classes(
    label: Any, count: int, label_dim: int, names: Sequence[str], are_vectors: bool
) -> list[int | str] | None:
    """Return `label` as a list of class names or numbers, one for each row, or None if it holds label vectors."""
    if hasattr(label, "dtype") and (label.ndim != 1 or label.dtype.kind not in "iuUO"):
        return None
    items = label.tolist() if hasattr(label, "tolist") else list(label)
    if not all(isinstance(item, str) or _is_whole(item) for item in items):
        return None
    classes = [item if isinstance(item, str) else int(item) for item in items]
    numbers = [each for each in classes if isinstance(each, int)]
    could_be_a_vector = len(numbers) == len(classes) == label_dim
    if could_be_a_vector and are_vectors:
        return None
    if len(classes) == count:
        # A network that names no classes may have been trained on vectors of whole numbers, such as ages.
        are_classes = names or (label_dim > 1 and all(0 <= number < label_dim for number in numbers))
        return classes if are_classes or not could_be_a_vector else None
    if not could_be_a_vector:
        raise InputError(
            f"The label has {len(classes)} items for {count} image(s). "
            f"Give a class for each image, or a vector of {label_dim} numbers."
        )
    if names and max(numbers) > 1:
        log.warning("The label is read as one vector, since it has %d numbers for %d image(s).", label_dim, count)
    return None


def one_hot(classes: ArrayLike, label_dim: int) -> np.ndarray:
    return np.equal.outer(classes, np.arange(label_dim)).astype(np.float32)


def _spelt_label(label: Any, label_dim: int, names: Sequence[str]) -> np.ndarray:
    """The label vector for a class's name, its number, or text such as `0.5,0.5`. Text is tried as a name first."""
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
    if _NUMBER.fullmatch(text) and (index := _class_numbered(int(text), label_dim, names)) is not None:
        return one_hot(index, label_dim)
    shown = names if len(names) <= 20 else difflib.get_close_matches(text, names, n=5, cutoff=0)
    by_name = f", or a name such as {', '.join(shown)}" if shown else ""
    raise InputError(f"There is no class {text}. Give a number from 0 to {label_dim - 1}{by_name}.")


def _class_numbered(number: int, label_dim: int, names: Sequence[str]) -> int | None:
    """The index of the class that the user means by `number`, or None if there is no such class.

    The number may be an index, or a numeric class name such as `05`. Raises InputError if the two readings give
    different classes, as they do with class folders numbered from 1.
    """
    meant = [index for index, name in enumerate(names) if _NUMBER.fullmatch(name) and int(name) == number]
    meant += [number] if number < label_dim and number not in meant else []
    if len(meant) > 1:
        choices = " or ".join(repr(names[index]) for index in meant)
        raise InputError(
            f"The class {number} could be a name or an index from 0, and those are different classes here. "
            f"Give the name exactly, as text: {choices}."
        )
    return meant[0] if meant else None


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
