"""Every change to a folder of checkpoints: adding, rotating, protecting, setting aside and going back."""

import contextlib
import dataclasses
import io
import itertools
import logging
from collections.abc import Iterable
from typing import Any

from stylegan.checkpoint.decoding import CheckpointFile
from stylegan.checkpoint.encoding import encode
from stylegan.checkpoint.errors import DamagedCheckpointError, ForeignFileError, NewerFormatError
from stylegan.checkpoint.folder import PROTECTED, UNKNOWN_STEP, Entry, Folder, Search, snapshot_name
from stylegan.checkpoint.thinning import thinned
from stylegan.errors import InputError, cause_of
from stylegan.io.stores import Pieces

logger = logging.getLogger(__name__)

# In a checkpoint's `meta`: steps, for each of which the newest good checkpoint up to it outlasts rotation.
PROTECTED_STEPS = "protected_steps"


@dataclasses.dataclass(frozen=True)
class Policy:
    """What stays. `Checkpointer` explains the first three."""

    keep: int | None
    keep_period: int | None = None
    keep_minutes: float | None = None
    snapshots: int = 0
    snapshot_bytes: float = 0


class Retention:
    """A folder's one writer. It takes the lock before its first change and holds it until `release`."""

    def __init__(self, folder: Folder, policy: Policy) -> None:
        self.folder, self._store, self._policy = folder, folder.store, policy
        self._claim: contextlib.ExitStack | None = None
        # What is known of the folder stays true only while the lock is held.
        self._newest_step: int | None = None
        self._sound: set[str] = set()
        self._resumed_from: int | None = None

    @property
    def is_claimed(self) -> bool:
        return self._claim is not None

    def claim(self) -> None:
        if self._claim is None:
            claim = contextlib.ExitStack()
            claim.enter_context(self._store.claim(self.folder.prefix))
            self._claim = claim

    def release(self) -> None:
        claim, self._claim, self._newest_step, self._sound = self._claim, None, None, set()
        if claim:
            claim.close()

    def adopt(self, search: Search[Any]) -> None:
        """Act on a search that checked every byte: set aside what was damaged, and remember what was not."""
        for entry, error in search.damaged.items():
            self.set_aside(entry, error)
        self._newest_step = UNKNOWN_STEP
        if search.found:
            self._newest_step = search.found[0].step
            self._sound.add(search.found[0].file_name)

    def resume_from(self, step: int) -> None:
        """Note which step the next save descends from."""
        self._resumed_from = step

    def admit(self, step: int) -> None:
        """Refuse a save that would replace the folder's history with another one."""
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
        self.receive(file_name, tree["step"], encode(tree, permanent=self._is_milestone(tree["step"])))

    def receive(self, file_name: str, step: int, pieces: Pieces) -> None:
        """Write a checkpoint, and only then delete the ones that it makes surplus."""
        if file_name in self._store.names() and self.folder.is_foreign(file_name):
            raise InputError(
                f"Cannot save step {step}: {self._store.locate(file_name)} is another program's. Use another folder."
            )
        self._store.write(file_name, pieces)
        self._newest_step = max(step, self._newest_step or 0)
        self._sound.add(file_name)
        try:
            self._rotate()
        except OSError as error:
            logger.warning("Could not remove old checkpoints from %s: %s.", self._store.root, cause_of(error))

    def add_snapshot(self, step: int, pieces: Pieces) -> None:
        """Write a snapshot, and thin the series to what the policy allows."""
        if any(entry.step == step and self.folder.is_foreign(entry.file_name) for entry in self.folder.snapshots()):
            logger.warning("%s is another program's, so it stays.", self._store.locate(snapshot_name(step)))
            return
        self._store.write(snapshot_name(step), pieces)
        with self._store.open(snapshot_name(step)) as file:
            room = int(self._policy.snapshot_bytes // file.seek(0, io.SEEK_END))
        snapshots = self.folder.snapshots()
        kept = thinned([entry.step for entry in snapshots], min(self._policy.snapshots, room))
        for entry in snapshots:
            if entry.step not in kept and not self.folder.is_foreign(entry.file_name):
                self._store.delete(entry.file_name)

    def rewind(self, step: int) -> None:
        self.claim()
        self.folder.at_step(step, CheckpointFile.verify)
        self._supersede(entry.file_name for entry in self._oldest_first() if entry.step > step)

    def start_over(self) -> None:
        self.claim()
        self._supersede(self.folder.set_aside_names() + [entry.file_name for entry in self._oldest_first()])

    def supersede_snapshots_after(self, step: int) -> None:
        if later := [entry.file_name for entry in self.folder.snapshots() if entry.step > step]:
            known = self._newest_step, self._sound
            self._supersede(later)
            self._newest_step, self._sound = known

    def _oldest_first(self) -> list[Entry]:
        return [*self.folder.snapshots(), *reversed(self.folder.entries())]

    def _supersede(self, oldest_first: Iterable[str]) -> None:
        """Move files to a new subfolder. The newest goes last, so a crash before then changes no resume."""
        file_names = [name for name in oldest_first if not self.folder.is_foreign(name)]
        subfolder = self._unused(f"superseded-{number}" for number in itertools.count(1))
        self._newest_step, self._sound = None, set()
        for file_name in file_names:
            self._store.move(file_name, f"{subfolder}/{file_name}")
        if file_names:
            logger.info("Moved %s to %s.", ", ".join(file_names), self._store.locate(subfolder))

    def _rotate(self) -> None:
        entries, keep = self.folder.numbered(), self._policy.keep
        if keep is None or len(entries) <= keep:
            return
        kept: list[Entry] = []
        older: list[Entry] = []
        for entry in entries:
            is_wanted = len(kept) < keep or self._is_young(kept[-1])
            if self._is_sound(entry, every_byte=is_wanted):
                (kept if is_wanted else older).append(entry)
        if not older:
            return
        with self.folder.open(kept[0]) as file:
            meta = file.tree["meta"]
        surplus = [entry for entry in older if self._is_surplus(entry, meta.get("run_id"))]
        protected = [self._protect(step, kept + older, surplus) for step in sorted(meta.get(PROTECTED_STEPS, ()))]
        for entry in older:
            if entry in surplus:
                self._store.delete(entry.file_name)
                self._sound.discard(entry.file_name)
            elif entry in protected and not entry.is_protected and self._is_surplus(entry, meta.get("run_id")):
                self._store.move(entry.file_name, f"{PROTECTED}/{entry.file_name}")

    def _protect(self, step: int, entries: list[Entry], surplus: list[Entry]) -> Entry | None:
        """Find the newest good checkpoint up to `step`, and take it out of the `surplus`."""
        for entry in (entry for entry in entries if entry.step <= step):
            if entry in surplus:
                surplus.remove(entry)
            # Every byte counts only if the one that would stand in for it is about to go.
            if self._is_sound(entry, every_byte=any(other.step < entry.step for other in surplus)):
                return entry
        return None

    def _is_young(self, entry: Entry) -> bool:
        minutes = self._policy.keep_minutes
        return minutes is not None and self._store.age(entry.file_name) < minutes * 60

    def _is_milestone(self, step: int) -> bool:
        return self._policy.keep_period is not None and step % self._policy.keep_period == 0

    def _is_surplus(self, entry: Entry, run_id: str | None) -> bool:
        """A file that was saved as a milestone says so itself, since a later writer may have another period."""
        with self.folder.open(entry) as file:
            is_ours = not run_id or file.tree["meta"].get("run_id") in (run_id, None)
            return is_ours and not file.index.permanent and not self._is_milestone(entry.step)

    def _is_sound(self, entry: Entry, *, every_byte: bool) -> bool:
        """Whether a file is ours and undamaged. Only such a file counts toward `keep` or may be deleted."""
        try:
            with self.folder.open(entry) as file:
                if every_byte and entry.file_name not in self._sound:
                    file.verify()
                    self._sound.add(entry.file_name)
        except (NewerFormatError, ForeignFileError, FileNotFoundError):
            return False
        except DamagedCheckpointError as error:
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
        self._sound.discard(entry.file_name)
        logger.warning("%s It is set aside as %s.", error, new_name)

    def _unused(self, candidates: Iterable[str]) -> str:
        taken = set(self._store.names())
        return next(name for name in candidates if name not in taken)
