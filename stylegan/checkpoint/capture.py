"""The first half of a save: copy live objects from any device to a plain tree on the host, and check it."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from stylegan import parallel
from stylegan.checkpoint import objects
from stylegan.checkpoint.errors import NonFiniteError
from stylegan.errors import InputError, StyleGANError
from stylegan.io import arrays, trees

MAX_DEPTH = 100
FINITE_CHECK_ELEMENTS = 2**18

# optax keeps +inf in some fields until it has a value for them. Each row has fields that identify one kind of state,
# and those of them that may be infinite. They are matched by name, since nnx and state dicts drop optax's types.
_UNSET_IN_OPTAX = (
    ({"best_value", "plateau_count"}, {"best_value"}),
    ({"learning_rate", "value", "grad", "info"}, {"value"}),
    ({"num_linesearch_steps", "decrease_error"}, {"decrease_error", "curvature_error"}),
)


def take(entries: dict[str, Any], *, replicated: bool, independent: bool) -> dict[str, Any]:
    """Copy the entries to the host, as a tree of built-in containers, scalars and NumPy arrays.

    Args:
        entries: Values by name.
        replicated: Whether to keep only one copy of each leaf that has a device axis.
        independent: Whether the tree must be a true copy. If not, it may share memory with the caller's arrays.
    """
    tree = plain(entries)
    live = [leaf for _, leaf in trees.leaves(tree) if is_array(leaf)]
    if replicated:
        on_devices = {path: leaf for path, leaf in trees.leaves(tree) if parallel.has_device_axis(leaf)}
        check_replicas(on_devices, entries["step"])
    data = [jax.random.key_data(leaf) if parallel.is_key(leaf) else leaf for leaf in live]
    hosted = [np.asarray(array) for array in (parallel.unreplicate(data, copy=False) if replicated else data)]

    if independent:
        # What came from an accelerator is a copy already.
        shared = [i for i, array in enumerate(data) if _is_in_host_memory(array)]
        for i, copy in zip(shared, arrays.copy_all([hosted[i] for i in shared]), strict=True):
            hosted[i] = copy

    in_order = iter(hosted)

    def on_host(leaf: Any) -> Any:
        if parallel.is_key(leaf):
            return trees.KeyData(str(jax.random.key_impl(leaf)), next(in_order))
        return next(in_order) if is_array(leaf) else leaf

    return trees.map_leaves(on_host, tree)


def plain(entries: dict[str, Any]) -> dict[str, Any]:
    """Convert the entries to built-in containers and scalars. Arrays are not copied or moved off their devices."""
    return _plain(entries, "", depth=0)


def check_replicas(entries: dict[str, Any], step: int, *, between_hosts: bool = False) -> None:
    """Raise if an array differs between devices, since a checkpoint keeps only the first device's copy."""
    if entries and (bad := parallel.drifted(entries, between_hosts=between_hosts)):
        raise drift_error(bad, step)


def drift_error(paths: list[str], step: int) -> StyleGANError:
    others = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
    return StyleGANError(
        f"Step {step} was not saved: the replicas of {paths[0]}{others} have drifted apart. Either a device is "
        "faulty, or an update was not averaged over the devices. Earlier checkpoints are untouched."
    )


def check_finite(tree: dict[str, Any], allowed: Iterable[str]) -> None:
    """Raise NonFiniteError for a NaN or an infinity outside the `allowed` paths, since they mean divergence.

    Infinity is accepted in a Python float, such as an initial best score, and in a field that optax has not set yet.
    """
    unset = list(_unset_in_optax(tree, ""))
    bad = [
        path
        for path, leaf in trees.leaves(tree)
        if not (_is_finite(leaf) or trees.matches(path, allowed))
        and not (trees.matches(path, unset) and np.all(leaf > -math.inf))
    ]
    if bad:
        others = f" and {len(bad) - 1} more" if len(bad) > 1 else ""
        raise NonFiniteError(
            f"Step {tree['step']} was not saved: there is NaN or infinity in {bad[0]}{others}. "
            "Earlier checkpoints are untouched."
        )


def _unset_in_optax(tree: Any, path: str) -> Iterator[str]:
    """The paths of the fields in which an optax state may hold +inf."""
    if type(tree) not in trees.CONTAINERS:
        return
    children = trees.children(tree)
    for identifying, infinite in _UNSET_IN_OPTAX:
        if identifying <= children.keys():
            yield from (trees.join(path, name) for name in infinite)
    for key, child in children.items():
        yield from _unset_in_optax(child, trees.join(path, key))


def is_array(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | jax.Array)


def _is_in_host_memory(array: Any) -> bool:
    return isinstance(array, np.ndarray) or any(device.platform == "cpu" for device in array.sharding.device_set)


def _is_finite(leaf: Any) -> bool:
    if isinstance(leaf, float):
        return not math.isnan(leaf)
    if not isinstance(leaf, np.ndarray) or not (leaf.dtype.kind in "fc" or arrays.is_extended(leaf.dtype)):
        return True
    flat, stride = leaf.reshape(-1), FINITE_CHECK_ELEMENTS
    return all(np.isfinite(flat[start : start + stride]).all() for start in range(0, flat.size, stride))


def _plain(value: Any, path: str, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise InputError(f"Cannot save {path[:60]}...: it contains itself, or is nested over {MAX_DEPTH} deep.")
    if type(value) in trees.SCALARS:
        return value
    if type(value) in trees.CONTAINERS:
        items = trees.children(value).items()
        children = {_hashable(key, path): _plain(child, trees.join(path, key), depth + 1) for key, child in items}
        return trees.with_children(value, children)
    if type(value) in (set, frozenset):
        return type(value)(_hashable(member, path) for member in value)
    if isinstance(value, jax.Array):
        if value.is_deleted():
            raise InputError(f"Cannot save {path}: it was donated or deleted. Save the value that the step returned.")
        return value
    if isinstance(value, np.ndarray | np.generic):
        return _storable(value, path)
    if depth > 1 and objects.is_code(value):
        return None  # A restore takes it from the template. An entry that is only a function is refused below.
    if parts := objects.take_apart(value):
        return _plain(parts.state, path, depth + 1)
    raise InputError(
        f"Cannot save {path}, a {type(value).__name__}. A checkpoint holds arrays, plain data and objects made of "
        "them. Leave it out, or give its owner state_dict and load_state_dict methods."
    )


def _storable(value: np.ndarray | np.generic, path: str) -> Any:
    if isinstance(value, np.str_ | np.bytes_):
        return value.item()
    if isinstance(value, np.ma.MaskedArray):
        raise InputError(f"Cannot save {path}, a masked array. Save its data and its mask as two arrays.")
    if not arrays.is_storable(value.dtype):
        raise InputError(f"Cannot save {path}, an array of dtype {value.dtype}. Use numbers, booleans or text.")
    return np.asarray(value)


def _hashable(key: Any, path: str) -> Any:
    if isinstance(key, np.generic):
        key = key.item()
    if type(key) is tuple:
        return tuple(_hashable(part, path) for part in key)
    if type(key) not in trees.SCALARS:
        raise InputError(f"Cannot save {path}: the key {key!r} is not text, a number or a tuple of them.")
    return key
