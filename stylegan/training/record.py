"""A run's history, events and pictures: in its folder, and beside its checkpoints when those lie elsewhere."""

import contextlib
import logging
import re
import threading
from collections.abc import Iterator
from pathlib import Path

from stylegan.errors import cause_of
from stylegan.io.atomic import write_atomically
from stylegan.io.stores import Store
from stylegan.tracking.events import Events
from stylegan.tracking.history import History

log = logging.getLogger(__name__)

_THERE = "record"  # in checkpoint.dir
_SAMPLES_THERE = f"{_THERE}/samples"
_PREVIEW = re.compile(r"step([0-9]+)\.png")
_MOST_WAITING_BYTES = 256 * 2**20


class Record:
    def __init__(self, folder: Path) -> None:
        self.history, self.events = History(folder / "metrics.jsonl"), Events(folder / "events.jsonl")
        self.samples = folder / "samples"
        self._waiting: dict[str, bytes] = {}  # pictures that the disk has had no room for
        self._has_warned = False
        self._stored_step = 0
        self._sent: dict[str, int | None] | None = None  # previews by name, each with its time of change
        self._fetcher: threading.Thread | None = None
        self._is_closed = threading.Event()

    def write_picture(self, path: Path, png: bytes) -> bool:
        """A picture is not worth the run. Whether a full disk ends it is for the checkpoints to decide."""
        try:
            write_atomically(path, png)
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

    def trust_store_up_to(self, step: int) -> None:
        """The store's previews after this step are of work that has been abandoned or will be done again."""
        self._stored_step, self._sent = step, None

    def send(self, store: Store) -> Iterator[None]:
        """Bring the store's copy up to date. Yields after each file."""
        waiting, here = self._waiting.copy(), self._previews_here()
        if self._sent is None:
            there = _previews(store.names(_SAMPLES_THERE))
            for name in there.keys() - here.keys():
                if there[name] > self._stored_step:
                    store.move(f"{_SAMPLES_THERE}/{name}", f"{_THERE}/superseded/{name}")
                    yield
            self._sent = {name: here.get(name) for name, step in there.items() if step <= self._stored_step}
        sent = self._sent
        for name, changed in sorted((here | dict.fromkeys(_previews(waiting), 0)).items()):
            if sent.get(name, -1) not in (changed, None):
                with contextlib.suppress(FileNotFoundError):
                    store.write(f"{_SAMPLES_THERE}/{name}", [waiting.get(name) or (self.samples / name).read_bytes()])
                    sent[name] = changed
                yield
        for lines in (self.events, self.history):
            store.write(f"{_THERE}/{lines.path.name}", [lines.content()])
            yield

    def fetch_lines(self, store: Store) -> None:
        """The store's history and events cover its checkpoints, so they hold unless this folder's continue them."""
        for lines in (self.events, self.history):
            with contextlib.suppress(FileNotFoundError):
                with store.open(f"{_THERE}/{lines.path.name}") as file:
                    stored = file.read()
                if not lines.content().startswith(stored):
                    lines.become(stored)
        self.events.load()

    def fetch_fruitless_starts(self, store: Store) -> None:
        """From a store with no checkpoint, an empty folder takes only the starts that never came to save."""
        if self.events.content():
            return
        with contextlib.suppress(FileNotFoundError), store.open(f"{_THERE}/{self.events.path.name}") as file:
            self.events.become(file.read())
        self.events.load()
        if not self.events.has_never_saved():
            self.events.become(b"")
            self.events.load()

    def fetch_previews(self, store: Store, step: int) -> None:
        """In the background, since a long run has thousands."""

        def fetch() -> None:
            try:
                there, here = _previews(store.names(_SAMPLES_THERE)), self._previews_here()
                for name in sorted(there.keys() - here.keys(), reverse=True):
                    if there[name] <= step and not self._is_closed.is_set():
                        with store.open(f"{_SAMPLES_THERE}/{name}") as file:
                            write_atomically(self.samples / name, file.read())
            except OSError as error:
                log.warning("Could not fetch earlier previews: %s. The next start will.", cause_of(error).rstrip("."))

        self._fetcher = threading.Thread(target=fetch, name="preview fetcher", daemon=True)
        self._fetcher.start()

    def close(self, *, wait: bool) -> None:
        if self._fetcher and wait:
            self._fetcher.join()
        self._is_closed.set()

    def _previews_here(self) -> dict[str, int]:
        paths = self.samples.glob("step*.png")
        return {path.name: path.stat().st_mtime_ns for path in paths if _PREVIEW.fullmatch(path.name)}


def _previews(names: list[str] | dict[str, bytes]) -> dict[str, int]:
    """The step of each preview among the names."""
    return {match[0]: int(match[1]) for match in map(_PREVIEW.fullmatch, names) if match}
