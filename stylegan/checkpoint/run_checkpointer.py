"""The trainer's checkpointer.

To the base class it adds snapshots, background sending to `checkpoint.dir`, and a resume that reads its file only once.
"""

import collections
import logging
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

from stylegan import parallel
from stylegan.checkpoint import capture
from stylegan.checkpoint.base import BaseCheckpointer, Restored
from stylegan.checkpoint.decoding import CheckpointFile
from stylegan.checkpoint.errors import NonFiniteError
from stylegan.checkpoint.folder import Folder, despite_rotation, explaining_read_errors
from stylegan.checkpoint.index import FORMAT_VERSION, Index
from stylegan.checkpoint.outbox import Outbox, Preamble
from stylegan.checkpoint.retention import Policy, Retention
from stylegan.checkpoint.schedule import Schedule
from stylegan.config.schema import CheckpointConfig
from stylegan.errors import cause_of, storage_error
from stylegan.io import trees
from stylegan.io.mounts import DriveStore
from stylegan.io.stores import OverlaidStore, Store
from stylegan.io.trees import Selection

logger = logging.getLogger(__name__)

_WAITING_SNAPSHOTS = 4  # in memory, while there is nowhere to write them
_SLACK_SECONDS = 1  # so that a call's own time limit comes first


class RunCheckpointer(BaseCheckpointer):
    """Saves and restores a run's checkpoints. `on_saved` is called on the writer's thread after each is written."""

    def __init__(
        self,
        folder: Folder,
        retention: Retention,
        schedule: Schedule,
        *,
        background: bool,
        on_saved: Callable[[], None],
    ) -> None:
        self._on_saved, self._reader = on_saved, _ReadingOnce()
        super().__init__(
            folder, retention, schedule, background=background, replicated=True, write=self._write, read=self._reader
        )
        self.store = retention.folder.store
        self._outbox = retention if isinstance(retention, Outbox) else None
        self._snapshot_writer = ThreadPoolExecutor(1, thread_name_prefix="snapshot writer")
        self._snapshot: Future[None] | None = None
        self._snapshot_failed = False
        self._unwritten: collections.deque[dict[str, Any]] = collections.deque(maxlen=_WAITING_SNAPSHOTS)
        self._unwritten_lock = threading.Lock()

    @classmethod
    def of(
        cls,
        settings: CheckpointConfig,
        store: Store,
        unsent: Store | None,
        preamble: Preamble,
        on_saved: Callable[[], None] = lambda: None,
    ) -> Self:
        """Build a checkpointer for `store` from the `checkpoint` settings.

        If the local folder `unsent` is given, each save is written there first. A thread then sends it to `store`,
        after `preamble` has sent the run's metrics and previews.
        """
        keep_minutes = settings.keep_minutes or (DriveStore.UPLOAD_MINUTES if DriveStore.holds(store.root) else None)
        policy = Policy(
            settings.keep, settings.keep_period, keep_minutes, settings.snapshots, settings.snapshot_gb * 1e9
        )
        if unsent:
            folder = Folder(OverlaidStore(unsent, store))
            retention: Retention = Outbox(store, unsent, policy, preamble, settings.timeout_seconds + _SLACK_SECONDS)
        else:
            retention = Retention(folder := Folder(store), policy)
        schedule = Schedule([settings.every_steps, settings.keep_period], settings.every_minutes, time.monotonic)
        return cls(folder, retention, schedule, background=settings.background, on_saved=on_saved)

    @staticmethod
    def has_files(store: Store) -> bool:
        """Whether a store holds any checkpoint or snapshot."""
        folder = Folder(store)
        return bool(despite_rotation(folder.entries) or folder.snapshots())

    @staticmethod
    def newest_in(store: Store) -> dict[str, Any] | None:
        """The entries of a store's newest checkpoint, without their arrays. Only the file's index is read."""
        with explaining_read_errors(store.root):
            found = Folder(store).search(lambda file: file.tree).found
        return found[1] if found else None

    def save_sooner(self, seconds: float) -> None:
        """Make the next save due in `seconds`. The interval then doubles with each save, up to the configured one."""
        self._schedule.save_sooner(seconds)

    @property
    def saves_sooner(self) -> bool:
        return self._schedule.saves_sooner

    def steps(self) -> list[int]:
        """The steps that can be resumed, in order."""
        with explaining_read_errors(self.store.root):
            return sorted({entry.step for entry in despite_rotation(self._folder.entries) if entry.step >= 0})

    def catch_up(self, going_back_to: int | None = None) -> None:
        """Send the checkpoints that an earlier launch could not send to `checkpoint.dir`.

        Meanwhile, rotation does not delete the checkpoint of the step `going_back_to`.
        """
        if outbox := self._outbox:
            self._change(lambda: outbox.catch_up(going_back_to))

    def send_record(self) -> None:
        """Have the run's metrics, events and previews sent to `checkpoint.dir`, in the background."""
        if self._outbox:
            self._outbox.send_preamble()

    def supersede_snapshots_after(self, step: int) -> None:
        """Move aside the snapshots after `step`, which an earlier launch left and this one will not reproduce."""
        self._change(lambda: self._retention.supersede_snapshots_after(step))

    def flush(self) -> None:
        """Return once every save has reached `checkpoint.dir`, or raise why not."""
        self._wait_for_snapshot()
        self.wait()
        if self._outbox and parallel.is_main_process():
            try:
                self._outbox.flush()
            except OSError as error:
                raise storage_error(f"Cannot write to {self.store.root}", error) from error

    def save_snapshot(self, step: int, entries: Mapping[str, Any], meta: Mapping[str, Any]) -> None:
        """Write a snapshot in the background, and thin out the older ones. One that fails is tried at the next save."""
        if not (self._retention.policy.snapshots and parallel.is_main_process()):
            return
        self._wait_for_snapshot()
        header = {"format_version": FORMAT_VERSION, "step": step, "meta": dict(meta)}
        tree = capture.take(header | dict(entries), replicated=True, independent=True)
        self._snapshot = self._snapshot_writer.submit(self._write_snapshots, tree)

    def due(self, step: int) -> bool:
        if self._outbox:
            self._outbox.poll()
        return super().due(step)

    def restore(self, *arguments: Any, **options: Any) -> Restored | None:
        try:
            return super().restore(*arguments, **options)
        finally:
            self._reader.stop_keeping()

    def close(self) -> None:
        self._snapshot_writer.shutdown()
        super().close()

    def _write(self, file_name: str, tree: dict[str, Any]) -> None:
        self._wait_for_snapshot()  # A resume from this checkpoint would not take that snapshot again.
        self._write_snapshots()
        self._retention.add(file_name, tree)
        self._on_saved()

    def _wait_for_snapshot(self) -> None:
        if self._snapshot:
            self._snapshot.result()

    def _write_snapshots(self, *new: dict[str, Any]) -> None:
        """Write the snapshots that could not be written earlier, and then the `new` one."""
        with self._unwritten_lock:
            try:
                for tree in new:
                    capture.check_finite(tree, self._allow_nonfinite)
                    self._unwritten.append(tree)
                while self._unwritten:
                    self._retention.add_snapshot(tree := self._unwritten[0])
                    self._unwritten.popleft()
            except (OSError, NonFiniteError) as error:
                if not self._snapshot_failed:
                    cause = cause_of(error).rstrip(".")
                    logger.warning("Could not write the snapshot of step %d: %s.", tree["step"], cause)
                self._snapshot_failed = True


class _ReadingOnce:
    """A checkpoint reader that keeps the arrays which start-up verifies, so that a restore need not reread them."""

    def __init__(self) -> None:
        self._is_keeping = True
        self._kept: tuple[Index, dict[str, Any]] | None = None

    def __call__(self, file: CheckpointFile, selection: Selection) -> dict[str, Any]:
        if not self._is_keeping:
            return file.read(selection, check_all=True)
        if self._kept is None or self._kept[0] != file.index:
            self._kept = None  # Free the last file's arrays first.
            self._kept = file.index, file.read(Selection())
        entries = {name: selection.prune(entry, name) for name, entry in self._kept[1].items()}
        return {name: entry for name, entry in entries.items() if entry is not trees.ABSENT}

    def stop_keeping(self) -> None:
        self._is_keeping, self._kept = False, None
