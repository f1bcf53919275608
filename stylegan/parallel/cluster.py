"""Joining the other hosts with `jax.distributed`, and leaving them so that none waits for ever.

A host that cannot go on posts its message and exit status in JAX's key-value store, which the others watch. They all
then exit at once, since JAX's orderly shutdown waits for every host, and some may be stuck in an all-reduce.
"""

import contextlib
import functools
import ipaddress
import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from typing import NoReturn

import jax
import jax.extend.backend
from jax._src import distributed, xla_bridge
from jax._src.lib import _jax

from stylegan.config.schema import DistributedConfig
from stylegan.console import console, say_at_once
from stylegan.errors import InputError, StyleGANError
from stylegan.parallel.hosts import on_every_host

_FAREWELL = "stylegan/farewell"
_WATCH_SECONDS = 0.25
# JAX aborts every process once the coordinator is gone, so the coordinator waits for the others to print the error.
_LINGER_SECONDS = 2
_LINK_ERRORS = "gloo", "nccl", "connection", "socket closed", "coordination", "unavailable"
_leaving = threading.RLock()
_statuses: list[int] = []


@contextlib.contextmanager
def joined(settings: DistributedConfig) -> Iterator[None]:
    """Join the cluster for the length of a `with` block.

    An error on one host ends the process on all of them, with that error's message and exit status.
    """
    _join(settings)
    done = threading.Event()
    watcher = threading.Thread(target=_watch, args=(done,), name="cluster watcher", daemon=True)
    watcher.start()
    try:
        on_every_host("here")  # Open the connections now, since opening them times out if a host is busy.
        yield
        on_every_host("done")
    except StyleGANError as error:
        leave(error.exit_status, f"Error: {error}")
    except Exception as error:
        if not any(word in str(error).lower() for word in _LINK_ERRORS):
            console.print_exception()
            leave(1, f"Error: {error!r}")
        _follow_farewell()
        cause = str(error).partition("\n")[0]
        leave(1, f"Error: Another host has died, or its link has failed. Run the commands again to resume. ({cause})")
    done.set()
    watcher.join()
    jax.distributed.shutdown()


def leave(status: int, message: str) -> NoReturn:
    """End the process on every host."""
    with contextlib.suppress(Exception):  # The coordinator may be gone, or another host may have posted first.
        farewell = json.dumps([jax.process_index(), status, message])
        distributed.global_state.client.key_value_set(_FAREWELL, farewell)  # type: ignore[union-attr]
    _end(status, message)


def _watch(done: threading.Event) -> None:
    while not done.wait(_WATCH_SECONDS):
        _follow_farewell()


def _follow_farewell() -> None:
    try:
        rank, status, message = json.loads(distributed.global_state.client.key_value_try_get(_FAREWELL))  # type: ignore[union-attr]
    except jax.errors.JaxRuntimeError:
        return
    if rank != jax.process_index():
        _end(status, f"Host {rank} has left. {message}")


def _end(status: int, message: str) -> NoReturn:
    _leaving.acquire()  # Never released, so the first thread decides the message and the status.
    _statuses.append(status)
    if len(_statuses) > 1:  # A signal has interrupted that thread.
        os._exit(_statuses[0])
    say_at_once(message)
    if distributed.global_state.service is not None:
        time.sleep(_LINGER_SECONDS)
    os._exit(status)


def _join(settings: DistributedConfig) -> None:
    """Connect this process to the other hosts with `jax.distributed`.

    The waiting happens on another thread, so that this one can handle a signal and enforce the time limit.
    """
    if xla_bridge.backends_are_initialized():
        raise InputError(
            "JAX has already started in this process. Train on several hosts before anything else uses it."
        )
    jax.config.update("jax_enable_preemption_service", False)  # It would take over the SIGTERM handler.
    host, _, port = (settings.coordinator or "").rpartition(":")
    is_local = _is_loopback(host)
    if settings.rank == 0 and not settings.detect:
        _check_port(host if is_local else "", int(port))
    options = {
        "coordinator_address": settings.coordinator,
        "coordinator_bind_address": settings.coordinator if is_local else None,
        "initialization_timeout": 2 * settings.timeout_seconds,  # JAX's own limit aborts, so ours comes first.
        "heartbeat_timeout_seconds": settings.timeout_seconds,
        "shutdown_timeout_seconds": settings.timeout_seconds,
    }
    if not settings.detect:
        options |= {"num_processes": settings.processes, "process_id": settings.rank}
        options |= {"cluster_detection_method": "deactivate"}
    outcome: Future[None] = Future()

    def initialize() -> None:
        try:
            outcome.set_result(jax.distributed.initialize(**options))  # type: ignore[arg-type]
        except Exception as error:
            outcome.set_exception(error)

    console.print("Waiting for the other hosts.")
    threading.Thread(target=initialize, name="cluster joiner", daemon=True).start()
    try:
        outcome.result(settings.timeout_seconds)
    except TimeoutError:
        where = distributed.global_state.coordinator_address or "the coordinator"
        _end(
            1,
            f"Error: Not every host arrived at {where} within {settings.timeout_seconds} s. Start each rank once, "
            "check that it can reach that address, or raise distributed.timeout_seconds.",
        )
    except ValueError as error:
        raise InputError(
            f"distributed.detect found no Slurm job, TPU pod or Open MPI launch ({error}) "
            "Give distributed.coordinator, processes and rank in its place."
        ) from None
    if is_local:
        _keep_links_on(host)
    if jax.default_backend() == "cpu":
        # JAX lets only process 0 write the compilation cache, but each CPU host needs programs of its own.
        distributed.global_state.process_id = 0


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def _check_port(host: str, port: int) -> None:
    """Refuse a port that this host cannot listen on, since JAX would crash on it."""
    try:
        family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
        socket.create_server((host.strip("[]"), port), family=family).close()
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another distributed.coordinator."
        ) from None


def _keep_links_on(host: str) -> None:
    """Make the CPU collectives listen on the loopback address `host`. By default JAX listens on the network."""
    links = _jax.make_gloo_tcp_collectives(distributed.global_state.client, hostname=host.strip("[]"))
    make_client = functools.partial(xla_bridge.make_cpu_client, collectives=links)
    jax.extend.backend.register_backend_factory("cpu", make_client, priority=0, fail_quietly=False)
