"""The second half of a restore: check a saved tree against a template, then rebuild it as the template's types."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from stylegan import parallel
from stylegan.checkpoint import objects
from stylegan.checkpoint.errors import TemplateError
from stylegan.checkpoint.placement import Placement, as_numpy, on_host
from stylegan.io import trees
from stylegan.io.trees import ABSENT, CONTAINERS, KeyData, Selection

MAX_MISMATCHES_SHOWN = 20
NUMBERS = (bool, int, float)

# These entries describe a run. They are no part of its state, so they never go to a device.
DESCRIPTIONS = ("meta", "config")


def check(template: Mapping[str, Any], saved: dict[str, Any], selection: Selection, location: str) -> None:
    """Raise a TemplateError that lists every missing, extra or misshapen leaf of the entries in `template`."""
    if found := mismatches(template, saved, selection):
        shown, hidden = found[:MAX_MISMATCHES_SHOWN], len(found) - MAX_MISMATCHES_SHOWN
        lines = shown + ([f"and {hidden} more"] if hidden > 0 else [])
        raise TemplateError("\n  ".join([f"{location} does not fit what it is restored into:", *lines]))


def mismatches(template: Mapping[str, Any], saved: dict[str, Any], selection: Selection) -> list[str]:
    return [
        mismatch
        for name, model in template.items()
        for mismatch in _mismatches(model, saved.get(name, ABSENT), name, selection, strict=True)
    ]


def rebuild_entries(
    template: Mapping[str, Any], saved: dict[str, Any], selection: Selection, place: Placement
) -> dict[str, Any]:
    """Rebuild each saved entry as its template's type, or as a plain tree if it has none. Call `check` first."""
    return {
        name: _rebuild(template.get(name, ABSENT), entry, name, selection, as_numpy if name in DESCRIPTIONS else place)
        for name, entry in saved.items()
    }


def _mismatches(model: Any, saved: Any, path: str, selection: Selection, *, strict: bool) -> Iterator[str]:
    """Yield a message for each way in which `saved` does not fit the template `model`.

    Unless `strict`, arrays and containers may have any shape and length.
    """
    if saved is ABSENT:
        if not _is_left_out(model, path, selection):
            yield f"missing from the checkpoint: {path}"
    elif _is_array(model):
        if strict and not _fits(model, saved):
            yield _unlike(model, saved, path)
    elif type(model) in CONTAINERS:
        yield from _child_mismatches(model, saved, path, selection, strict=strict and not _is_data(model))
    elif objects.is_code(model):
        if strict and saved is not None:
            yield _unlike(model, saved, path)
    elif parts := _parts(model):
        if parts.fit == "at least" and type(saved) is dict:
            saved = {name: child for name, child in saved.items() if name in parts.state}
        if parts.fit in ("fields", "at least"):
            yield from _child_mismatches(parts.state, saved, path, selection, strict=True)
        else:
            yield from _mismatches(parts.state, saved, path, selection, strict=strict and parts.fit != "free")


def _child_mismatches(model: Any, saved: Any, path: str, selection: Selection, *, strict: bool) -> Iterator[str]:
    if type(saved) not in CONTAINERS:
        if strict:
            yield _unlike(model, saved, path)
        return
    expected, present = trees.children(model), trees.children(saved)
    for key, child in expected.items():
        if strict or key in present:
            yield from _mismatches(child, present.get(key, ABSENT), trees.join(path, key), selection, strict=strict)
    if strict:
        extra = [key for key, child in present.items() if key not in expected and child is not ABSENT]
        yield from (f"extra in the checkpoint: {trees.join(path, key)}" for key in extra)


def _fits(model: Any, saved: Any) -> bool:
    shapes = [model.shape, model.shape[1:]] if parallel.has_device_axis(model) else [model.shape]
    if type(saved) in NUMBERS:
        # A new TrainState's step is a Python int, and an array from the first update on.
        return () in shapes and not parallel.is_key(model) and np.can_cast(type(saved), model.dtype, "same_kind")
    if isinstance(saved, KeyData):
        saved = jax.eval_shape(functools.partial(on_host, saved, model))
    return _is_array(saved) and saved.shape in shapes and saved.dtype == model.dtype


def _unlike(model: Any, saved: Any, path: str) -> str:
    return f"{path} is {_describe(saved)} in the checkpoint, but {_describe(model)} is expected"


def _describe(value: Any) -> str:
    if isinstance(value, KeyData):
        return f"a {value.impl} key of shape {list(value.data.shape[:-1])}"
    if _is_array(value):
        return f"{value.dtype}{list(value.shape[1:] if parallel.has_device_axis(value) else value.shape)}"
    return "None" if value is None else f"a {type(value).__name__}"


def _rebuild(model: Any, saved: Any, path: str, selection: Selection, place: Placement) -> Any:
    """Rebuild `saved` with the types of the template `model`. What the selection leaves out keeps `model`'s value."""
    if parts := _parts(model):
        return parts.assemble(_rebuild(parts.state, saved, path, selection, place))
    if saved is ABSENT and type(model) in CONTAINERS:
        saved = trees.with_children(model, dict.fromkeys(trees.children(model), ABSENT))
    if type(saved) not in CONTAINERS:
        return _rebuild_leaf(model, saved, place)

    expected, present = trees.children(model) if type(model) in CONTAINERS else {}, dict(trees.children(saved))
    if type(saved) is dict:
        for key, child in expected.items():
            if key not in present and _is_left_out(child, trees.join(path, key), selection):
                present[key] = ABSENT
    rebuilt = {
        key: _rebuild(expected.get(key, ABSENT), child, trees.join(path, key), selection, place)
        for key, child in present.items()
    }
    return trees.with_children(saved, rebuilt)


def _rebuild_leaf(model: Any, saved: Any, place: Placement) -> Any:
    if saved is None and objects.is_code(model):
        return model
    if saved is ABSENT:
        if isinstance(model, np.ndarray | jax.Array):
            return place(model, model)
        return None if model is ABSENT else model
    if type(saved) in NUMBERS and _is_array(model) and _fits(model, saved):
        saved = np.asarray(saved, model.dtype)
    return saved if trees.array_in(saved) is None else place(saved, model)


def _is_left_out(model: Any, path: str, selection: Selection) -> bool:
    """Whether `only` or `ignore` excludes all of `model`, so that its absence from the checkpoint is no mismatch."""
    if parts := _parts(model):
        return _is_left_out(parts.state, path, selection)
    if type(model) in CONTAINERS and model:
        children = trees.children(model).items()
        return all(_is_left_out(child, trees.join(path, key), selection) for key, child in children)
    return not selection.wants(path)


def _is_array(model: Any) -> bool:
    return isinstance(model, np.ndarray | np.generic | jax.Array | jax.ShapeDtypeStruct) and not isinstance(model, str)


def _is_data(model: Any) -> bool:
    """Whether the template `model` is plain data, with no array or object.

    A saved value of that kind, such as a list of past losses, need not have the template's length.
    """
    return all(type(leaf) in (*trees.SCALARS, set, frozenset) for _, leaf in trees.leaves(model))


def _parts(model: Any) -> objects.Parts | None:
    is_plain = model is ABSENT or type(model) in CONTAINERS or _is_array(model) or _is_data(model)
    return None if is_plain else objects.take_apart(model)
