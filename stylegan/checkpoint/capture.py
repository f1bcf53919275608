"""From live objects on any device to a plain tree on the host."""

import math
from collections.abc import Iterable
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


def take(entries: dict[str, Any], *, replicated: bool, independent: bool) -> dict[str, Any]:
    """The entries as a plain tree.

    Args:
        entries: Values by name.
        replicated: Whether leaves that have a device axis lose it.
        independent: Whether the tree must outlast the caller's next step. If not, it may share the caller's memory.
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
    """The entries in built-in containers and scalars, with their arrays still where they are."""
    return _plain(entries, "", depth=0)


def check_replicas(entries: dict[str, Any], step: int, *, between_hosts: bool = False) -> None:
    """Refuse replicas that differ, since a checkpoint keeps only the first."""
    if entries and (bad := parallel.drifted(entries, between_hosts=between_hosts)):
        raise drift_error(bad, step)


def drift_error(paths: list[str], step: int) -> StyleGANError:
    others = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
    return StyleGANError(
        f"Step {step} was not saved: the replicas of {paths[0]}{others} have drifted apart. Either a device is "
        "faulty, or an update was not averaged over the devices. Earlier checkpoints are untouched."
    )


def check_finite(tree: dict[str, Any], allowed: Iterable[str]) -> None:
    """Refuse NaN anywhere and infinity in arrays, outside the `allowed` paths.

    A Python float may be infinite, since that is how a best score starts.
    """
    bad = [path for path, leaf in trees.leaves(tree) if not _is_finite(leaf) and not trees.matches(path, allowed)]
    if bad:
        others = f" and {len(bad) - 1} more" if len(bad) > 1 else ""
        raise NonFiniteError(
            f"Step {tree['step']} was not saved: there is NaN or infinity in {bad[0]}{others}. "
            "Earlier checkpoints are untouched."
        )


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
