"""Devices and hosts. Only this module knows `pmap` and its leading device axis."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

Tree = TypeVar("Tree")
AXIS = "devices"


def is_main_process() -> bool:
    """Whether this is the process that writes files."""
    return jax.process_index() == 0


def replicate(tree: Tree) -> Tree:
    """Copy every leaf to each local device, behind a new leading axis."""
    devices = jax.local_devices()
    sharding = jax.NamedSharding(jax.sharding.Mesh(np.array(devices), (AXIS,)), jax.P(AXIS))

    def copy_out(leaf: Any) -> jax.Array:
        # A CPU device may adopt a host buffer, so each gets its own: a step overwrites its state in place.
        return jax.device_put(np.stack([np.asarray(leaf)] * len(devices)), sharding)

    return jax.tree.map(copy_out, tree)


def has_device_axis(leaf: Any) -> bool:
    """Whether `leaf` lies one row a device, as `replicate` and `pmap` leave it."""
    if not isinstance(leaf, jax.Array) or not isinstance(leaf.sharding, jax.NamedSharding):
        return False
    spec = leaf.sharding.spec
    return len(spec) > 0 and spec[0] is not None and leaf.shape[0] == leaf.sharding.num_devices


def unreplicate(tree: Tree) -> Tree:
    """Replace each replicated leaf by a NumPy copy of its first replica. Other leaves keep all their axes."""

    def first_replica(leaf: Any) -> Any:
        return np.array(leaf.addressable_shards[0].data)[0, ...] if has_device_axis(leaf) else leaf

    return jax.tree.map(first_replica, tree)


def on_devices(function: Callable[..., Any], donate: tuple[int, ...] = ()) -> Callable[..., Any]:
    """Compile `function` to run once on each device. Its arguments and results have a device axis."""
    return jax.pmap(function, axis_name=AXIS, donate_argnums=donate)
