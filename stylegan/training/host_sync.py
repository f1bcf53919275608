"""What all hosts must agree on: their config and data at the start, and then when to save and when to stop."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from typing import Any

import jax

from stylegan import parallel, runtime
from stylegan.config import Config, keys
from stylegan.data import DatasetInfo
from stylegan.errors import InputError
from stylegan.training.preemption import Preemption
from stylegan.training.resolved_config import LOCAL_KEYS
from stylegan.training.run import Run

_SYNC_SECONDS = 2
_FEWEST_STEPS, _MOST_STEPS = 2, 100


@contextlib.contextmanager
def joined_hosts(config: Config, preemption: Preemption) -> Iterator[None]:
    """Join the multi-host cluster for a `with` block. With a single host, this does nothing and opens no socket."""
    if not config.distributed.detect and config.distributed.processes == 1:
        yield
        return
    from stylegan.parallel import cluster

    # The hosts need their devices in order to talk, before they know the batch. So a CPU is one device.
    runtime.start(groups=1, deterministic=config.train.deterministic, several_hosts=True)
    with cluster.joined(config.distributed):
        preemption.leave_with = cluster.leave
        yield
    preemption.leave_with = None


def check_same_config(config: Config, **others: Any) -> None:
    settings = {key: value for key, value in keys.values_of(config).items() if not key.startswith(LOCAL_KEYS)}
    if parallel.host_count() > 1:
        _check_same("config", settings | others | {"devices": parallel.local_device_count(), "JAX": jax.__version__})


def check_same_data(info: DatasetInfo) -> None:
    _check_same("data", info.to_dict())


def _check_same(what: str, values: Mapping[str, Any]) -> None:
    first, *others = parallel.on_every_host(values)
    for host, other in enumerate(others, 1):
        if differing := [key for key in first if first[key] != other.get(key)]:
            lines = [
                f"{k}: {keys.shown(first[k])} on host 0, {keys.shown(other.get(k))} on host {host}" for k in differing
            ]
            raise InputError("\n  ".join([f"The hosts must have the same {what}, but differ in:", *lines]))


class HostSync:
    """Makes all hosts save and stop at the same step, though each has its own signals and clock.

    The hosts exchange their save and stop decisions only every few seconds, because an exchange waits for the devices.
    """

    def __init__(self, run: Run, preemption: Preemption) -> None:
        self._run, self._preemption, settings = run, preemption, run.config.checkpoint
        self._periods = [n for n in (settings.every_steps, settings.keep_period) if n]
        self._last_sync, self._next_sync = (run.step, time.monotonic()), run.step + 1
        self.stop: str | None = None  # why all hosts stop, once they have agreed to
        self.is_preempted = False  # whether that is a signal or the time limit, and not a callback

    def save_is_due(self) -> bool:
        """Whether all hosts should save now. Call this after every step, since it also sets `stop`."""
        step, checkpoints = self._run.step, self._run.dir.checkpoints
        if parallel.host_count() == 1:
            return self._sync(checkpoints.due(step))
        if step < self._next_sync and all(step % period for period in self._periods):
            return False
        jax.block_until_ready(self._run.state.step)
        last_step, then = self._last_sync
        pace = (step - last_step) / (time.monotonic() - then)
        due, steps = self._sync([checkpoints.due(step), int(pace * _SYNC_SECONDS)])
        self._last_sync = step, time.monotonic()
        self._next_sync = step + min(max(steps, _FEWEST_STEPS), _MOST_STEPS)
        return due

    def must_stop(self) -> bool:
        """Whether any host wants to stop. Unlike `save_is_due`, this contacts the other hosts at every call."""
        self._sync(None)
        return self.stop is not None

    def _sync(self, proposal: Any) -> Any:
        """Exchange stop requests between the hosts, and set `stop` if there is one.

        `proposal` is any value to broadcast in the same exchange. Every host gets host 0's as the result.
        """
        votes = parallel.on_every_host([self._preemption.reason(), self._run.stop_request, proposal])
        for host, (reason, _, _) in enumerate(votes):
            if reason and not self.is_preempted:
                self.stop, self.is_preempted = f"{reason} on host {host}" if len(votes) > 1 else reason, True
        _, request, agreed = votes[0]
        self.stop = self.stop or request
        return agreed
