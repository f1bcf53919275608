"""Setting JAX up for a run. Most of this has an effect only before JAX's first computation."""

import contextlib
import ctypes
import gc
import importlib.util
import logging
import os
import platform
import re
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from stylegan import hardware
from stylegan.errors import StyleGANError
from stylegan.locations import cache_dir

log = logging.getLogger(__name__)

# A jitted function, and example arguments to compile it for.
Program = tuple[Any, tuple[Any, ...]]
# Each CPU device holds a copy of the state, and XLA spreads a large operation over the spare cores anyway.
_MOST_CPU_DEVICES = 8
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from malloc.h
_CACHE_WARNING = "Error (reading|writing) persistent compilation cache entry for '(\\w*)"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_devices(groups: int, cores: int) -> int:
    """How many CPU devices to use: the largest divisor of `groups` that is at most `cores`, and at most 8.

    `groups` is the number of equal groups that a batch splits into.
    """
    return max(count for count in range(1, min(cores, _MOST_CPU_DEVICES) + 1) if groups % count == 0)


def start(groups: int, *, deterministic: bool = False, several_hosts: bool = False) -> None:
    """Set XLA's flags, and the number of CPU devices for a batch that splits into `groups` equal groups.

    The number of devices is left alone if the user has set it, or if JAX has already started.
    """
    if "JAX_TRACEBACK_IN_LOCATIONS_LIMIT" not in os.environ:
        jax.config.update("jax_traceback_in_locations_limit", 0)  # Do not note the Python stack of each operation.
    if deterministic:
        _set_flag("xla_gpu_deterministic_ops", "true")
        # XLA's cache of tuned kernels would return a choice that an ordinary run made by timing them.
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    if several_hosts:
        # Otherwise hosts tune kernels together, and would wait for ever for one that has the program in its cache.
        _set_flag("xla_gpu_shard_autotuning", "false")
    flags = os.environ.get("XLA_FLAGS", "")
    if jax.config.values["jax_num_cpu_devices"] < 0 and "xla_force_host_platform_device_count" not in flags:
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", cpu_devices(groups, cores()))


def compile_sooner() -> None:
    """Have the CPU's compiler optimise less, unless the user has set a level. Only narrow networks lose no speed."""
    has_plugin = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    is_on_cpu = jax.config.values["jax_platforms"] == "cpu" or not has_plugin
    if is_on_cpu and "xla_backend_optimization_level" not in os.environ.get("XLA_FLAGS", ""):
        # A step has a thousand small loops to compile, and spends its time in libraries' products and on memory.
        _set_flag("xla_backend_optimization_level", "1")
        _set_flag("xla_llvm_disable_expensive_passes", "true")


def start_sampling(groups: int) -> None:
    """Set JAX up for a command that only samples. GPU memory is allocated on demand, as a trainer may hold most."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    reuse_freed_memory()
    start(groups)
    cache_compilations()


def unused_accelerator() -> str | None:
    """A message if JAX is on the CPU of a machine that has an accelerator, unless the user chose the CPU."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if jax.default_backend() != "cpu" or jax.config.values["jax_platforms"] == "cpu" or hidden:
        return None
    if (build := hardware.jax_build()) == "cpu":
        broken = "NVIDIA's driver finds no GPU: see what nvidia-smi says. To choose the CPU, set JAX_PLATFORMS=cpu."
        return broken if hardware.nvidia_smi() else None
    if platform.system() == "Windows":
        return "JAX has no CUDA build for Windows, so install in WSL2. To choose the CPU, set JAX_PLATFORMS=cpu."
    name = "TPU" if build == "tpu" else f"GPU ({hardware.nvidia_gpus()[0].name})"
    return (
        f"JAX cannot use this machine's {name}. Install the build for it with `make setup ACCELERATOR={build}` or "
        f"`pip install 'jax[{build}]'`, and check it with `stylegan doctor`. To choose the CPU, set JAX_PLATFORMS=cpu."
    )


def check_accelerator(had_one: bool) -> None:
    """Warn if JAX cannot use this machine's accelerator. Raise an error instead if the run used one before.

    `had_one` says that it did. Such a run would make almost no progress on a CPU. If the user chose the CPU, or the
    machine has no accelerator, the run continues with a warning.
    """
    problem = unused_accelerator()
    if problem and had_one:
        raise StyleGANError(f"The run was on an accelerator, and is not continued on the CPU. {problem}")
    if problem:
        log.warning("Training on the CPU, which is far slower. %s", problem)
    elif had_one and jax.default_backend() == "cpu":
        log.warning("The run was on an accelerator, but goes on on the CPU, which is far slower.")


def _set_flag(name: str, value: str) -> None:
    if name not in (flags := os.environ.get("XLA_FLAGS", "")):
        os.environ["XLA_FLAGS"] = f"{flags} --{name}={value}".strip()


def reuse_freed_memory() -> None:
    """Make glibc's malloc keep large freed blocks for reuse, and not return them to the operating system.

    On a CPU, XLA allocates a program's working memory anew for each call. Faulting those pages in again costs up to a
    quarter of a step. Call this before any thread starts, since a thread's own heap cannot keep such blocks.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        for option, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
            mallopt(option, value)


def cache_compilations() -> None:
    """Turn on JAX's compilation cache on disk, unless the user has already set a folder for it.

    A preempted job starts many times, and would otherwise compile at each start.
    """
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    directory = cache_dir("xla")
    with contextlib.suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
        if os.access(directory, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(directory))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def compile_ahead(programs: Sequence[Program], advance: Callable[[int], None] = lambda _: None) -> None:
    """Compile jitted functions before their first call, on worker threads, while this thread traces the next one.

    This keeps the main thread free to run signal handlers, which it cannot do while it is inside the compiler.
    """
    # One compilation already keeps a few cores busy, and each takes hundreds of megabytes.
    compilers = ThreadPoolExecutor(max(cores() // 4, 1), thread_name_prefix="compiler")
    try:
        with _mending_the_cache(), _without_collecting_garbage():
            jobs = [compilers.submit(function.lower(*arguments).compile) for function, arguments in programs]
            for job in jobs:
                job.result()
                advance(1)
    finally:
        compilers.shutdown(wait=False, cancel_futures=True)


@contextlib.contextmanager
def _without_collecting_garbage() -> Iterator[None]:
    """Pause the garbage collector, which would scan the millions of objects that tracing makes again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def _mending_the_cache() -> Iterator[None]:
    """After the block, delete entries of the compilation cache that a kill or a full disk left half written.

    JAX would warn of them and compile again at every start, but never replace them.
    """
    began = time.time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", _CACHE_WARNING)
        yield
    is_ours = jax.config.values["jax_compilation_cache_dir"] == str(cache_dir("xla"))
    for warning in caught:
        if not (failure := re.match(_CACHE_WARNING, str(warning.message))):
            warnings.showwarning(warning.message, warning.category, warning.filename, warning.lineno)
        elif is_ours:
            with contextlib.suppress(OSError):
                # The warning names the function, but not which of its entries it is.
                entries = {entry: entry.stat() for entry in cache_dir("xla").glob(f"{failure[2]}-*-cache")}
                torn = [entry for entry, file in entries.items() if not file.st_size or file.st_mtime >= began - 1]
                for entry in torn or (entries if failure[1] == "reading" else ()):
                    entry.unlink()


@contextlib.contextmanager
def explaining_out_of_memory(advice: str) -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError, MemoryError) as error:
        text = str(error)
        if not (isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in text or "out of memory" in text.lower()):
            raise
        raise StyleGANError(f"Out of memory. {advice} ({text.partition(chr(10))[0]})") from error
