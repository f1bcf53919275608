"""A folder of checkpoints as a reader sees it: their names, their order, and the newest good one."""

import contextlib
import dataclasses
import errno
import logging
import re
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from stylegan.checkpoint.decoding import CheckpointFile
from stylegan.checkpoint.errors import DamagedCheckpointError, ForeignFileError, NewerFormatError
from stylegan.errors import InputError, cause_of, storage_error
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
PROTECTED = "protected"  # the subfolder for checkpoints that rotation has spared
SNAPSHOTS = "snapshots"  # the subfolder for files that hold only a generator
UNSENT = "unsent"  # in a run folder, for saves on their way to checkpoint.dir
_SNAPSHOT = re.compile(r"ema_(0|[1-9][0-9]*)\.pickle")
MAX_LISTINGS = 20
UNKNOWN_STEP = -1


@dataclasses.dataclass(frozen=True)
class Entry:
    """A checkpoint in a folder. A named one whose index cannot be read has an UNKNOWN_STEP."""

    file_name: str
    step: int
    name: str | None

    @property
    def base_name(self) -> str:
        return self.file_name.rpartition("/")[2]

    @property
    def is_protected(self) -> bool:
        return self.file_name.startswith(f"{PROTECTED}/")


@dataclasses.dataclass
class Search(Generic[T]):
    """The newest good checkpoint and what was read from it, if there is one, and the damaged ones passed over."""

    found: tuple[Entry, T] | None = None
    damaged: dict[Entry, DamagedCheckpointError] = dataclasses.field(default_factory=dict)

    def warn_of_damage(self) -> None:
        for error in self.damaged.values():
            logger.warning("%s Skipping it.", error)


def snapshot_name(step: int) -> str:
    return f"{SNAPSHOTS}/ema_{step}.pickle"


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
    except (NotADirectoryError, IsADirectoryError) as error:
        raise InputError(f"Cannot read {error.filename or location}: {cause_of(error)}.") from error
    except OSError as error:
        raise storage_error(f"Cannot read {error.filename or location}", error) from error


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
        """The checkpoints named for their step, the protected ones too, newest first."""
        return self._numbered(self.store.names())

    def entries(self) -> list[Entry]:
        """Every checkpoint, newest first. Of two at one step, the numbered one comes first."""
        names = self.store.names()
        named = [match for match in self._matches(names) if match["name"] and not match["set_aside"]]
        entries = self._numbered(names) + [Entry(match[0], self._step_in(match[0]), match["name"]) for match in named]
        return sorted(entries, key=lambda entry: -entry.step)

    def snapshots(self) -> list[Entry]:
        """Oldest first. They can be sampled, but not resumed."""
        names = self.store.names(SNAPSHOTS) if self.prefix == DEFAULT_PREFIX else []
        steps = [int(match[1]) for match in map(_SNAPSHOT.fullmatch, names) if match]
        return [Entry(snapshot_name(step), step, None) for step in sorted(steps)]

    def is_foreign(self, file_name: str) -> bool:
        try:
            with open_checkpoint(self.store, file_name):
                return False
        except (DamagedCheckpointError, NewerFormatError) as error:
            return isinstance(error, ForeignFileError)

    def set_aside_names(self) -> list[str]:
        return [match[0] for match in self._matches(self.store.names()) if match["set_aside"]]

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
                if any(isinstance(error, ForeignFileError) for error in search.damaged.values()):
                    advice = "Use another folder, or to read such a file as a network, name the file."
                raise DamagedCheckpointError(
                    "\n  ".join([f"No checkpoint in {self.store.root} is good. {advice}", *problems])
                )
        return search

    def at_step(self, step: int, read: Callable[[CheckpointFile], T], *, or_snapshot: bool = False) -> T:
        search = self.search(read, step)
        if search.found:
            search.warn_of_damage()
            return search.found[1]
        snapshots = {entry.step: entry for entry in self.snapshots()}
        if or_snapshot and step in snapshots:
            search.warn_of_damage()
            with self.open(snapshots[step]) as file:
                return read(file)
        if search.damaged:
            raise next(iter(search.damaged.values()))
        steps = sorted({entry.step for entry in self.entries()} - {UNKNOWN_STEP})
        others = f"It has steps {', '.join(map(str, steps))}." if steps else "It has none at all."
        if step in snapshots:
            others += f" Of step {step} it has only the generator: sample or fine-tune that, as RUN:{step}."
        elif or_snapshot and (only := [str(each) for each in snapshots if each not in steps]):
            others += f" It has the generator alone of steps {', '.join(only)}."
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
                    search.damaged[entry] = type(error)(str(error))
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

    def _numbered(self, names: list[str]) -> list[Entry]:
        places = {"": names, f"{PROTECTED}/": self.store.names(PROTECTED) if PROTECTED in names else []}
        entries = [
            Entry(place + match[0], int(match["step"]), None)
            for place, there in places.items()
            for match in self._matches(there)
            if match["step"] and not match["set_aside"]
        ]
        return sorted(entries, key=lambda entry: -entry.step)

    def _matches(self, names: list[str]) -> list[re.Match[str]]:
        return [match for match in map(FILE_NAME.fullmatch, sorted(names)) if match and match["prefix"] == self.prefix]
