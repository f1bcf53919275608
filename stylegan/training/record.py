"""A run's record: its metrics, events and previews. With `checkpoint.dir`, the store has a copy in `record/`."""

import contextlib
import itertools
import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from stylegan.errors import FolderLostError, StorageError, storage_error
from stylegan.io.atomic import write_atomically
from stylegan.io.download import retrying
from stylegan.io.stores import Store
from stylegan.run_files import RunFiles, preview_step
from stylegan.run_files.names import RECORD, RECORD_SAMPLES, RECORD_SUPERSEDED
from stylegan.tracking.events import Events
from stylegan.tracking.history import History
from stylegan.tracking.lines import Lines

log = logging.getLogger(__name__)

_MOST_WAITING_BYTES = 256 * 2**20


class Record:
    """A run's metrics, events and previews, and the methods that copy them to and from `checkpoint.dir`.

    `check_folder` is called before writing. It raises FolderLostError if the run folder is no longer this trainer's.
    """

    def __init__(self, files: RunFiles, check_folder: Callable[[], None] = lambda: None) -> None:
        self._files, self._check_folder = files, check_folder
        self.history, self.events = History(files.metrics, check_folder), Events(files.events, check_folder)
        self.samples = files.samples
        self._waiting: dict[str, bytes] = {}  # pictures that the disk has had no room for
        self._discarded: set[str] = set()  # previews that are still to be deleted from the store
        self._has_warned = False
        self._stored_step = 0
        self._sent: dict[str, int | None] | None = None  # previews in the store, each with its local time of change
        self._first_lines: dict[Lines, bytes] = {}  # of the local files, by which their deletion is noticed
        self._lost_lines: dict[Lines, bytes] = {}  # what only the store has. Set once the store's copy has been read.
        self._fetcher: threading.Thread | None = None
        self._is_closed = threading.Event()

    def write_picture(self, path: Path, png: bytes) -> bool:
        """Write a PNG file, and return whether that succeeded.

        A failed write does not end the run. The picture is kept in memory for a later try.
        """
        try:
            self._check_folder()
            write_atomically(path, png)
        except FolderLostError:
            return False
        except OSError as error:
            if not self._has_warned:
                log.warning("Could not write the previews in %s: %s.", path.parent, error.strerror)
            self._has_warned = True
            if sum(map(len, self._waiting.values())) < _MOST_WAITING_BYTES:
                self._waiting[path.name] = png
            return False
        self._waiting.pop(path.name, None)
        return True

    def write_waiting_pictures(self) -> None:
        for name, png in list(self._waiting.items()):
            if not self.write_picture(self.samples / name, png):
                return

    def write_what_waits(self) -> None:
        """Try again to write the metrics, events and pictures that could not be written because the disk was full."""
        with contextlib.suppress(OSError):
            self.history.write(b"")
            self.events.write(b"")
        self.write_waiting_pictures()

    def discard_preview(self, name: str) -> None:
        """Delete a preview from the run folder now, and from the store at the next `send`."""
        self._waiting.pop(name, None)
        with contextlib.suppress(FolderLostError):
            self._check_folder()
            (self.samples / name).unlink(missing_ok=True)
        self._discarded.add(name)

    def trust_store_up_to(self, step: int) -> None:
        """Treat the metrics, events and previews in `checkpoint.dir` as valid up to `step`.

        Later ones come from steps that the run has discarded, so the next `send` replaces them.
        """
        self._stored_step, self._sent, self._lost_lines = step, None, {}
        self._first_lines = {lines: _first_line(lines.content()) for lines in (self.events, self.history)}

    def send(self, store: Store) -> Iterator[None]:
        """Copy the run's previews, events and metrics to `record/` in the store. Yields after each file."""
        yield from self._send_previews(store)
        for lines in (self.events, self.history):
            content = lines.content()
            self._check_folder()
            if not content.startswith(self._first_lines.get(lines, b"")):
                self._lost_lines[lines] = _stored(store, lines)  # The local file has been deleted since the last send.
            elif lines not in self._lost_lines:
                if not content.startswith(_first_line(_stored(store, lines))):
                    self.set_aside(store, lines)  # They are of an earlier run in this store.
                self._lost_lines[lines] = b""
            self._first_lines[lines] = _first_line(content)
            store.write(f"{RECORD}/{lines.path.name}", [self._lost_lines[lines], content])
            yield

    def set_aside(self, store: Store, lines: Lines) -> None:
        """Copy the store's metrics or events to `record/superseded/`, so that the next `send` does not destroy them."""
        path = lines.path
        if path.name in store.names(RECORD):
            taken = store.names(RECORD_SUPERSEDED)
            name = next(name for n in itertools.count(1) if (name := f"{path.stem}-{n}{path.suffix}") not in taken)
            store.write(f"{RECORD_SUPERSEDED}/{name}", [_stored(store, lines)])

    def fetch_lines(self, store: Store) -> None:
        """Replace the run folder's metrics and events files with the copies in the checkpoint store.

        A local file is left alone if it already begins with all of the store's copy.
        """
        for lines in (self.events, self.history):
            if not lines.content().startswith(stored := _stored(store, lines)):
                lines.become(stored)
        self.events.load()

    def fetch_fruitless_starts(self, store: Store) -> None:
        """On a new machine, fetch the events file of a run that has never saved a checkpoint.

        The trainer uses it to count how many earlier launches were killed before they could save.
        """
        if not self.events.content():
            self.events.become(_stored(store, self.events))
            self.events.load()
            if self.events.of("save"):  # Those are the events of a run whose checkpoints have been deleted.
                self.events.become(b"")
                self.events.load()

    def fetch_previews(self, store: Store, step: int) -> None:
        """Start downloading, in the background, the store's previews up to `step` that the folder lacks."""

        def fetch_missing() -> None:
            try:
                there, here = _previews(store.names(RECORD_SAMPLES)), self._previews_here()
                for name in sorted(there.keys() - here.keys(), reverse=True):
                    if there[name] <= step and not self._is_closed.is_set():
                        with contextlib.suppress(FileNotFoundError), store.open(f"{RECORD_SAMPLES}/{name}") as file:
                            self.write_picture(self.samples / name, file.read())
            except OSError as error:
                if not self._is_closed.is_set():
                    raise storage_error("Could not fetch earlier previews", error) from error

        def fetch() -> None:
            try:
                retrying(fetch_missing)
            except StorageError as error:
                log.warning("%s They are still in %s.", error, store.locate(RECORD_SAMPLES))

        self._fetcher = threading.Thread(target=fetch, name="preview fetcher", daemon=True)
        self._fetcher.start()

    def close(self, *, wait: bool) -> None:
        """Stop fetching previews, or with `wait` finish that first."""
        if self._fetcher and wait:
            self._fetcher.join()
        self._is_closed.set()

    def _send_previews(self, store: Store) -> Iterator[None]:
        waiting, here = self._waiting.copy(), self._previews_here()
        self._check_folder()
        if self._sent is None:
            there = _previews(store.names(RECORD_SAMPLES))
            for name in there.keys() - here.keys():
                if there[name] > self._stored_step:
                    store.move(f"{RECORD_SAMPLES}/{name}", f"{RECORD_SUPERSEDED}/{name}")
                    yield
            self._sent = {name: here.get(name) for name, step in there.items() if step <= self._stored_step}
        sent = self._sent
        for name, changed in sorted((here | dict.fromkeys(_previews(waiting), 0)).items()):
            if sent.get(name, -1) not in (changed, None):
                with contextlib.suppress(FileNotFoundError):
                    store.write(f"{RECORD_SAMPLES}/{name}", [waiting.get(name) or (self.samples / name).read_bytes()])
                    sent[name] = changed
                yield
        for name in self._discarded.copy():
            if name in sent:
                store.delete(f"{RECORD_SAMPLES}/{name}")
                del sent[name]
                yield
            self._discarded.remove(name)

    def _previews_here(self) -> dict[str, int]:
        """The modification time of each preview in the run folder, in nanoseconds, by file name."""
        changed = {}
        for path in self._files.previews().values():
            with contextlib.suppress(FileNotFoundError):  # It has just been discarded.
                changed[path.name] = path.stat().st_mtime_ns
        return changed


def _stored(store: Store, lines: Lines) -> bytes:
    with contextlib.suppress(FileNotFoundError), store.open(f"{RECORD}/{lines.path.name}") as file:
        return file.read()
    return b""


def _first_line(content: bytes) -> bytes:
    """The first line of a metrics or events file, used to recognise that file.

    Empty if the file has only one line, since its last line may still change.
    """
    first, _, rest = content.partition(b"\n")
    return first if rest else b""


def _previews(names: Iterable[str]) -> dict[str, int]:
    """Map each preview's file name among `names` to its step."""
    return {name: step for name in names if (step := preview_step(name)) is not None}
