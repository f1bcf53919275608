"""Removing the device axis from a pmapped script's values for `save_checkpoint`, and restoring it on loading.

After `jax.device_get` or `jnp.stack`, a replicated value is an ordinary array with one row for each device, and its
sharding does not show that. But a TrainState's `step` is then a vector, and its length is the number of devices.
"""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from stylegan import parallel
from stylegan.checkpoint import capture, placement, templates
from stylegan.io import trees
from stylegan.io.trees import Selection

logger = logging.getLogger(__name__)

EMA = "params_ema_G"
_STATES = "state_G", "state_D"
_RANKS = {"pl_mean": 0, "z_latent_anchors": 2}  # without a device axis


@dataclasses.dataclass
class Layout:
    """The values that `load_checkpoint` must not replicate. It is stored in the checkpoint's `meta`."""

    unreplicated: list[str] = dataclasses.field(default_factory=list)  # entries that the script keeps on one device
    per_device: list[str] = dataclasses.field(default_factory=list)  # paths of arrays with a row for each device


def without_device_axes(core: dict[str, Any], extras: dict[str, Any], step: int) -> tuple[dict[str, Any], Layout]:
    """Convert the entries to plain trees, and prepare their replicated arrays to be saved as one copy.

    Only an array in `extras` may differ between devices, and it then keeps its device axis. Also returns the `Layout`
    that loading needs.
    """
    plain, layout = capture.plain(core | extras), Layout()
    counters = [plain[name].get("step") for name in _STATES if isinstance(plain[name], dict)]
    counter = next((counter for counter in counters if np.ndim(counter) == 1), None)
    devices = parallel.local_device_count() if counter is None else len(counter)
    is_stacked = counter is not None and not parallel.has_device_axis(counter)

    def has_axis(name: str) -> bool:
        arrays = _arrays(plain[name])
        if counter is None or not arrays or any(array.shape[:1] != (devices,) for array in arrays):
            return False
        if name in _RANKS:
            return arrays[0].ndim == _RANKS[name] + 1
        if name == EMA:
            params = _arrays(plain["state_G"].get("params")) if isinstance(plain["state_G"], dict) else []
            return sorted(array.shape for array in arrays) != sorted(param.shape[1:] for param in params)
        return name in _STATES or is_stacked or all(map(_is_one_key_each, arrays))

    def first_row(path: str, leaf: Any, *, stacked: bool, may_differ: bool) -> Any:
        if not capture.is_array(leaf) or not (stacked or parallel.has_device_axis(leaf)):
            return leaf
        if parallel.has_device_axis(leaf) and not may_differ:
            return leaf  # The checkpointer compares these replicas on the devices.
        rows: Any = np.asarray(jax.random.key_data(leaf) if parallel.is_key(leaf) else leaf)
        if all(row.tobytes() == rows[0].tobytes() for row in rows[1:]):
            rows = rows[0, ...]
        elif may_differ:
            layout.per_device.append(path)
        else:
            raise capture.drift_error([path], step)
        return jax.random.wrap_key_data(rows, impl=jax.random.key_impl(leaf)) if parallel.is_key(leaf) else rows

    stacked = {name: name != "config" and has_axis(name) for name in plain}
    is_replicated = {name: stacked[name] or any(map(parallel.has_device_axis, _arrays(plain[name]))) for name in core}
    if is_replicated["state_G"] and not is_replicated[EMA]:
        layout.unreplicated.append(EMA)
    entries = {}
    for name, entry in plain.items():
        leaves = trees.leaves(entry, name)
        rows = iter([first_row(*leaf, stacked=stacked[name], may_differ=name in extras) for leaf in leaves])
        entries[name] = trees.map_leaves(lambda _: next(rows), entry)  # noqa: B023
    return entries, layout


def as_they_were(saved: dict[str, Any], layout: Layout, template: Mapping[str, Any]) -> placement.Placement:
    """Return a function that puts each array of `saved` back on the devices, as it was before saving.

    Arrays are replicated, except those that `layout` lists as unreplicated or as having one row per device.
    """
    on_host = [
        leaf
        for name in layout.unreplicated
        if not any(map(parallel.has_device_axis, jax.tree.leaves(template.get(name))))
        for _, leaf in trees.leaves(saved[name])
    ]
    dealt: list[Any] = []
    for path, leaf in trees.leaves(saved):
        if path in layout.per_device and (array := trees.array_in(leaf)) is not None:
            is_fit = len(array) == parallel.local_device_count()
            (dealt if is_fit else on_host).append(leaf)
            if not is_fit:
                logger.warning("%s has a row for each of %d devices, so it stays on the host.", path, len(array))
    on_host_ids, dealt_ids = set(map(id, on_host)), set(map(id, dealt))

    def place(leaf: Any, model: Any) -> Any:
        if id(leaf) in dealt_ids:
            return parallel.on_local_devices(lambda row: row)(placement.on_host(leaf, model))
        return (placement.on_host if id(leaf) in on_host_ids else placement.on_each_device)(leaf, model)

    return place


def unstacked(template: Mapping[str, Any], saved: dict[str, Any]) -> dict[str, Any]:
    """Remove the leading device axis from each template entry that matches the checkpoint only without it."""

    def one_row(leaf: Any) -> Any:
        return jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype) if capture.is_array(leaf) else leaf

    def fitted(name: str, model: Any) -> Any:
        if not templates.mismatches({name: model}, saved, Selection()):
            return model
        row = jax.tree.map(one_row, model)
        return model if templates.mismatches({name: row}, saved, Selection()) else row

    return {name: fitted(name, model) for name, model in template.items()}


def _arrays(entry: Any) -> list[Any]:
    return [leaf for _, leaf in trees.leaves(entry) if capture.is_array(leaf)]


def _is_one_key_each(array: Any) -> bool:
    """Whether this is one PRNG key for each device, typed or raw, as `jax.random.split(key, devices)` returns."""
    return array.ndim == 1 if parallel.is_key(array) else array.dtype == np.uint32 and array.shape[1:] == (2,)
