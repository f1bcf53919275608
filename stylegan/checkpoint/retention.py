"""Every change to a folder of checkpoints: adding, rotating, setting aside and going back."""

import contextlib
import itertools
import logging
from collections.abc import Iterable
from typing import Any

from stylegan.checkpoint.decoding import CheckpointFile
from stylegan.checkpoint.encoding import encode
from stylegan.checkpoint.errors import DamagedCheckpointError, NewerFormatError
from stylegan.checkpoint.folder import UNKNOWN_STEP, Entry, Folder, Search
from stylegan.errors import InputError, cause_of

logger = logging.getLogger(__name__)


class Retention:
    """A folder's one writer. It takes the lock before its first change and holds it until `release`."""

    def __init__(self, folder: Folder, keep: int | None, keep_period: int | None) -> None:
        self._folder, self._store = folder, folder.store
        self._keep, self._keep_period = keep, keep_period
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
            claim.enter_context(self._store.claim(self._folder.prefix))
            self._claim = claim

    def release(self) -> None:
        claim, self._claim, self._newest_step, self._sound = self._claim, None, None, set()
        if claim:
            claim.close()

    def adopt(self, search: Search[Any]) -> None:
        """Act on a search that checked every byte: set aside what was damaged, and remember what was not."""
        for entry, error in search.damaged.items():
            self._set_aside(entry, error)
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
            search = self._folder.search(CheckpointFile.verify)
            # With no good file, the damaged ones still show how far the run had come.
            entries = [search.found[0]] if search.found else search.damaged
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
        """Write a checkpoint, and only then delete the ones that it makes surplus."""
        self._store.write(file_name, encode(tree, permanent=self._is_milestone(tree["step"])))
        self._newest_step = tree["step"]
        self._sound.add(file_name)
        try:
            self._rotate()
        except OSError as error:
            logger.warning("Could not remove old checkpoints from %s: %s.", self._store.root, cause_of(error))

    def rewind(self, step: int) -> None:
        self.claim()
        self._folder.at_step(step, CheckpointFile.verify)
        self._supersede(entry.file_name for entry in reversed(self._folder.entries()) if entry.step > step)

    def start_over(self) -> None:
        self.claim()
        oldest_first = [entry.file_name for entry in reversed(self._folder.entries())]
        self._supersede(self._folder.set_aside_names() + oldest_first)

    def _supersede(self, oldest_first: Iterable[str]) -> None:
        """Move files to a new subfolder. The newest goes last, so a crash before then changes no resume."""
        file_names = list(oldest_first)
        subfolder = self._unused(f"superseded-{number}" for number in itertools.count(1))
        self._newest_step, self._sound = None, set()
        for file_name in file_names:
            self._store.move(file_name, f"{subfolder}/{file_name}")
        if file_names:
            logger.info("Moved %s to %s.", ", ".join(file_names), self._store.locate(subfolder))

    def _rotate(self) -> None:
        numbered = self._folder.numbered()
        if self._keep is None or len(numbered) <= self._keep:
            return
        kept = 0
        for entry in numbered:
            if kept < self._keep:
                kept += self._is_sound(entry, every_byte=True)
            elif self._is_surplus(entry):
                self._store.delete(entry.file_name)
                self._sound.discard(entry.file_name)

    def _is_milestone(self, step: int) -> bool:
        return self._keep_period is not None and step % self._keep_period == 0

    def _is_surplus(self, entry: Entry) -> bool:
        """A file that was saved as a milestone says so itself, since a later writer may have another period."""
        if self._is_milestone(entry.step) or not self._is_sound(entry, every_byte=False):
            return False
        with self._folder.open(entry) as file:
            return not file.index.permanent

    def _is_sound(self, entry: Entry, *, every_byte: bool) -> bool:
        """Whether a file is ours and undamaged. Only such a file counts toward `keep` or may be deleted."""
        try:
            with self._folder.open(entry) as file:
                if every_byte and entry.file_name not in self._sound:
                    file.verify()
                    self._sound.add(entry.file_name)
        except NewerFormatError:
            return False
        except DamagedCheckpointError as error:
            self._set_aside(entry, error)
            return False
        return True

    def _set_aside(self, entry: Entry, error: DamagedCheckpointError) -> None:
        self.claim()
        suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
        new_name = self._unused(f"{entry.file_name}.damaged{suffix}" for suffix in suffixes)
        self._store.move(entry.file_name, new_name)
        self._sound.discard(entry.file_name)
        logger.warning("%s It is set aside as %s.", error, new_name)

    def _unused(self, candidates: Iterable[str]) -> str:
        taken = set(self._store.names())
        return next(name for name in candidates if name not in taken)
