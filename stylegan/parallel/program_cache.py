"""Finding a compiled program in JAX's compilation cache without tracing it again.

JAX's cache is keyed by the lowered program, and tracing and lowering take most of a restart. An entry here is keyed by
what the tracing depends on, and holds JAX's key and the layout of the program's arguments and results. It cannot hold
the executable, as `jax.experimental.serialize_executable` would: a CPU executable that came from JAX's cache is
serialised without its machine code. So this file uses private parts of JAX.
"""

import contextlib
import functools
import io
import logging
import os
import pickle
import threading
import types
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax._src import compilation_cache
from jax._src.lib import xla_client

from stylegan import code_identity
from stylegan.io.atomic import write_atomically
from stylegan.locations import cache_dir
from stylegan.parallel.hosts import host_count

_VARIABLES = "XLA_FLAGS", "LIBTPU_INIT_ARGS", "FLAX_"  # how their names begin; JAX's own are in its config

Arguments = tuple[Any, ...]


def remembered(program: Any, *made_from: Any) -> Callable[..., Any]:
    """Let later processes run the jitted `program` without tracing it. `made_from` is its function and its options.

    On several hosts, and in a process that may have patched the package, `program` is returned as it is.
    """
    return Remembered(program, made_from) if code_identity.is_unpatched() and host_count() == 1 else program


class Remembered:
    """A jitted function for all of this host's devices, which is traced only if the cache has no entry for it."""

    def __init__(self, program: Any, made_from: Any) -> None:
        self._program, self._made_from = program, made_from
        self._compiled: dict[Any, jax.stages.Compiled] = {}

    def __call__(self, *arguments: Any) -> Any:
        return (self._compiled.get(_signature(arguments)) or self.lower(*arguments).compile())(*arguments)

    def lower(self, *arguments: Any) -> Any:
        """Trace the function unless it has an entry. The result's `compile()` does the rest, on any thread."""
        signature, latest = _signature(arguments), _listener()
        entry = _entry(self._made_from, signature)
        lowered = None if entry and os.access(entry, os.R_OK) else self._program.lower(*arguments)

        def load_or_compile() -> jax.stages.Compiled:
            compiled = _load(entry, arguments) if entry and not lowered else None
            if not compiled:
                traced = lowered or self._program.lower(*arguments)
                latest.key = None  # Tracing may have compiled other programs.
                compiled = traced.compile()
                if entry and latest.key:
                    _save(entry, latest.key, compiled, arguments)
            self._compiled[signature] = compiled
            return compiled

        return types.SimpleNamespace(compile=load_or_compile)


def _signature(arguments: Arguments) -> tuple[Any, tuple[Any, ...]]:
    leaves, structure = jax.tree.flatten(arguments)
    return structure, tuple((leaf.shape, leaf.dtype, getattr(leaf, "weak_type", False)) for leaf in leaves)


def _entry(made_from: Any, signature: tuple[Any, tuple[Any, ...]]) -> Path | None:
    """The file for this program, named by a hash of all that it depends on. None if some of that is unknown."""

    def nodes(structure: Any) -> Any:
        return structure.node_data(), [nodes(child) for child in structure.children()]

    (structure, shapes), devices = signature, jax.local_devices()
    variables = sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES))
    try:
        # The topology includes a CPU's instruction sets. A backend that cannot describe itself raises.
        machine = xla_client.get_topology_for_devices(devices).fingerprint(), devices[0].client.platform_version
        settings = repr((shapes, devices, machine, variables, sorted(jax.config.values.items())))
        return cache_dir("programs") / code_identity.digest(made_from, nodes(structure), settings)
    except (code_identity.UnknownCodeError, RecursionError, jax.errors.JaxRuntimeError):
        return None


def _save(entry: Path, key: str, compiled: Any, arguments: Arguments) -> None:
    first: Any = jax.tree.structure(arguments[0])

    def is_like_first(node: Any) -> bool:
        return bool(first == jax.tree.structure(node))

    # A step returns a state like its first argument. That holds functions, so the entry only marks its place.
    marks = jax.tree.map(is_like_first, compiled.out_info, is_leaf=is_like_first)
    unloaded, content = compiled._executable._unloaded_executable, io.BytesIO()
    places = {id(live): place for place, live in enumerate(_live_objects(unloaded.xla_executable))}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            return places.get(id(value))

    # From JAX 0.12 on, a program is passed its large constants as arguments.
    constants = [np.array(constant) for constant in compiled._params.const_args]
    Pickler(content).dump((unloaded, constants, jax.tree.leaves(compiled.args_info), marks))
    with contextlib.suppress(OSError):
        entry.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(entry, zlib.compress(f"{key}\n".encode() + content.getvalue()))


def _load(entry: Path, arguments: Arguments) -> jax.stages.Compiled | None:
    """The entry's program, or None if it or JAX's entry is missing or damaged. zlib's checksum covers both."""
    devices = jax.local_devices()
    try:
        content = io.BytesIO(zlib.decompress(entry.read_bytes()))
        key, on = content.readline().decode().strip(), xla_client.DeviceList(tuple(devices))
        executable, _ = compilation_cache.get_executable_and_time(key, None, devices[0].client, on)
    except Exception:  # JAX may compress with another library, and read through any file system.
        return None
    if executable is None:
        return None

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: int) -> Any:
            return _live_objects(executable)[place]

    unloaded, constants, inputs, marks = Unpickler(content).load()
    results = jax.tree.structure(jax.tree.map(lambda is_like_first: arguments[0] if is_like_first else 0, marks))
    inputs = jax.tree.unflatten(jax.tree.structure((arguments, {})), inputs)
    return jax.stages.Compiled(unloaded.load(), constants, inputs, results)


def _live_objects(executable: Any) -> list[Any]:
    """The parts of a program that belong to this process. An entry refers to them by their place in this list."""
    return [executable, jax.local_devices()[0].client, *jax.local_devices()]


@functools.cache
def _listener() -> threading.local:
    """An object whose `key` is that of this thread's latest look in JAX's cache, which JAX tells only to its log."""
    latest, logger = threading.local(), logging.getLogger("jax._src.compiler")
    shown_from = logger.getEffectiveLevel()

    def listen(record: logging.LogRecord) -> bool:
        if record.funcName in ("log_persistent_cache_hit", "log_persistent_cache_miss"):
            latest.key = tuple(record.args or ())[1]
        return record.levelno >= shown_from

    logger.addFilter(listen)
    logger.setLevel(logging.DEBUG)
    return latest
