"""Writing a run's pictures in the background, and deleting old previews so that their number stays bounded."""

import contextlib
import threading
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from stylegan import images
from stylegan.checkpoint import kept_in, thinned
from stylegan.errors import StyleGANError
from stylegan.run_files import RunFiles
from stylegan.training.record import Record

_THINNING_SECONDS = 2  # The longest that a save waits for thinning, which lists checkpoint.dir and so can hang.


class PreviewFiles:
    """Writes preview files in the background, and deletes old ones.

    `most` is the number of previews to keep, or None for all. Those kept are denser near the newest step. A preview is
    also kept if there is a generator snapshot of its step.
    """

    def __init__(self, files: RunFiles, record: Record, most: int | None) -> None:
        self._files, self._record, self._most = files, record, most
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="preview writer")
        self._thinner: threading.Thread | None = None
        self._needs_thinning = False

    def write(self, grids: Mapping[Path, np.ndarray]) -> Future[bool]:
        """Start writing each grid to its path as a PNG. The future tells whether the last grid was written."""

        def write() -> bool:
            return [self._record.write_picture(path, images.encode_png(grid)) for path, grid in grids.items()][-1]

        self._needs_thinning = self._most is not None
        return self._writer.submit(write)

    def thin(self) -> None:
        """Start deleting surplus previews in the background, unless an earlier deletion is still running."""
        if self._needs_thinning and not (self._thinner and self._thinner.is_alive()):
            self._needs_thinning = False
            self._thinner = threading.Thread(target=self._thin, name="preview thinner", daemon=True)
            self._thinner.start()

    def finish_thinning(self) -> None:
        """Wait briefly for surplus previews to be deleted, so that the next save deletes them in checkpoint.dir too."""
        for _ in range(2):  # The one that is running may have listed the folder before the newest preview.
            self.thin()
            if self._thinner:
                self._thinner.join(_THINNING_SECONDS / 2)

    def close(self) -> None:
        self._writer.shutdown()

    def _thin(self) -> None:
        # Only files that the run's events name are deleted. If the snapshots cannot be listed, the next preview tries.
        with contextlib.suppress(OSError, StyleGANError):
            ours = {event.get("file") for event in self._record.events.of("diversity")}
            previews = {step: path.name for step, path in self._files.previews().items() if path.name in ours}
            if self._most is None or len(previews) <= self._most:
                return
            snapshots = {each.step for each in kept_in(self._files.path) if not each.can_resume}
            for step in previews.keys() - thinned(previews, self._most) - snapshots:
                self._record.discard_preview(previews[step])
