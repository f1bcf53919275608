"""Saving to a place that may stall or fail: each file goes to a local folder first, and a thread sends it on."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from stylegan.checkpoint.decoding import CheckpointFile
from stylegan.checkpoint.errors import DamagedCheckpointError
from stylegan.checkpoint.folder import Entry, Folder
from stylegan.checkpoint.retention import Policy, Retention
from stylegan.errors import StyleGANError, cause_of
from stylegan.io.stores import Pieces, Store, pieces_of

logger = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 1.0, 60.0  # between tries at a store that is down
_SENDER = "checkpoint sender"

# Writes to the store what must be there before a checkpoint is, and yields after each file.
Preamble = Callable[[Store], Iterator[None]]


class Outbox(Retention):
    """The `Retention` of a remote folder, whose new files wait in a local one.

    Each folder rotates by itself, so nothing leaves the remote one before what replaces it has arrived.

    Args:
        timeout: How long to wait for a sign that sending moves on.
    """

    def __init__(self, remote: Store, local: Store, policy: Policy, preamble: Preamble, timeout: float) -> None:
        super().__init__(Folder(remote), policy)
        self._local, self._preamble, self._timeout = Retention(Folder(local), policy), preamble, timeout
        self._local_lock, self._remote_lock = threading.Lock(), threading.Lock()
        self._last_progress, self._owes_preamble = 0.0, False
        self._changed = threading.Condition()  # guards all that follows
        self._sender: threading.Thread | None = None
        self._asked = self._tried = 0  # Requests to send are numbered.
        self._failure: Exception | None = None  # of the last try

    def catch_up(self) -> None:
        """Send what an earlier start left, unless the run has gone further elsewhere since."""
        local = self._local.folder
        if local.entries():
            self._local.adopt(search := local.search(CheckpointFile.verify))
            theirs = self.folder.search(lambda file: None).found
            if search.found and (not theirs or search.found[0].step >= theirs[0].step):
                logger.info("Sending the checkpoints in %s to %s.", local.store.root, self._store.root)
            else:
                self._local.start_over()
        self._send_all()

    def add(self, file_name: str, tree: dict[str, Any]) -> None:
        try:
            with self._local_lock:
                self._local.claim()
                self._local.add(file_name, tree)
        except OSError:
            # The local folder is full, but the remote one may not be.
            if not self._remote_lock.acquire(timeout=self._timeout):
                raise
            try:
                self._owes_preamble = True
                self._send_all()
                super().add(file_name, tree)
            finally:
                self._remote_lock.release()
        else:
            self._ask()

    def add_snapshot(self, step: int, pieces: Pieces) -> None:
        with self._local_lock:
            self._local.add_snapshot(step, pieces)
        self._ask()

    def send_preamble(self) -> None:
        """In the background, without waiting for a checkpoint to go with it."""
        self._owes_preamble = True
        self._ask()

    def poll(self) -> None:
        """Raise a failure that no later try will mend."""
        if self._failure and not isinstance(self._failure, OSError):
            raise self._failure

    def flush(self) -> None:
        """Wait until all is sent, for as long as the sending moves on. Raises OSError if it fails."""
        request = self._ask()
        self._progress()
        with self._changed:
            while self._tried < request:
                if (left := self._last_progress + self._timeout - time.monotonic()) <= 0:
                    self._failure = TimeoutError(f"it has not answered in {self._timeout:g} s")
                    break
                self._changed.wait(left)
            if self._failure:
                raise self._failure

    def release(self) -> None:
        """Even a run that has failed sends what it can, since its machine may not come back."""
        if self._tried < self._asked and not self._failure:
            with contextlib.suppress(OSError, StyleGANError):
                self.flush()
        with self._changed:
            self._sender = None
            self._changed.notify_all()
        self._local.release()
        super().release()

    def _ask(self) -> int:
        with self._changed:
            self._asked += 1
            if self._sender is None:
                self._sender = threading.Thread(target=self._keep_sending, name=_SENDER, daemon=True)
                self._sender.start()
            self._changed.notify_all()
            return self._asked

    def _keep_sending(self) -> None:
        pause, this = FIRST_PAUSE_SECONDS, threading.current_thread()
        while True:
            with self._changed:
                patience = pause if self._failure else None
                self._changed.wait_for(lambda: self._tried < self._asked or self._sender is not this, patience)
                if self._sender is not this:
                    return
                request = self._asked
            failure = self._try_to_send()
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS) if failure else FIRST_PAUSE_SECONDS
            with self._changed:
                self._tried, self._failure = request, failure
                self._changed.notify_all()

    def _try_to_send(self) -> Exception | None:
        try:
            with self._remote_lock:
                self._send_all()
        except Exception as error:
            if isinstance(error, OSError) and not self._failure:
                advice = f"Saves wait in {self._local.folder.store.root} until they can be sent."
                logger.warning("Cannot write to %s: %s. %s", self._store.root, cause_of(error).rstrip("."), advice)
            return error
        if self._failure:
            logger.info("%s works again, and has every save.", self._store.root)
        return None

    def _send_all(self) -> None:
        local = self._local.folder
        with contextlib.ExitStack() as stack:
            # An open file outlasts local rotation, and the preamble that follows covers all of these.
            with self._local_lock:
                checkpoints = self._opened(local.entries()[::-1], stack)
                snapshots = self._opened(local.snapshots(), stack)
            if checkpoints or self._owes_preamble:
                for _ in self._preamble(self._store):
                    self._progress()
                self._owes_preamble = False
            for entry, file in checkpoints.items():
                if self._is_whole(entry, file):
                    self.receive(entry.base_name, entry.step, self._pieces(file))
                    self._remove_local(entry, file)
            for entry, file in snapshots.items():
                if self._is_whole(entry, file):
                    super().add_snapshot(entry.step, self._pieces(file))
                    self._remove_local(entry, file)

    def _opened(self, entries: list[Entry], stack: contextlib.ExitStack) -> dict[Entry, CheckpointFile]:
        files = {}
        for entry in entries:
            try:
                files[entry] = stack.enter_context(self._local.folder.open(entry))
            except DamagedCheckpointError as error:
                self._local.set_aside(entry, error)
        return files

    def _is_whole(self, entry: Entry, file: CheckpointFile) -> bool:
        try:
            file.verify()
        except DamagedCheckpointError as error:
            with self._local_lock, contextlib.suppress(FileNotFoundError):
                self._local.set_aside(entry, error)
            return False
        return True

    def _remove_local(self, sent: Entry, file: CheckpointFile) -> None:
        """Rotation may have moved the file since, and a save may have replaced it."""
        local = self._local.folder
        with self._local_lock:
            for entry in (*local.entries(), *local.snapshots()):
                if entry.base_name == sent.base_name:
                    with contextlib.suppress(DamagedCheckpointError), local.open(entry) as present:
                        if present.index == file.index:
                            local.store.delete(entry.file_name)

    def _pieces(self, file: CheckpointFile) -> Iterator[bytes]:
        for piece in pieces_of(file.raw):
            self._progress()
            yield piece
        self._progress()

    def _progress(self) -> None:
        if threading.current_thread().name == _SENDER and threading.current_thread() is not self._sender:
            raise StyleGANError("The folder has been released.")
        self._last_progress = time.monotonic()
