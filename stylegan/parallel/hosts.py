"""Exchanging values between hosts. With one host, each function returns at once.

Every host must make the same calls in the same order, since each call waits for all of them.
"""

import functools
import json
from collections.abc import Callable
from typing import Any, ParamSpec

import jax
import numpy as np
from jax.experimental import multihost_utils

Arguments = ParamSpec("Arguments")


def host_count() -> int:
    return jax.process_count() if jax.distributed.is_initialized() else 1


def host_index() -> int:
    return jax.process_index() if jax.distributed.is_initialized() else 0


def is_main_process() -> bool:
    """Whether this is the process that writes files."""
    return host_index() == 0


def first_host_only(action: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Decorate `action` so that it runs on host 0 and does nothing on the others, which do not wait for it."""

    @functools.wraps(action)
    def guarded(*arguments: Arguments.args, **named: Arguments.kwargs) -> None:
        if is_main_process():
            action(*arguments, **named)

    return guarded


def host_share(count: int) -> range:
    """This host's consecutive part of `count` items. The hosts' parts differ in length by one at most."""
    return range(count * host_index() // host_count(), count * (host_index() + 1) // host_count())


def join_hosts(rows: np.ndarray) -> np.ndarray:
    """Concatenate every host's `rows`, in host order.

    Hosts may have different numbers of rows, but all rows must have the same shape and dtype.
    """
    if host_count() == 1:
        return rows
    parts = _all_bytes(rows.tobytes())
    return np.frombuffer(b"".join(parts), rows.dtype).reshape(-1, *rows.shape[1:])


def on_every_host(value: Any) -> list[Any]:
    """Gather `value` from every host into a list, in host order. It must be serialisable as JSON."""
    if host_count() == 1:
        return [value]
    return [json.loads(part) for part in _all_bytes(json.dumps(value).encode())]


def on_first_host(function: Callable[[], Any]) -> Any:
    """Call `function` on host 0 alone, and return its result on every host. The result must be serialisable as JSON."""
    return on_every_host(function() if is_main_process() else None)[0]


def _all_bytes(content: bytes) -> list[bytes]:
    lengths = multihost_utils.process_allgather(np.array([len(content)], np.uint32), tiled=True).tolist()
    # Each message size compiles a new program, so pad to a power of two.
    padded = content.ljust(max(1 << max(lengths).bit_length(), 2**13), b"\0")
    rows = multihost_utils.process_allgather(np.frombuffer(padded, np.uint8))
    return [row[:length].tobytes() for row, length in zip(rows, lengths, strict=True)]
