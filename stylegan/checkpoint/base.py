"""The methods that `Checkpointer` and the trainer's `RunCheckpointer` share."""

import contextlib
import dataclasses
import functools
import logging
import numbers
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from stylegan import parallel
from stylegan.checkpoint import capture, placement, sources, templates
from stylegan.checkpoint.async_writer import AsyncWriter
from stylegan.checkpoint.decoding import CheckpointFile
from stylegan.checkpoint.folder import NAME, Folder, explaining_read_errors
from stylegan.checkpoint.index import FORMAT_VERSION, HEADER_KEYS
from stylegan.checkpoint.registry import Objects, Registry
from stylegan.checkpoint.retention import Retention
from stylegan.checkpoint.schedule import Schedule
from stylegan.errors import InputError, StyleGANError, storage_error
from stylegan.io import trees
from stylegan.io.stores import Location
from stylegan.io.trees import Selection

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Restored:
    """The result of `Checkpointer.restore`: the checkpoint's step, path and `meta`, and the restored values."""

    step: int
    path: str
    meta: dict[str, Any]
    objects: dict[str, Any]  # The registered objects. An immutable one, such as a TrainState, is a new value.
    extras: dict[str, Any]  # Every other entry.


class BaseCheckpointer:
    """The base class of the checkpointers, which saves and restores with the parts that a subclass passes in.

    Args:
        folder: Where checkpoints are read from.
        retention: Writes and rotates them.
        schedule: Says when a periodic save is due.
        write: Stores a checkpoint under a file name. By default `retention.add`.
        read: Reads part of a checkpoint. By default it also verifies the rest.
    """

    def __init__(
        self,
        folder: Folder,
        retention: Retention,
        schedule: Schedule,
        *,
        background: bool,
        replicated: bool,
        allow_nonfinite: Iterable[str] = (),
        write: Callable[[str, dict[str, Any]], None] | None = None,
        read: Callable[[CheckpointFile, Selection], dict[str, Any]] | None = None,
    ) -> None:
        self._folder, self._retention, self._schedule = folder, retention, schedule
        self._add, self._contents = (
            write or retention.add,
            read or functools.partial(CheckpointFile.read, check_all=True),
        )
        self._writer = AsyncWriter(on_storage_failure=schedule.retry_soon)
        self._registry = Registry()
        self._background, self._replicated = background, replicated
        self._allow_nonfinite = templates.DESCRIPTIONS + trees.as_patterns(allow_nonfinite)

    def __enter__(self) -> Self:
        self._change(self._retention.claim)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.close()
        except StyleGANError as save_error:
            if error is None:
                raise
            logger.error("%s", save_error)  # Raising it would hide the exception that ended the block.

    def register(self, objects: Objects | None = None, /, **named: Any) -> None:
        """Register objects to be included in every later save and restore.

        Pass them by name, or in a list, where each is named after its type. Registering a name again replaces its
        value, which is how to keep an immutable object up to date.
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
        """Save the registered objects and `entries`, and return the file's path.

        It is safe to modify the saved objects as soon as this returns.

        Args:
            step: The training step. To save below the folder's newest step, first call `rewind` or `start_over`.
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

        # Refuse a step that is too low at once. An OSError will recur in `write`, which counts failures of storage.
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
        """Wait for the last save, and release the folder's lock."""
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
            template: Example objects for entries that are not registered, by entry name. Each such entry is checked
                against its example, and restored as the same type.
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
        if source is None or selection.is_everything:  # Reading part of a given checkpoint is not a resume.
            self._schedule.restart(step)
            self._retention.resume_from(step)
        return Restored(step, path, saved.get("meta", {}), dict(registered), extras)

    def peek(self, only: Iterable[str] | None = None, source: int | Location | None = None) -> dict[str, Any] | None:
        """Read entries, as NumPy trees, from the checkpoint that `restore` would take.

        It takes no lock and changes nothing. It verifies the whole file, and skips damaged ones without a warning. An
        entry that the checkpoint lacks is left out.
        """
        selection = Selection(only)
        found = self._read(source, selection, peeking=True)
        return None if found is None else templates.rebuild_entries({}, found[2], selection, placement.as_numpy)

    def rewind(self, step: int) -> None:
        """Make `step` the newest checkpoint, by moving the later ones to a subfolder."""
        self._change(lambda: self._retention.rewind(_as_step(step)))
        self._schedule.restart(_as_step(step))

    def start_over(self) -> None:
        """Move all the folder's checkpoints to a subfolder, so that a new run can save there."""
        self._change(self._retention.start_over)
        self._schedule.restart(0)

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
        """Run an action that changes the folder, on host 0 only, once any save in progress has ended."""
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
