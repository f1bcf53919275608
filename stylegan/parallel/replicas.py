"""Broadcasting a replicated state to all hosts, and checking that its replicas are still equal."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xxhash

from stylegan.parallel.devices import AXIS, Tree, has_device_axis, is_key, on_devices
from stylegan.parallel.hosts import host_count, on_every_host


def from_first_host(tree: Tree) -> Tree:
    """Broadcast host 0's tree to every host. Its leaves must be replicated 32-bit arrays."""
    return tree if host_count() == 1 else on_devices(_from_first_device, donate=(0,))(tree)


def _from_first_device(tree: Tree) -> Tree:
    # A sum of integers keeps every bit, even of a negative zero.
    is_first = jax.lax.axis_index(AXIS) == 0
    bits = jax.lax.psum(jax.tree.map(lambda leaf: leaf.view(jnp.uint32) * is_first, tree), AXIS)
    return jax.tree.map(lambda summed, leaf: summed.view(leaf.dtype), bits, tree)


def drifted(entries: Mapping[str, Any], *, between_hosts: bool = False) -> list[str]:
    """The entries whose replicas differ among this host's devices, or with `between_hosts` among all devices."""
    if (host_count() if between_hosts else jax.local_device_count()) == 1:
        return []
    evidence = {name: _evidence(entry) for name, entry in entries.items()}
    replicas = range(jax.local_device_count())
    digests = [{name: _digest(leaves, replica) for name, leaves in evidence.items()} for replica in replicas]
    if between_hosts:
        digests = [of_replica for of_host in on_every_host(digests) for of_replica in of_host]
    return [name for name in entries if len({of_replica[name] for of_replica in digests}) > 1]


def _evidence(tree: Any) -> list[jax.Array]:
    """The arrays to hash when comparing replicas: each replicated leaf on a CPU, or its checksums on an accelerator."""
    replicated = filter(has_device_axis, jax.tree.leaves(tree))
    leaves = (jax.random.key_data(leaf) if is_key(leaf) else leaf for leaf in replicated)
    return [leaf if _is_in_host_memory(leaf) else _checksums(leaf) for leaf in leaves]


def _is_in_host_memory(leaf: jax.Array) -> bool:
    return all(device.platform == "cpu" for device in leaf.devices())


@jax.jit
def _checksums(leaf: jax.Array) -> jax.Array:
    """One checksum for each replica of `leaf`.

    Each word is hashed with its index by a bijection, so changing any single word changes the checksum.
    """
    words = leaf.reshape(len(leaf), -1).view(f"uint{8 * min(leaf.dtype.itemsize, 4)}").astype(jnp.uint32)
    mixed = words + jnp.arange(words.shape[1], dtype=jnp.uint32) * np.uint32(0x9E3779B9)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):  # MurmurHash3's finaliser
        mixed = (mixed ^ mixed >> shift) * np.uint32(factor)
    return mixed.sum(axis=1, dtype=jnp.uint32)


def _digest(leaves: list[jax.Array], replica: int) -> str:
    digest = xxhash.xxh3_128()
    for shards in (leaf.addressable_shards for leaf in leaves):
        digest.update(np.ascontiguousarray(shards[replica % len(shards)].data).view(np.uint8).data)
    return digest.hexdigest()
