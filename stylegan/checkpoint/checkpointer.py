"""The class that a training loop uses."""

import contextlib
import dataclasses
import logging
import numbers
import operator
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from stylegan import parallel
from stylegan.checkpoint import capture, placement, sources, templates
from stylegan.checkpoint.async_writer import AsyncWriter
from stylegan.checkpoint.decoding import CheckpointFile
from stylegan.checkpoint.folder import DEFAULT_PREFIX, NAME, Folder, explaining_read_errors
from stylegan.checkpoint.index import FORMAT_VERSION, HEADER_KEYS
from stylegan.checkpoint.registry import Objects, Registry
from stylegan.checkpoint.retention import Policy, Retention
from stylegan.checkpoint.schedule import Schedule
from stylegan.errors import InputError, StyleGANError, storage_error
from stylegan.io import stores, trees
from stylegan.io.stores import Location
from stylegan.io.trees import Selection

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Restored:
    """What `Checkpointer.restore` found."""

    step: int
    path: str
    meta: dict[str, Any]
    objects: dict[str, Any]  # The registered objects. An immutable one, such as a TrainState, is a new value.
    extras: dict[str, Any]  # Every other entry.


class Checkpointer:
    """Saves and restores the state of a run in one folder. Use it in a `with` block, which holds the writer's lock.

    Args:
        directory: A path, or an `s3://` or `gs://` location.
        objects: What to `register`.
        keep: How many of the newest numbered checkpoints stay. None keeps all.
        keep_period: Multiples of this step are `due`, and stay for good.
        keep_minutes: A checkpoint stays until the one after it is this old, for a folder that is uploaded later.
        every_steps: Multiples of this step are `due`.
        every_minutes: A save is `due` this long after the last.
        prefix: Files are called `<prefix>_<step or name>.pickle`.
        background: Whether `save` returns once it has copied the state, and writes on another thread.
        replicated: Whether state has a device axis, which `save` drops and `restore` adds.
        allow_nonfinite: Entries or paths that may hold NaN or infinity, such as an attention mask.
        clock: The time in seconds.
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
        self._folder = Folder(stores.store_at(directory), prefix)
        self._policy = Policy(keep, keep_period, keep_minutes)
        self._retention = Retention(self._folder, self._policy)
        self._schedule = Schedule([every_steps, keep_period], every_minutes, clock)
        self._writer = AsyncWriter(on_storage_failure=self._schedule.retry_soon)
        self._registry = Registry()
        self._background, self._replicated = background, replicated
        self._allow_nonfinite = templates.DESCRIPTIONS + trees.as_patterns(allow_nonfinite)
        self.register(objects)

    def __enter__(self) -> Self:
        self._change(self._retention.claim)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.close()
        except StyleGANError as save_error:
            if error is None:
                raise
            logger.error("%s", save_error)  # Raising it would hide the failure that is already on its way.

    def register(self, objects: Objects | None = None, /, **named: Any) -> None:
        """Add objects to every later save and restore: by name, or in a list, where each is named for its type.

        A name that is given again takes the new value, which is how to keep an immutable object up to date.
        """
        self._registry.add({} if objects is None else objects)
        self._registry.add(named)

    def due(self, step: int) -> bool:
        """Whether it is time for a periodic save, or for another try at one that failed."""
        self._writer.poll()
        return self._schedule.due(_as_step(step))

    def save(
        self,
        step: int,
        entries: Mapping[str, Any] | None = None,
        *,
        name: str | None = None,
        meta: Mapping[str, Any] | None = None,
        required: bool = False,
    ) -> str:
        """Save the registered objects and `entries`, and return the file's path. They are free to change afterward.

        Args:
            step: No lower than the folder's newest, unless `rewind` or `start_over` came first.
            entries: Further values by name, which `restore` returns as extras.
            name: Write `<prefix>_<name>.pickle`, which the next save of that name replaces and rotation leaves alone.
            meta: Plain data that may differ between two equal runs, such as the date.
            required: Wait for the file, and raise if it cannot be written. Otherwise a failure of storage is a
                warning, until the third in a row.
        """
        step = _as_step(step)
        file_name = self._folder.file_name(step if name is None else str(name))
        location = self._folder.store.locate(file_name)
        header = {"format_version": FORMAT_VERSION, "step": step, "meta": dict(meta or {})}
        contents = header | self._registry.beside(entries or {})
        self._writer.join()
        if name is None:
            self._schedule.restart(step)
        if not parallel.is_main_process():
            return location

        # A refusal is raised here and now. A failure of storage comes again in `write`, where it is counted.
        with contextlib.suppress(OSError):
            self._retention.admit(step)
        in_background = self._background and not required
        tree = capture.take(contents, replicated=self._replicated, independent=in_background)

        def write() -> None:
            capture.check_finite(tree, self._allow_nonfinite)
            self._retention.admit(step)
            self._add(file_name, tree)

        if in_background:
            self._writer.start(write, location)
        else:
            self._writer.run(write, location, required=required)
            self._writer.join()
        return location

    def wait(self) -> None:
        """Return once the last save is safely stored, or raise why it is not."""
        self._writer.wait()

    def close(self) -> None:
        """`wait`, and release the lock."""
        try:
            self.wait()
        finally:
            self._retention.release()

    def restore(
        self,
        source: int | Location | None = None,
        *,
        template: Mapping[str, Any] | None = None,
        only: Iterable[str] | None = None,
        ignore: Iterable[str] | None = None,
    ) -> Restored | None:
        """Put saved state back into the registered objects. Returns None if the folder has never been used.

        Args:
            source: A step, a name, a path or a URL. By default, the newest good checkpoint in the folder: any
                damaged ones after it are set aside.
            template: Objects by entry name, to check those extras against and rebuild them as.
            only: The entries or paths to restore. The rest of a registered object or a template stays as it is.
            ignore: Entries or paths not to restore.
        """
        self._writer.join()
        selection = Selection(only, ignore)
        with_header = Selection(None if selection.only is None else [*selection.only, *HEADER_KEYS], selection.ignore)
        found = self._read(source, with_header, peeking=False)
        if found is None:
            logger.info("There is no checkpoint in %s to restore.", self._folder.store.root)
            return None

        path, step, saved = found
        registered = self._registry.objects
        templates.check({**(template or {}), **registered}, saved, selection, path)
        of_objects = {name: entry for name, entry in saved.items() if name in registered}
        of_extras = {name: entry for name, entry in saved.items() if name not in (*registered, *HEADER_KEYS)}
        place = placement.on_each_device if self._replicated else placement.on_host
        extras = templates.rebuild_entries(template or {}, of_extras, selection, place)
        self._registry.put_back(templates.rebuild_entries(registered, of_objects, selection, placement.like_template))
        if source is None or selection.is_everything:  # Borrowing a part of another checkpoint is not going back.
            self._schedule.restart(step)
            self._retention.resume_from(step)
        return Restored(step, path, saved.get("meta", {}), dict(registered), extras)

    def peek(self, only: Iterable[str] | None = None, source: int | Location | None = None) -> dict[str, Any] | None:
        """Read from the checkpoint that `restore` would take, as NumPy trees, with no lock and no change.

        It checks the whole file, so that the two agree. `restore` is left to warn of damaged files. An entry that the
        checkpoint lacks is left out.
        """
        selection = Selection(only)
        found = self._read(source, selection, peeking=True)
        return None if found is None else templates.rebuild_entries({}, found[2], selection, placement.as_numpy)

    def rewind(self, step: int) -> None:
        """Make `step` the newest checkpoint, by moving the later ones to a subfolder."""
        self._change(lambda: self._retention.rewind(_as_step(step)))
        self._schedule.restart(_as_step(step))

    def start_over(self) -> None:
        """Make the folder as good as new, by moving all its checkpoints to a subfolder."""
        self._change(self._retention.start_over)
        self._schedule.restart(0)

    def _add(self, file_name: str, tree: dict[str, Any]) -> None:
        self._retention.add(file_name, tree)

    def _contents(self, file: CheckpointFile, selection: Selection) -> dict[str, Any]:
        return file.read(selection, check_all=True)

    def _read(
        self, source: int | Location | None, selection: Selection, *, peeking: bool
    ) -> tuple[str, int, dict[str, Any]] | None:
        def read(file: CheckpointFile) -> tuple[str, int, dict[str, Any]]:
            wanted = selection.within(file.index.tree) if peeking else selection
            return file.location, file.step, self._contents(file, wanted)

        with explaining_read_errors(self._folder.store.root):
            if source is None:
                search = self._folder.newest(read)
                if not peeking and (search.damaged or self._retention.is_claimed):
                    self._change(lambda: self._retention.adopt(search))
                return search.found[1] if search.found else None
            if isinstance(source, numbers.Integral):
                return self._folder.at_step(_as_step(source), read)
            assert not isinstance(source, int)
            is_name = isinstance(source, str) and NAME.fullmatch(source)
            if is_name and self._folder.file_name(str(source)) in self._folder.store.names():
                return self._folder.named(str(source), read)
        return sources.resolve(source, read)

    def _change(self, action: Callable[[], None]) -> None:
        """Change the folder, in the one process that may."""
        self._writer.join()
        if parallel.is_main_process():
            try:
                action()
            except OSError as error:
                raise storage_error(f"Cannot write to {self._folder.store.root}", error) from error


def _as_step(step: Any) -> int:
    with contextlib.suppress(TypeError):
        if (whole := operator.index(step)) >= 0:
            return whole
    raise InputError(f"A step must be one whole number, 0 or more, not {step!r}.")


def _check_positive(kind: Any, **settings: Any) -> None:
    for name, value in settings.items():
        if value is not None and not (isinstance(value, kind) and value > 0):
            noun = "whole number" if kind is numbers.Integral else "number"
            raise InputError(f"{name} must be a {noun} above 0, or None, not {value!r}.")
