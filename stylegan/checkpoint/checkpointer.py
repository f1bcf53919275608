"""`Checkpointer`, the public class with which a training loop saves and restores its state."""

import numbers
import time
from collections.abc import Callable, Iterable
from typing import Any

from stylegan.checkpoint.base import BaseCheckpointer
from stylegan.checkpoint.folder import DEFAULT_PREFIX, Folder
from stylegan.checkpoint.registry import Objects
from stylegan.checkpoint.retention import Policy, Retention
from stylegan.checkpoint.schedule import Schedule
from stylegan.errors import InputError
from stylegan.io import stores
from stylegan.io.stores import Location


class Checkpointer(BaseCheckpointer):
    """Saves and restores the state of a run in one folder. Use it in a `with` block, which holds the writer's lock.

    Args:
        directory: A path, or an `s3://` or `gs://` location.
        objects: The objects to save and restore, as `register` takes them.
        keep: How many of the newest numbered checkpoints stay. None keeps all.
        keep_period: A save is `due` at each multiple of this many steps, and that checkpoint is never deleted.
        keep_minutes: Keep each checkpoint until the next is this many minutes old. Use it if another program uploads
            the folder after a delay.
        every_steps: A save is `due` at each multiple of this many steps.
        every_minutes: A save is `due` this many minutes after the last save.
        prefix: Files are called `<prefix>_<step or name>.pickle`.
        background: Whether `save` returns once it has copied the state, and writes on another thread.
        replicated: Whether state has a device axis, which `save` drops and `restore` adds.
        allow_nonfinite: Entries or paths that may hold NaN or infinity, such as an attention mask.
        clock: A function that returns the time in seconds.
    """

    def __init__(
        self,
        directory: Location,
        objects: Objects | None = None,
        *,
        keep: int | None = 2,
        keep_period: int | None = None,
        keep_minutes: float | None = None,
        every_steps: int | None = None,
        every_minutes: float | None = None,
        prefix: str = DEFAULT_PREFIX,
        background: bool = True,
        replicated: bool = False,
        allow_nonfinite: Iterable[str] = (),
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        _check_positive(numbers.Integral, keep=keep, keep_period=keep_period, every_steps=every_steps)
        _check_positive(numbers.Real, every_minutes=every_minutes, keep_minutes=keep_minutes)
        folder = Folder(stores.store_at(directory), prefix)
        super().__init__(
            folder,
            Retention(folder, Policy(keep, keep_period, keep_minutes)),
            Schedule([every_steps, keep_period], every_minutes, clock),
            background=background,
            replicated=replicated,
            allow_nonfinite=allow_nonfinite,
        )
        self.register(objects)


def _check_positive(kind: Any, **settings: Any) -> None:
    for name, value in settings.items():
        if value is not None and not (isinstance(value, kind) and value > 0):
            noun = "whole number" if kind is numbers.Integral else "number"
            raise InputError(f"{name} must be a {noun} above 0, or None, not {value!r}.")
