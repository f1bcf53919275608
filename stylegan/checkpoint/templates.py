"""From a plain tree back to live objects: first check it against a template, then rebuild."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from stylegan import parallel
from stylegan.checkpoint import objects, trees
from stylegan.checkpoint.errors import TemplateError
from stylegan.checkpoint.trees import ABSENT, CONTAINERS, KeyData, Selection

MAX_MISMATCHES_SHOWN = 20

# These entries describe a run. They are no part of its state, so they never go to a device.
DESCRIPTIONS = ("meta", "config")

# Takes an array or a key and the template's leaf for it, which may be ABSENT, and returns what the caller gets.
Placement = Callable[[Any, Any], Any]


def as_numpy(leaf: Any, model: Any) -> Any:
    """Start no JAX backend unless the template has a key: other keys come as their data."""
    return leaf.data if isinstance(leaf, KeyData) and not parallel.is_key(model) else on_host(leaf, model)


def on_host(leaf: Any, model: Any) -> Any:
    return jax.random.wrap_key_data(jnp.asarray(leaf.data), impl=leaf.impl) if isinstance(leaf, KeyData) else leaf


def on_each_device(leaf: Any, model: Any) -> Any:
    leaf = on_host(leaf, model)
    is_text_or_date = isinstance(leaf, np.ndarray) and leaf.dtype.kind in "SUMm"
    return leaf if is_text_or_date or parallel.has_device_axis(leaf) else parallel.replicate(leaf)


def like_template(leaf: Any, model: Any) -> Any:
    """Put each array where the one that it replaces is."""
    leaf = on_host(leaf, model)
    if leaf is model:
        return leaf
    if isinstance(model, jax.Array):
        if parallel.has_device_axis(model) and leaf.shape == model.shape[1:]:
            return parallel.replicate(leaf)
        return jax.device_put(leaf, model.sharding if model.committed else None)
    return leaf[()] if isinstance(model, np.generic) else leaf


def check(template: Mapping[str, Any], saved: dict[str, Any], selection: Selection, location: str) -> None:
    """Raise a TemplateError that lists every missing, extra or misshapen leaf of the entries in `template`."""
    found = [
        mismatch
        for name, model in template.items()
        for mismatch in _mismatches(model, saved.get(name, ABSENT), name, selection, strict=True)
    ]
    if found:
        shown, hidden = found[:MAX_MISMATCHES_SHOWN], len(found) - MAX_MISMATCHES_SHOWN
        lines = shown + ([f"and {hidden} more"] if hidden > 0 else [])
        raise TemplateError("\n  ".join([f"{location} does not fit what it is restored into:", *lines]))


def rebuild_entries(
    template: Mapping[str, Any], saved: dict[str, Any], selection: Selection, place: Placement
) -> dict[str, Any]:
    """Each saved entry in the form of its template, which `check` has passed, or plain if it has none."""
    return {
        name: _rebuild(template.get(name, ABSENT), entry, name, selection, as_numpy if name in DESCRIPTIONS else place)
        for name, entry in saved.items()
    }


def _is_array(model: Any) -> bool:
    return isinstance(model, np.ndarray | np.generic | jax.Array | jax.ShapeDtypeStruct) and not isinstance(model, str)


def _is_data(model: Any) -> bool:
    """Whether this holds no array or object. Such data, a history or a table of counts, may have any length."""
    return all(type(leaf) in (*trees.SCALARS, set, frozenset) for _, leaf in trees.leaves(model))


def _mismatches(model: Any, saved: Any, path: str, selection: Selection, *, strict: bool) -> Iterator[str]:
    if saved is ABSENT and (selection.is_everything or type(model) not in CONTAINERS or not model):
        parts = None if selection.is_everything or _is_array(model) else _parts(model)
        if parts:
            yield from _mismatches(parts.state, ABSENT, path, selection, strict=strict)
        elif selection.wants(path):
            yield f"missing from the checkpoint: {path}"
    elif _is_array(model):
        if strict and not _fits(model, saved):
            yield f"{path} is {_describe(saved)} in the checkpoint, but {_describe(model)} is expected"
    elif type(model) in CONTAINERS:
        strict = saved is ABSENT or (strict and not _is_data(model))
        yield from _container_mismatches(model, saved, path, selection, strict=strict)
    elif parts := _parts(model):
        if parts.fit == "at least" and type(saved) is dict:
            saved = {name: child for name, child in saved.items() if name in parts.state}
        if parts.fit != "free" and type(parts.state) is dict and not isinstance(model, dict):
            yield from _container_mismatches(parts.state, saved, path, selection, strict=True)
        else:
            yield from _mismatches(parts.state, saved, path, selection, strict=strict and parts.fit != "free")


def _container_mismatches(model: Any, saved: Any, path: str, selection: Selection, *, strict: bool) -> Iterator[str]:
    if saved is not ABSENT and type(saved) not in CONTAINERS:
        if strict:
            yield f"{path} is {_describe(saved)} in the checkpoint, but {_describe(model)} is expected"
        return
    expected, present = trees.children(model), {} if saved is ABSENT else trees.children(saved)
    for key, child in expected.items():
        if strict or key in present:
            yield from _mismatches(child, present.get(key, ABSENT), trees.join(path, key), selection, strict=strict)
    if strict:
        extra = [key for key, child in present.items() if key not in expected and child is not ABSENT]
        yield from (f"extra in the checkpoint: {trees.join(path, key)}" for key in extra)


def _parts(model: Any) -> objects.Parts | None:
    return None if model is ABSENT or type(model) in CONTAINERS or _is_data(model) else objects.take_apart(model)


def _fits(model: Any, saved: Any) -> bool:
    shapes = [model.shape, model.shape[1:]] if parallel.has_device_axis(model) else [model.shape]
    if type(saved) in (bool, int, float):
        # A new TrainState's step is a Python int, and an array from the first update on.
        return () in shapes and not parallel.is_key(model) and np.can_cast(type(saved), model.dtype, "same_kind")
    if isinstance(saved, KeyData):
        saved = jax.eval_shape(lambda: on_host(saved, model))
    return _is_array(saved) and saved.shape in shapes and saved.dtype == model.dtype


def _describe(value: Any) -> str:
    if isinstance(value, KeyData):
        return f"a {value.impl} key of shape {list(value.data.shape[:-1])}"
    if _is_array(value):
        return f"{value.dtype}{list(value.shape[1:] if parallel.has_device_axis(value) else value.shape)}"
    return "None" if value is None else f"a {type(value).__name__}"


def _rebuild(model: Any, saved: Any, path: str, selection: Selection, place: Placement) -> Any:
    """`saved` in the form of `model`. Whatever the selection leaves out keeps the model's value."""
    if model is ABSENT and saved is ABSENT:
        return None
    if not _is_array(model) and (parts := _parts(model)):
        return parts.assemble(_rebuild(parts.state, saved, path, selection, place))

    if type(saved) in CONTAINERS or (saved is ABSENT and type(model) in CONTAINERS):
        expected = trees.children(model) if type(model) in CONTAINERS else {}
        if saved is ABSENT:
            saved, present = model, dict.fromkeys(expected, ABSENT)
        else:
            present = dict(trees.children(saved))
        if type(saved) is dict:
            for key, child in expected.items():
                if key not in present and _is_left_out(child, trees.join(path, key), selection):
                    present[key] = ABSENT
        rebuilt = {
            key: _rebuild(expected.get(key, ABSENT), child, trees.join(path, key), selection, place)
            for key, child in present.items()
        }
        return trees.with_children(saved, rebuilt)

    if saved is ABSENT:
        return place(model, model) if isinstance(model, np.ndarray | jax.Array) else model
    if _is_array(model) and type(saved) in (bool, int, float) and _fits(model, saved):
        saved = np.asarray(saved, model.dtype)
    return saved if trees.array_in(saved) is None else place(saved, model)


def _is_left_out(model: Any, path: str, selection: Selection) -> bool:
    """Whether the selection is why the checkpoint has nothing here."""
    if selection.is_everything:
        return False
    if not _is_array(model) and (parts := _parts(model)):
        return _is_left_out(parts.state, path, selection)
    if type(model) in CONTAINERS and model:
        return all(
            _is_left_out(child, trees.join(path, key), selection) for key, child in trees.children(model).items()
        )
    return not selection.wants(path)
