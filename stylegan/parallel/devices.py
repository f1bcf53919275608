"""Putting arrays on devices, and running a function on all of them."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from stylegan.parallel.hosts import host_count, host_index
from stylegan.parallel.program_cache import remembered

Tree = TypeVar("Tree")
AXIS = "devices"


def is_key(leaf: Any) -> bool:
    """Whether `leaf` is a typed PRNG key, or a `ShapeDtypeStruct` of one. NumPy cannot hold such a key."""
    is_jax = isinstance(leaf, jax.Array | jax.ShapeDtypeStruct)
    return is_jax and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


@functools.cache
def _one_row_each(devices: tuple[Any, ...]) -> jax.NamedSharding:
    """The sharding that splits an array's first axis across `devices`. Cached, as a restore needs it for every leaf."""
    return jax.NamedSharding(jax.sharding.Mesh(np.array(devices), (AXIS,)), jax.P(AXIS))


def replicate(tree: Tree, *, copy: bool = True) -> Tree:
    """Copy every leaf to each local device, adding a leading device axis.

    With `copy=False` and a single CPU device, the result may share the leaves' memory, so do not use them afterward.
    """
    devices = jax.local_devices()
    sharding = _one_row_each(tuple(devices))

    def copy_out(leaf: Any) -> jax.Array:
        if is_key(leaf):
            return jax.random.wrap_key_data(copy_out(jax.random.key_data(leaf)), impl=jax.random.key_impl(leaf))
        if not copy and len(devices) == 1:
            return jax.device_put(np.asarray(leaf)[None], sharding)
        # A CPU device may adopt a host buffer, so each gets its own: a step overwrites its state in place.
        return jax.device_put(np.stack([np.asarray(leaf)] * len(devices)), sharding)

    return jax.tree.map(copy_out, tree)


def has_device_axis(leaf: Any) -> bool:
    """Whether `leaf` has a leading axis with one row on each device, as the results of `replicate` and `pmap` do."""
    if not isinstance(leaf, jax.Array) or not isinstance(leaf.sharding, jax.NamedSharding):
        return False
    spec = leaf.sharding.spec
    return len(spec) > 0 and spec[0] is not None and leaf.shape[0] == leaf.sharding.num_devices


def unreplicate(tree: Tree, *, copy: bool = True) -> Tree:
    """Replace each replicated leaf by a NumPy copy of its first replica. Other leaves keep all their axes.

    Without `copy`, the result may be a view of a CPU device's memory, good only until the next step.
    """

    def first_replica(leaf: Any) -> Any:
        if not has_device_axis(leaf):
            return leaf
        if is_key(leaf):
            return jax.random.wrap_key_data(first_replica(jax.random.key_data(leaf)), impl=jax.random.key_impl(leaf))
        return np.array(leaf.addressable_shards[0].data, copy=copy or None)[0, ...]

    return jax.tree.map(first_replica, tree)


def on_devices(
    function: Callable[..., Any], donate: tuple[int, ...] = (), deterministic: bool = False
) -> Callable[..., Any]:
    """Compile `function` to run once on each device. Its arguments and results have a device axis."""
    if not deterministic or host_count() > 1:  # On several hosts, the flag was set before JAX started.
        return remembered(jax.pmap(function, axis_name=AXIS, donate_argnums=donate), function, AXIS, donate)
    # A compiler option works even if JAX started before the run did, as in a notebook.
    rows, options = _one_row_each(tuple(jax.local_devices())), {"xla_gpu_deterministic_ops": True}
    mapped = jax.pmap(function, axis_name=AXIS)
    program = jax.jit(mapped, in_shardings=rows, out_shardings=rows, donate_argnums=donate, compiler_options=options)
    return remembered(program, function, AXIS, donate, options)


def on_one_device(function: Callable[..., Any], device: Any, donate: tuple[int, ...] = ()) -> Callable[..., Any]:
    """Compile `function` for `device` alone, which may be of another platform. Its arguments have no device axis."""
    mesh = jax.sharding.Mesh(np.array([device]), (AXIS,))
    mapped = jax.shard_map(function, mesh=mesh, in_specs=jax.P(), out_specs=jax.P(), check_vma=False)
    return jax.jit(mapped, in_shardings=jax.NamedSharding(mesh, jax.P()), donate_argnums=donate)


def on_local_devices(function: Callable[..., Any], *, remember: bool = False) -> Callable[..., Any]:
    """Compile `function` to run once on each of this host's devices, so that no other host has to take part.

    With `remember`, a later command need not trace it again, as is always so with `on_devices`.
    """
    program = jax.pmap(function, devices=jax.local_devices())
    return remembered(program, function) if remember else program


def device_count() -> int:
    return jax.device_count()


def local_device_count() -> int:
    return jax.local_device_count()


def shard(tree: Tree, steps: int = 1) -> Tree:
    """Reshape [N, ...] host arrays to [devices, steps, size, ...]. Each accumulation step gets consecutive samples."""
    devices = jax.local_device_count()

    def deal(leaf: np.ndarray) -> np.ndarray:
        return leaf.reshape(steps, devices, len(leaf) // steps // devices, *leaf.shape[1:]).swapaxes(0, 1)

    return jax.tree.map(deal, tree)


def host_indices(steps: int, size: int) -> np.ndarray:
    """The indices in the global batch of this host's samples, in the order in which `shard` takes them."""
    indices = np.arange(steps * device_count() * size).reshape(steps, host_count(), -1)
    return indices[:, host_index()].reshape(-1)


def sample_indices(steps: int, size: int) -> jax.Array:
    """Inside `on_devices`: the indices in the global batch of this device's samples, as [steps, size]."""
    return jax.numpy.arange(steps * device_count() * size).reshape(steps, -1, size)[:, jax.lax.axis_index(AXIS)]


def total(tree: Tree) -> Tree:
    """Inside `on_devices`: the sum over all devices."""
    return jax.lax.psum(tree, AXIS)


def gather(x: jax.Array) -> jax.Array:
    """Inside `on_devices`: concatenate `x` from all devices along its first axis, in the order of the devices."""
    return jax.lax.all_gather(x, AXIS, tiled=True)


def own_part(x: jax.Array) -> jax.Array:
    """Inside `on_devices`: this device's rows of an array that holds the rows of all devices, as from `gather`."""
    return x.reshape(device_count(), -1, *x.shape[1:])[jax.lax.axis_index(AXIS)]
