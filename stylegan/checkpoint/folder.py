"""A folder of checkpoints as a reader sees it: their names, their order, and the newest good one."""

import contextlib
import dataclasses
import errno
import logging
import re
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from stylegan.checkpoint.decoding import CheckpointFile
from stylegan.checkpoint.errors import DamagedCheckpointError, ForeignFileError, NewerFormatError
from stylegan.errors import InputError, cause_of, storage_error
from stylegan.io.stores import Store
from stylegan.run_files.names import PROTECTED, SNAPSHOTS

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
_SNAPSHOT = re.compile(r"ema_(0|[1-9][0-9]*)\.pickle")
MAX_LISTINGS = 20
UNKNOWN_STEP = -1


@dataclasses.dataclass(frozen=True)
class Entry:
    """A checkpoint file in a folder.

    `step` is UNKNOWN_STEP if the file is saved under a name, such as `best`, and its index cannot be read.
    """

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
    """The result of a search: the newest good checkpoint and what was read from it, and the damaged ones skipped."""

    found: tuple[Entry, T] | None = None
    damaged: dict[Entry, DamagedCheckpointError] = dataclasses.field(default_factory=dict)

    def warn_of_damage(self) -> None:
        for error in self.damaged.values():
            logger.warning("%s Skipping it.", error)


def run_id_of(tree: dict[str, Any]) -> str | None:
    return tree["meta"].get("run_id")


def snapshot_name(step: int) -> str:
    return f"{SNAPSHOTS}/ema_{step}.pickle"


@contextlib.contextmanager
def open_checkpoint(store: Store, file_name: str) -> Iterator[CheckpointFile]:
    with store.open(file_name) as file:
        yield CheckpointFile(file, store.locate(file_name))


@contextlib.contextmanager
def explaining_read_errors(location: str, advice: str = "") -> Iterator[None]:
    """Turn an OSError in the `with` block into an error for the user.

    It is never reported as a damaged checkpoint, since the file may be readable later.
    """
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"There is no checkpoint at {error.filename or location}. {advice}".strip()) from error
    except (NotADirectoryError, IsADirectoryError) as error:
        raise InputError(f"Cannot read {error.filename or location}: {cause_of(error)}.") from error
    except OSError as error:
        raise storage_error(f"Cannot read {error.filename or location}", error) from error


def despite_rotation(list_and_read: Callable[[], T]) -> T:
    """Call `list_and_read`, and retry if the writer deletes or replaces a file between the listing and the read."""
    for _ in range(MAX_LISTINGS - 1):
        try:
            return list_and_read()
        except OSError as error:
            # s3fs reports an object that changed while it was open as EBUSY.
            if not isinstance(error, FileNotFoundError) and error.errno != errno.EBUSY:
                raise
    return list_and_read()


class Folder:
    """A read-only view of the checkpoints in a store whose file names have one prefix."""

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
        """The checkpoints whose file names are step numbers, including those in `protected/`, newest first."""
        return self._numbered(self.store.names())

    def entries(self) -> list[Entry]:
        """Every checkpoint, newest first. Of two at one step, the numbered one comes first."""
        names = self.store.names()
        named = [match for match in self._matches(names) if match["name"] and not match["set_aside"]]
        entries = self._numbered(names) + [Entry(match[0], self._step_in(match[0]), match["name"]) for match in named]
        return sorted(entries, key=lambda entry: -entry.step)

    def snapshots(self) -> list[Entry]:
        """The files that hold only a generator, oldest first. They can be sampled, but not resumed."""
        names = self.store.names(SNAPSHOTS) if self.prefix == DEFAULT_PREFIX else []
        steps = [int(match[1]) for match in map(_SNAPSHOT.fullmatch, names) if match]
        return [Entry(snapshot_name(step), step, None) for step in sorted(steps)]

    def is_foreign(self, file_name: str) -> bool:
        """Whether another program wrote the file."""
        try:
            with open_checkpoint(self.store, file_name):
                return False
        except (DamagedCheckpointError, NewerFormatError) as error:
            return isinstance(error, ForeignFileError)

    def is_another_runs(self, file_name: str, run_id: str | None) -> bool:
        """Whether the file is a readable checkpoint or snapshot whose `meta` has another `run_id`."""
        try:
            with open_checkpoint(self.store, file_name) as file:
                return run_id_of(file.tree) != run_id
        except (DamagedCheckpointError, NewerFormatError):
            return False

    def set_aside_names(self) -> list[str]:
        return [match[0] for match in self._matches(self.store.names()) if match["set_aside"]]

    def search(self, read: Callable[[CheckpointFile], T], step: int | None = None) -> Search[T]:
        """Call `read` on checkpoints, newest first, until one is undamaged. With `step`, try only that step's."""
        return despite_rotation(lambda: self._search_once(read, step))

    def newest(self, read: Callable[[CheckpointFile], T]) -> Search[T]:
        """Search for the newest good checkpoint. Raises if the folder has checkpoints, but all are damaged."""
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
        # A checkpoint whose step cannot be read may have been the newest, so try it first and report it.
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
