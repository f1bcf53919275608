"""Devices and hosts. Only this package knows `pmap`, its leading device axis, and `jax.distributed`."""

from stylegan.parallel.devices import (
    AXIS,
    device_count,
    gather,
    has_device_axis,
    is_key,
    local_device_count,
    on_devices,
    on_local_devices,
    own_part,
    replicate,
    sample_indices,
    shard,
    total,
    unreplicate,
)
from stylegan.parallel.hosts import (
    host_count,
    host_index,
    host_share,
    is_main_process,
    join_hosts,
    on_every_host,
)

__all__ = [
    "AXIS",
    "device_count",
    "gather",
    "has_device_axis",
    "host_count",
    "host_index",
    "host_share",
    "is_key",
    "is_main_process",
    "join_hosts",
    "local_device_count",
    "on_devices",
    "on_every_host",
    "on_local_devices",
    "own_part",
    "replicate",
    "sample_indices",
    "shard",
    "total",
    "unreplicate",
]
