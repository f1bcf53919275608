"""Every change to a folder of checkpoints: adding, rotating, protecting, setting aside and going back."""

import contextlib
import dataclasses
import fnmatch
import io
import itertools
import logging
from collections.abc import Iterable
from typing import Any

from stylegan.checkpoint.decoding import CheckpointFile
from stylegan.checkpoint.encoding import encode
from stylegan.checkpoint.errors import DamagedCheckpointError, ForeignFileError, NewerFormatError
from stylegan.checkpoint.folder import UNKNOWN_STEP, Entry, Folder, Search, run_id_of, snapshot_name
from stylegan.checkpoint.thinning import thinned
from stylegan.errors import InputError, cause_of
from stylegan.io.stores import Pieces
from stylegan.run_files.names import PROTECTED, SUPERSEDED, WRITTEN_SUBFOLDERS

logger = logging.getLogger(__name__)

# A key of a checkpoint's `meta`. For each step in it, rotation keeps the newest good checkpoint up to that step.
PROTECTED_STEPS = "protected_steps"
# An empty file beside each checkpoint that rotation itself moved to `protected/`. Any other there is the user's.
_SPARED = ".{}.spared"


@dataclasses.dataclass(frozen=True)
class Policy:
    """The settings for which files rotation keeps.

    `keep`, `keep_period` and `keep_minutes` are as in `Checkpointer`. `snapshots` and `snapshot_bytes` limit the number
    and the total size of the snapshots.
    """

    keep: int | None
    keep_period: int | None = None
    keep_minutes: float | None = None
    snapshots: int = 0
    snapshot_bytes: float = 0


class Retention:
    """Writes, rotates and moves a folder's checkpoints. It holds the lock from its first change until `release`."""

    def __init__(self, folder: Folder, policy: Policy) -> None:
        self.folder, self._store, self.policy = folder, folder.store, policy
        self.in_use: set[str] = set()  # Rotation leaves these for later, since Windows cannot remove an open file.
        self._run_id: str | None = None  # of the last checkpoint written
        self._claim: contextlib.ExitStack | None = None
        # What is known of the folder stays true only while the lock is held.
        self._newest_step: int | None = None
        self._verified: set[str] = set()
        self._resumed_from: int | None = None

    @property
    def is_claimed(self) -> bool:
        return self._claim is not None

    def claim(self) -> None:
        if self._claim is None:
            claim, subfolders = contextlib.ExitStack(), WRITTEN_SUBFOLDERS
            claim.enter_context(self._store.claim(self.folder.prefix, subfolders))
            self._claim = claim

    def release(self) -> None:
        claim, self._claim, self._newest_step, self._verified = self._claim, None, None, set()
        if claim:
            claim.close()

    def adopt(self, search: Search[Any]) -> None:
        """Set aside the damaged files that a search found, and record the good one as the newest, already verified."""
        for entry, error in search.damaged.items():
            self.set_aside(entry, error)
        self._newest_step = UNKNOWN_STEP
        if search.found:
            self._newest_step = search.found[0].step
            self._verified.add(search.found[0].file_name)

    def resume_from(self, step: int) -> None:
        """Record the step that was restored, so that `admit` can refuse a save if the folder has later checkpoints."""
        self._resumed_from = step

    def admit(self, step: int) -> None:
        """Raise InputError if `step`, or the step that was restored, is earlier than the folder's newest checkpoint."""
        self.claim()
        newest, search = self._newest_step, None
        if newest is None:
            search = self.folder.search(CheckpointFile.verify)
            # With no good file, the damaged ones still show how far the run had come.
            damaged = [entry for entry, error in search.damaged.items() if not isinstance(error, ForeignFileError)]
            entries = [search.found[0]] if search.found else damaged
            newest = max((entry.step for entry in entries), default=UNKNOWN_STEP)
        went_back = self._resumed_from is not None and self._resumed_from < newest
        if step < newest or went_back:
            origin = f" after restoring step {self._resumed_from}" if went_back else ""
            raise InputError(
                f"Cannot save step {step}{origin}: {self._store.root} already holds step {newest}. Restore that, use "
                "another folder, or call rewind(step) or start_over(), which keep the later checkpoints in a subfolder."
            )
        self._resumed_from = None
        if search:
            self.adopt(search)

    def add(self, file_name: str, tree: dict[str, Any]) -> None:
        self.receive(file_name, tree, encode(tree, permanent=self._is_milestone(tree["step"])))

    def receive(self, file_name: str, header: dict[str, Any], pieces: Pieces) -> None:
        """Write a checkpoint whose `step` and `meta` are in `header`, and only then rotate older ones out."""
        step, self._run_id = header["step"], run_id_of(header)
        if file_name in self._store.names() and not self._make_way(file_name, self._run_id):
            raise InputError(
                f"Cannot save step {step}: {self._store.locate(file_name)} is another program's. Use another folder."
            )
        self._store.write(file_name, pieces)
        self._newest_step = max(step, self._newest_step or 0)
        self._verified.add(file_name)
        self.rotate()

    def add_snapshot(self, tree: dict[str, Any]) -> None:
        self.receive_snapshot(tree, encode(tree))

    def receive_snapshot(self, header: dict[str, Any], pieces: Pieces) -> None:
        """Write a snapshot, and delete as many of the run's others as the limits on their number and size require."""
        file_name, run_id = snapshot_name(header["step"]), run_id_of(header)
        exists = any(entry.file_name == file_name for entry in self.folder.snapshots())
        if exists and not self._make_way(file_name, run_id):
            logger.warning("%s is another program's, so it stays.", self._store.locate(file_name))
            return
        self._store.write(file_name, pieces)
        with self._store.open(file_name) as file:
            room = int(self.policy.snapshot_bytes // file.seek(0, io.SEEK_END))
        snapshots = self.folder.snapshots()
        kept = thinned([entry.step for entry in snapshots], min(self.policy.snapshots, room))
        for name in {entry.file_name for entry in snapshots if entry.step not in kept} - self.in_use:
            if not (self.folder.is_foreign(name) or self.folder.is_another_runs(name, run_id)):
                self._store.delete(name)

    def rotate(self) -> None:
        """Delete the run's surplus checkpoints. A failure is only a warning, and the next save tries again."""
        try:
            self._rotate()
        except OSError as error:
            logger.warning("Could not remove old checkpoints from %s: %s.", self._store.root, cause_of(error))

    def rewind(self, step: int) -> None:
        self.claim()
        self.folder.at_step(step, CheckpointFile.verify)
        self._supersede(entry.file_name for entry in self._oldest_first() if entry.step > step)

    def start_over(self) -> None:
        self.claim()
        self._supersede(self.folder.set_aside_names() + [entry.file_name for entry in self._oldest_first()])

    def supersede_snapshots_after(self, step: int) -> None:
        self._move_aside([entry.file_name for entry in self.folder.snapshots() if entry.step > step])

    def _make_way(self, file_name: str, run_id: str | None) -> bool:
        """Prepare to overwrite a file, by moving it aside if it belongs to another run.

        Returns False if another program wrote the file, which must then not be overwritten.
        """
        if self.folder.is_another_runs(file_name, run_id):
            self._move_aside([file_name])
            return True
        return not self.folder.is_foreign(file_name)

    def _oldest_first(self) -> list[Entry]:
        return [*self.folder.snapshots(), *reversed(self.folder.entries())]

    def _supersede(self, oldest_first: Iterable[str]) -> None:
        """Move files to a `superseded-N` subfolder, oldest first, and forget what was known of the folder.

        The newest file goes last, so that a resume after a crash part-way still finds the same state.
        """
        self._newest_step, self._verified = None, set()
        self._move_aside(oldest_first)

    def _move_aside(self, candidates: Iterable[str]) -> None:
        """Move files to a new `superseded-N` subfolder, except those of other programs."""
        if file_names := [name for name in candidates if not self.folder.is_foreign(name)]:
            subfolder = self._unused(map(SUPERSEDED.format, itertools.count(1)))
            for file_name in file_names:
                self._store.move(file_name, f"{subfolder}/{file_name}")
            logger.info("Moved %s to %s.", ", ".join(file_names), self._store.locate(subfolder))

    def _rotate(self) -> None:
        entries, keep = self.folder.numbered(), self.policy.keep
        if keep is None or len(entries) <= keep:
            return
        in_protected = set(self._store.names(PROTECTED))
        kept: list[Entry] = []
        older: list[Entry] = []
        for entry in entries:
            if entry.is_protected and _SPARED.format(entry.base_name) not in in_protected:
                continue
            is_wanted = len(kept) < keep or self._is_young(kept[-1])
            if self._is_good(entry, every_byte=is_wanted):
                (kept if is_wanted else older).append(entry)
        if not older:
            return
        with self.folder.open(kept[0]) as file:
            steps = sorted(file.tree["meta"].get(PROTECTED_STEPS, ()))
        expired = [entry for entry in older if not (entry.file_name in self.in_use or self._is_permanent(entry))]
        surplus = expired.copy()
        protected = [self._protect(step, kept + older, surplus) for step in steps]
        for entry in expired:
            if entry in surplus:
                self._store.delete(entry.file_name)
                self._verified.discard(entry.file_name)
            elif entry in protected and entry.base_name not in in_protected:
                self._store.write(f"{PROTECTED}/{_SPARED.format(entry.base_name)}", [])
                self._store.move(entry.file_name, f"{PROTECTED}/{entry.file_name}")
        self._delete_stale_notes()

    def _delete_stale_notes(self) -> None:
        """Delete the `.spared` marker of each checkpoint that is no longer in `protected/`.

        A marker says that rotation moved the checkpoint there, and may delete it later. A stale one would let rotation
        delete a file of the same name that the user puts there.
        """
        present = set(self._store.names(PROTECTED))
        for note in fnmatch.filter(present - set(map(_SPARED.format, present)), _SPARED.format("*")):
            self._store.delete(f"{PROTECTED}/{note}")

    def _protect(self, step: int, entries: list[Entry], surplus: list[Entry]) -> Entry | None:
        """Return the newest good checkpoint up to `step`, and remove it from `surplus`, the list of those to delete."""
        for entry in (entry for entry in entries if entry.step <= step):
            if entry in surplus:
                surplus.remove(entry)
            # Verify the whole file only when rotation is about to delete its fallback.
            if self._is_good(entry, every_byte=any(other.step < entry.step for other in surplus)):
                return entry
        return None

    def _is_young(self, entry: Entry) -> bool:
        minutes = self.policy.keep_minutes
        return minutes is not None and self._store.age(entry.file_name) < minutes * 60

    def _is_milestone(self, step: int) -> bool:
        return self.policy.keep_period is not None and step % self.policy.keep_period == 0

    def _is_permanent(self, entry: Entry) -> bool:
        """Whether rotation must never delete this checkpoint, because its step is a multiple of `keep_period`.

        Such a file is marked when it is saved, so it also stays if the period changes later.
        """
        with self.folder.open(entry) as file:
            return file.index.permanent or self._is_milestone(entry.step)

    def _is_good(self, entry: Entry, *, every_byte: bool) -> bool:
        """Whether a file is this run's and undamaged. Only such a file counts toward `keep` or may be deleted."""
        try:
            with self.folder.open(entry) as file:
                if run_id_of(file.tree) != self._run_id:
                    return False
                if every_byte and entry.file_name not in self._verified:
                    file.verify()
                    self._verified.add(entry.file_name)
        except (NewerFormatError, ForeignFileError, FileNotFoundError):
            return False
        except DamagedCheckpointError as error:
            if entry.file_name not in self.in_use:
                self.set_aside(entry, error)
            return False
        return True

    def set_aside(self, entry: Entry, error: DamagedCheckpointError) -> None:
        if isinstance(error, ForeignFileError):
            logger.warning("%s It is left as it is.", error)
            return
        self.claim()
        suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
        new_name = self._unused(f"{entry.base_name}.damaged{suffix}" for suffix in suffixes)
        self._store.move(entry.file_name, new_name)
        self._verified.discard(entry.file_name)
        logger.warning("%s It is set aside as %s.", error, new_name)

    def _unused(self, candidates: Iterable[str]) -> str:
        taken = set(self._store.names())
        return next(name for name in candidates if name not in taken)
