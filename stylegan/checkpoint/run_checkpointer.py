"""What the trainer needs beyond `Checkpointer`: snapshots, an outbox, and a resume that reads its file once."""

import dataclasses
import logging
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from stylegan import parallel
from stylegan.checkpoint import capture
from stylegan.checkpoint.checkpointer import Checkpointer, Restored
from stylegan.checkpoint.decoding import CheckpointFile
from stylegan.checkpoint.encoding import encode
from stylegan.checkpoint.errors import NonFiniteError
from stylegan.checkpoint.folder import UNSENT, Folder, despite_rotation, explaining_read_errors
from stylegan.checkpoint.index import FORMAT_VERSION, Index
from stylegan.checkpoint.outbox import Outbox, Preamble
from stylegan.checkpoint.retention import Retention
from stylegan.config.schema import CheckpointConfig
from stylegan.errors import cause_of, storage_error
from stylegan.io import stores, trees
from stylegan.io.trees import Selection

logger = logging.getLogger(__name__)

_COLAB_DRIVE, _DRIVE_MINUTES = "/content/drive/", 30
_SLACK_SECONDS = 1  # so that a call's own time limit comes first


class RunCheckpointer(Checkpointer):
    """The checkpoints of a run. With `checkpoint.dir`, saves wait in the run folder until they have been sent there."""

    def __init__(self, run_dir: Path, settings: CheckpointConfig, preamble: Preamble) -> None:
        directory = settings.dir or run_dir / "checkpoints"
        shared = {"every_steps", "every_minutes", "keep", "keep_period", "keep_minutes", "background"}
        super().__init__(directory, replicated=True, **settings.model_dump(include=shared))
        self.store = stores.store_at(directory, settings.timeout_seconds)
        is_on_drive = self.store.root.startswith(_COLAB_DRIVE)
        self._policy = dataclasses.replace(
            self._policy,
            keep_minutes=settings.keep_minutes or (_DRIVE_MINUTES if is_on_drive else None),
            snapshots=settings.snapshots,
            snapshot_bytes=settings.snapshot_gb * 1e9,
        )
        self._unsent = stores.DiskStore(run_dir / UNSENT)
        self._outbox: Outbox | None = None
        self.is_elsewhere = (
            stores.is_remote(directory) or Path(directory).resolve() != (run_dir / "checkpoints").resolve()
        )
        # Saves may also be left over from a `checkpoint.dir` that has since been unset.
        if self.is_elsewhere or ((run_dir / UNSENT).is_dir() and self.has_unsent()):
            timeout = settings.timeout_seconds + _SLACK_SECONDS
            preamble = preamble if self.is_elsewhere else lambda _: iter(())
            self._folder = Folder(stores.OverlaidStore(self._unsent, self.store))
            self._retention = self._outbox = Outbox(self.store, self._unsent, self._policy, preamble, timeout)
        else:
            self._folder = Folder(self.store)
            self._retention = Retention(self._folder, self._policy)
        self._snapshot_writer = ThreadPoolExecutor(1, thread_name_prefix="snapshot writer")
        self._snapshot: Future[None] | None = None
        self._snapshot_failed = False
        self._is_restored = False
        self._peeked: tuple[Index, dict[str, Any]] | None = None

    def has_unsent(self) -> bool:
        unsent = Folder(self._unsent)
        return bool(despite_rotation(unsent.entries) or unsent.snapshots())

    def newest_stored(self) -> dict[str, Any] | None:
        """The index of the newest checkpoint that has reached its place: its entries, without their arrays."""
        with explaining_read_errors(self.store.root):
            found = Folder(self.store).search(lambda file: file.tree).found
        return found[1] if found else None

    def hurry(self, seconds: float) -> None:
        """Have the next save due this soon, and each later one twice as long after the last, up to the usual."""
        self._schedule.hurry(seconds)

    @property
    def is_hurried(self) -> bool:
        return self._schedule.is_hurried

    def steps(self) -> list[int]:
        """The steps that can be resumed, in order."""
        with explaining_read_errors(self.store.root):
            return sorted({entry.step for entry in self._folder.entries() if entry.step >= 0})

    def catch_up(self) -> None:
        """Send the saves that an earlier start could not."""
        if self._outbox:
            self._change(self._outbox.catch_up)

    def send_record(self) -> None:
        if self._outbox:
            self._outbox.send_preamble()

    def supersede_snapshots_after(self, step: int) -> None:
        """For a start that will not repeat the steps which a killed one took."""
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

    def unsent(self, location: str) -> str:
        """Where the file that `save` named waits until it is sent."""
        return self._unsent.locate(location.rpartition("/")[2])

    def save_snapshot(self, step: int, entries: Mapping[str, Any], meta: Mapping[str, Any]) -> None:
        """Add to the thinning series of snapshots, in the background. A failure costs one warning."""
        if not (self._policy.snapshots and parallel.is_main_process()):
            return
        self._wait_for_snapshot()
        header = {"format_version": FORMAT_VERSION, "step": step, "meta": dict(meta)}
        tree = capture.take(header | dict(entries), replicated=True, independent=True)
        self._snapshot = self._snapshot_writer.submit(self._write_snapshot, tree)

    def due(self, step: int) -> bool:
        if self._outbox:
            self._outbox.poll()
        return super().due(step)

    def restore(self, *arguments: Any, **options: Any) -> Restored | None:
        try:
            return super().restore(*arguments, **options)
        finally:
            self._is_restored, self._peeked = True, None

    def close(self) -> None:
        self._snapshot_writer.shutdown()
        super().close()

    def _add(self, file_name: str, tree: dict[str, Any]) -> None:
        self._wait_for_snapshot()  # A resume from this checkpoint would not take that snapshot again.
        super()._add(file_name, tree)

    def _contents(self, file: CheckpointFile, selection: Selection) -> dict[str, Any]:
        """A look at the start has to check every byte, so it keeps them for the restore."""
        if self._is_restored:
            return super()._contents(file, selection)
        if self._peeked is None or self._peeked[0] != file.index:
            self._peeked = None
            self._peeked = file.index, file.read(Selection())
        entries = {name: selection.prune(entry, name) for name, entry in self._peeked[1].items()}
        return {name: entry for name, entry in entries.items() if entry is not trees.ABSENT}

    def _wait_for_snapshot(self) -> None:
        if self._snapshot:
            self._snapshot.result()

    def _write_snapshot(self, tree: dict[str, Any]) -> None:
        try:
            capture.check_finite(tree, self._allow_nonfinite)
            self._retention.add_snapshot(tree["step"], encode(tree))
        except (OSError, NonFiniteError) as error:
            if not self._snapshot_failed:
                logger.warning("Could not keep a snapshot of step %d: %s.", tree["step"], cause_of(error).rstrip("."))
            self._snapshot_failed = True
