"""Saving to storage that may stall or fail: each file is written locally first, and a thread then uploads it."""

import contextlib
import functools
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
from stylegan.run_files.names import PROTECTED

logger = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 1.0, 60.0  # between tries at a store that is down
_SENDER = "checkpoint sender"

# Writes to the store what must be there before a checkpoint is, and yields after each file.
Preamble = Callable[[Store], Iterator[None]]


class Outbox(Retention):
    """Writes checkpoints to a local folder, and sends them to a remote folder on a background thread.

    The two folders rotate separately, so a remote checkpoint is deleted only after a newer one has arrived there.

    Args:
        preamble: Sends the run's metrics and previews, which must arrive before the checkpoint itself.
        timeout: Seconds without progress after which waiting for the sender is given up.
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

    def catch_up(self, going_back_to: int | None = None) -> None:
        """Send the checkpoints that an earlier launch left unsent, unless the remote folder has a later step.

        Rotation keeps the checkpoint of the step `going_back_to` while they arrive.
        """
        local = self._local.folder
        if local.entries():
            self._local.adopt(search := local.search(CheckpointFile.verify))
            theirs = self.folder.search(lambda file: None).found
            if search.found and (not theirs or search.found[0].step >= theirs[0].step):
                logger.info("Sending the checkpoints in %s to %s.", local.store.root, self._store.root)
            else:
                self._local.start_over()
        spared = [self.folder.file_name(going_back_to)] if going_back_to else []
        self.in_use = {*spared, *(f"{PROTECTED}/{name}" for name in spared)}
        try:
            self._send_all()
        finally:
            self.in_use = set()

    def add(self, file_name: str, tree: dict[str, Any]) -> None:
        def write_locally() -> None:
            self._local.claim()
            self._local.add(file_name, tree)

        self._write(write_locally, functools.partial(super().add, file_name, tree))

    def add_snapshot(self, tree: dict[str, Any]) -> None:
        self._write(functools.partial(self._local.add_snapshot, tree), functools.partial(super().add_snapshot, tree))

    def _write(self, locally: Callable[[], None], remotely: Callable[[], None]) -> None:
        try:
            with self._local_lock:
                locally()
        except OSError:
            # The local folder is full, but the remote one may not be.
            if not self._remote_lock.acquire(timeout=self._timeout):
                raise
            try:
                self._owes_preamble = True
                self._send_all()
                remotely()
            finally:
                self._remote_lock.release()
        else:
            self._ask()

    def send_preamble(self) -> None:
        """Ask the background thread to send the run's metrics and previews, even if no checkpoint is waiting."""
        self._owes_preamble = True
        self._ask()

    def poll(self) -> None:
        """Raise the sending thread's last failure, unless it is a storage failure, which a retry may overcome."""
        if self._failure and not isinstance(self._failure, OSError):
            raise self._failure

    def flush(self) -> None:
        """Wait until everything is sent. Raises OSError if sending fails, or makes no progress for `timeout`."""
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
        """Send the files that are still waiting, and release both folders' locks.

        It sends them even after a failed run, since the machine may be about to be lost.
        """
        try:
            if self._tried < self._asked and not self._failure:
                with contextlib.suppress(OSError, StyleGANError):
                    self.flush()
        finally:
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
        with self._local_lock:
            if self._local.is_claimed:
                self._local.rotate()  # The last try may have kept files from being rotated.
            checkpoints, snapshots = local.entries()[::-1], local.snapshots()
            self._local.in_use = {entry.file_name for entry in checkpoints + snapshots}
        try:
            if checkpoints or self._owes_preamble:
                self._send_preamble()
            for entry in checkpoints:
                self._send(entry, functools.partial(self.receive, entry.base_name))
            for entry in snapshots:
                self._send(entry, self.receive_snapshot)
        finally:
            self._local.in_use = set()

    def _send_preamble(self) -> None:
        self._owes_preamble = False  # before the sending, so that a request made meanwhile is not lost
        try:
            for _ in self._preamble(self._store):
                self._progress()
        except BaseException:
            self._owes_preamble = True
            raise

    def _send(self, entry: Entry, receive: Callable[[dict[str, Any], Pieces], None]) -> None:
        """Verify and send one local file, and then delete it, unless a new save has replaced it meanwhile."""
        local = self._local.folder
        try:
            with local.open(entry) as file:
                file.verify()
                receive(file.tree, self._pieces(file, threading.current_thread()))
        except DamagedCheckpointError as error:
            with self._local_lock:
                self._local.set_aside(entry, error)
            return
        with self._local_lock, contextlib.suppress(DamagedCheckpointError):
            with local.open(entry) as present:
                is_sent = present.index == file.index
            if is_sent:
                local.store.delete(entry.file_name)

    def _pieces(self, file: CheckpointFile, sender: threading.Thread) -> Iterator[bytes]:
        for piece in pieces_of(file.raw):
            self._progress(sender)
            yield piece
        self._progress(sender)

    def _progress(self, sender: threading.Thread | None = None) -> None:
        """Reset the timeout, since sending has made progress.

        Raises in a sending thread that is still running after `release`, because that thread no longer has the lock.
        """
        sender = sender or threading.current_thread()
        if sender.name == _SENDER and sender is not self._sender:
            raise StyleGANError("The folder has been released.")
        self._last_progress = time.monotonic()
