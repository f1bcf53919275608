"""A folder of checkpoints as a reader sees it: their names, their order, and the newest good one."""

import contextlib
import dataclasses
import errno
import logging
import re
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from stylegan.checkpoint.decoding import CheckpointFile
from stylegan.checkpoint.errors import DamagedCheckpointError, NewerFormatError
from stylegan.errors import InputError, StorageError, cause_of
from stylegan.io.stores import Store

logger = logging.getLogger(__name__)

T = TypeVar("T")

DEFAULT_PREFIX = "ckpt"
PREFIX = re.compile(r"\w[\w.-]*")
# A name has no underscore, so that the files of `ckpt_ema` are never taken for those of `ckpt`.
NAME = re.compile(r"[A-Za-z][A-Za-z0-9.-]*")
FILE_NAME = re.compile(
    rf"(?P<prefix>{PREFIX.pattern})_(?:(?P<step>0|[1-9][0-9]*)|(?P<name>{NAME.pattern}))\.pickle"
    r"(?P<set_aside>\.damaged(?:-[0-9]+)?)?"
)
MAX_LISTINGS = 20
UNKNOWN_STEP = -1


@dataclasses.dataclass(frozen=True)
class Entry:
    """A checkpoint in a folder. A named one whose index cannot be read has an UNKNOWN_STEP."""

    file_name: str
    step: int
    name: str | None


@dataclasses.dataclass
class Search(Generic[T]):
    """The newest good checkpoint and what was read from it, if there is one, and the damaged ones passed over."""

    found: tuple[Entry, T] | None = None
    damaged: dict[Entry, DamagedCheckpointError] = dataclasses.field(default_factory=dict)

    def warn_of_damage(self) -> None:
        for error in self.damaged.values():
            logger.warning("%s Skipping it.", error)


@contextlib.contextmanager
def open_checkpoint(store: Store, file_name: str) -> Iterator[CheckpointFile]:
    with store.open(file_name) as file:
        yield CheckpointFile(file, store.locate(file_name))


@contextlib.contextmanager
def explaining_read_errors(location: str, advice: str = "") -> Iterator[None]:
    """Turn an OSError into a message. A file that cannot be read just now is never taken for a damaged one."""
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"There is no checkpoint at {error.filename or location}. {advice}".strip()) from error
    except OSError as error:
        kind = InputError if isinstance(error, NotADirectoryError | IsADirectoryError) else StorageError
        raise kind(f"Cannot read {error.filename or location}: {cause_of(error)}.") from error


def despite_rotation(list_and_read: Callable[[], T]) -> T:
    """Begin again whenever the writer has deleted or replaced a file since it was listed."""
    for _ in range(MAX_LISTINGS - 1):
        try:
            return list_and_read()
        except OSError as error:
            # s3fs reports an object that changed while it was open as EBUSY.
            if not isinstance(error, FileNotFoundError) and error.errno != errno.EBUSY:
                raise
    return list_and_read()


class Folder:
    """The checkpoints with one prefix. Nothing here writes."""

    def __init__(self, store: Store, prefix: str = DEFAULT_PREFIX) -> None:
        if not PREFIX.fullmatch(prefix):
            raise InputError(f"The checkpoint prefix {prefix!r} must be letters, digits, '_', '-' and '.'.")
        self.store = store
        self.prefix = prefix

    def file_name(self, step_or_name: int | str) -> str:
        if isinstance(step_or_name, str) and not NAME.fullmatch(step_or_name):
            raise InputError(
                f"The checkpoint name {step_or_name!r} must be a letter and then letters, digits, '-' and '.', "
                "as in 'best-fid'."
            )
        return f"{self.prefix}_{step_or_name}.pickle"

    def numbered(self) -> list[Entry]:
        """The checkpoints named for their step, newest first."""
        steps = [int(match["step"]) for match in self._matches() if match["step"] and not match["set_aside"]]
        return [Entry(self.file_name(step), step, None) for step in sorted(steps, reverse=True)]

    def entries(self) -> list[Entry]:
        """Every checkpoint, newest first. Of two at one step, the numbered one comes first."""
        named = [match for match in self._matches() if match["name"] and not match["set_aside"]]
        entries = self.numbered() + [Entry(match[0], self._step_in(match[0]), match["name"]) for match in named]
        return sorted(entries, key=lambda entry: -entry.step)

    def set_aside_names(self) -> list[str]:
        return [match[0] for match in self._matches() if match["set_aside"]]

    def search(self, read: Callable[[CheckpointFile], T], step: int | None = None) -> Search[T]:
        """Try `read` on each checkpoint, or each at one step, from the newest back, until one is not damaged."""
        return despite_rotation(lambda: self._search_once(read, step))

    def newest(self, read: Callable[[CheckpointFile], T]) -> Search[T]:
        """A search that finds nothing only in a folder that has never been used."""
        search = self.search(read)
        if search.found is None:
            problems = [str(error) for error in search.damaged.values()]
            problems += [f"{self.store.locate(name)} was set aside as damaged." for name in self.set_aside_names()]
            if problems:
                advice = "Put a good copy there, use another folder, or ask to start over."
                raise DamagedCheckpointError(
                    "\n  ".join([f"No checkpoint in {self.store.root} is good. {advice}", *problems])
                )
        return search

    def at_step(self, step: int, read: Callable[[CheckpointFile], T]) -> T:
        search = self.search(read, step)
        if search.found:
            search.warn_of_damage()
            return search.found[1]
        if search.damaged:
            raise next(iter(search.damaged.values()))
        steps = sorted({entry.step for entry in self.entries()} - {UNKNOWN_STEP})
        others = f"It has steps {', '.join(map(str, steps))}." if steps else "It has none at all."
        raise InputError(f"{self.store.root} has no checkpoint of step {step}. {others}")

    def named(self, name: str, read: Callable[[CheckpointFile], T]) -> T:
        def list_and_read() -> T:
            entries = self.entries()
            for entry in entries:
                if entry.name == name:
                    with self.open(entry) as file:
                        return read(file)
            others = ", ".join(entry.name or str(entry.step) for entry in entries) or "none at all"
            raise InputError(f"{self.store.root} has no checkpoint called {name}. It has {others}.")

        return despite_rotation(list_and_read)

    def _search_once(self, read: Callable[[CheckpointFile], T], step: int | None) -> Search[T]:
        search: Search[T] = Search()
        # A checkpoint whose step cannot be read may have been the newest, so it must not pass unmentioned.
        for entry in sorted(self.entries(), key=lambda entry: entry.step != UNKNOWN_STEP):
            if step in (None, entry.step):
                try:
                    with self.open(entry) as file:
                        search.found = entry, read(file)
                    break
                except DamagedCheckpointError as error:
                    # Its traceback would keep the arrays read so far in memory.
                    search.damaged[entry] = DamagedCheckpointError(str(error))
        return search

    @contextlib.contextmanager
    def open(self, entry: Entry) -> Iterator[CheckpointFile]:
        with open_checkpoint(self.store, entry.file_name) as file:
            if entry.name is None and file.step != entry.step:
                raise DamagedCheckpointError(f"{file.location} is misnamed: it holds step {file.step}.")
            yield file

    def _step_in(self, file_name: str) -> int:
        try:
            with open_checkpoint(self.store, file_name) as file:
                return file.step
        except (DamagedCheckpointError, NewerFormatError):
            return UNKNOWN_STEP

    def _matches(self) -> list[re.Match[str]]:
        matches = map(FILE_NAME.fullmatch, sorted(self.store.names()))
        return [match for match in matches if match and match["prefix"] == self.prefix]
