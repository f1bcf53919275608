"""Previews: grids of samples from the same latents every time, so that one step can be compared with another."""

import dataclasses
import functools
from concurrent.futures import Future

import jax
import numpy as np
from jax import Array

from stylegan import images, parallel, runtime
from stylegan.augment import UNIFORMS, augment
from stylegan.inference.palette import finished
from stylegan.run_files import RunFiles
from stylegan.tracking.variety import Variety, measure
from stylegan.training.callbacks import Callback
from stylegan.training.preview_files import PreviewFiles
from stylegan.training.run import Run

_MOST_CELLS_A_SIDE = 10
_MOST_PIXELS_A_SIDE = 2048
_ODDS_AGAINST_CHANCE = 10_000


@dataclasses.dataclass(frozen=True)
class _Pending:
    """A preview whose file is being written."""

    step: int
    fakes: np.ndarray
    is_written: Future[bool]


class Preview:
    """Draws the previews, on host 0. Images are uint8 [cells, H, W, C] until they are laid out as a grid."""

    def __init__(self, run: Run) -> None:
        self.run, self._groups, self._paths = run, run.step_config.augment_groups, RunFiles(run.dir.path)
        self._files = PreviewFiles(self._paths, run.dir.record, run.config.log.previews)
        self._pending: _Pending | None = None
        dataset, info = run.dataset, run.dataset.info
        rows, self._columns = (
            min(max(_MOST_PIXELS_A_SIDE // side, 2), _MOST_CELLS_A_SIDE) for side in (info.height, info.width)
        )
        self._cells = rows * self._columns
        chosen = np.arange(self._cells) * len(dataset) // self._cells
        self.reals = dataset.images(chosen)  # as the networks get them, from all through the data set
        self._uniforms = np.random.default_rng(run.config.seed).random((self._cells, UNIFORMS), np.float32)
        if info.class_names:
            class_of_row = np.arange(rows) * min(info.label_dim, rows) // rows
            self._labels = class_of_row.repeat(self._columns)[:, None] == np.arange(info.label_dim)
        else:
            self._labels = dataset.labels(chosen)

    def programs(self) -> list[runtime.Program]:
        one_row = self._groups, self.reals[: self._columns], self._uniforms[: self._columns], np.float32(0)
        return [self.run.sampler.program(self.run.state.ema()), *([(_augment, one_row)] if self._groups else [])]

    def write_reals(self) -> None:
        self._files.write({self._paths.reals: images.grid(self.reals, self._columns)}).result()

    def after_step(self) -> Variety | None:
        """If a preview is due, draw it, start writing its file, and return the measures of its samples' diversity."""
        run = self.run
        is_due = run.step % run.config.log.preview_steps == 0 or run.step == run.last_step
        if is_due or (self._pending and self._pending.is_written.done()):
            self._announce()
            self._files.thin()
        if not is_due:
            return None
        pictures = {self._paths.augmented: self._augmented()} if self._groups else {}
        # Collapse is judged on raw samples: with hard alpha, the faint ones of a young run would all be empty.
        fakes = self._fakes()
        pictures[self._paths.preview(run.step)] = shown = finished(fakes, run.dataset.info.pixel_art)
        grids = {path: images.grid(cells, self._columns) for path, cells in pictures.items()}
        self._pending = _Pending(run.step, shown, self._files.write(grids))
        if any(type(guard.callback).on_preview is not Callback.on_preview for guard in run.guards):
            self._announce()  # A user's hook must see the file while the run is still at this step.
        classes = {name: (fakes[cells], reals) for name, (cells, reals) in self._classes.items()}
        variety = measure(fakes, self.reals, classes)
        return variety if _can_show_collapse(self._cells, len(run.dataset)) else Variety(contrast=variety.contrast)

    def save_snapshot(self, unhealthy: str | None) -> None:
        """Save this step's generator as a snapshot, so that a user who likes this preview can sample from it later."""
        run = self.run
        meta = {"run_id": run.run_id, "unhealthy": unhealthy}
        run.dir.checkpoints.save_snapshot(run.step, run.descriptions() | run.state.ema(), meta)

    def flush(self) -> None:
        """Wait for the latest preview's file. Call this before a save, since a resume will not draw it again."""
        self._announce()
        self._files.finish_thinning()

    def close(self) -> None:
        self._announce()
        self._files.close()

    def _announce(self) -> None:
        """Wait for the pending preview's file, if there is one, and call the `on_preview` hooks."""
        pending, self._pending = self._pending, None
        if pending and pending.is_written.result():
            path = self._paths.preview(pending.step)
            self.run.emit("on_preview", pending.fakes, path, step=pending.step)

    @functools.cached_property
    def _classes(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Map each previewed class's name to the indices of its grid cells, and an equal number of its real images."""
        dataset, classes = self.run.dataset, {}
        for label, name in enumerate((dataset.info.class_names or ())[: self._cells // self._columns]):
            cells, members = np.flatnonzero(self._labels[:, label]), dataset.of_class(label)
            if _can_show_collapse(len(cells), len(members)):
                classes[name] = cells, dataset.images(members[np.arange(len(cells)) * len(members) // len(cells)])
        return classes

    def _fakes(self) -> np.ndarray:
        """Samples of the averaged generator. With classes, each row of the grid shows one class."""
        z = np.asarray(parallel.unreplicate(self.run.state.z_preview))[: self._cells]
        return self.run.sampler(self.run.state.ema(), z, self._labels)

    def _augmented(self) -> np.ndarray:
        """The preview's real images, augmented as the discriminator sees them at the current probability p."""
        p = np.float32(parallel.unreplicate(self.run.state.augment["p"]))
        rows = (slice(start, start + self._columns) for start in range(0, self._cells, self._columns))
        return np.concatenate([_augment(self._groups, self.reals[row], self._uniforms[row], p) for row in rows])


def _can_show_collapse(samples: int, real_images: int) -> bool:
    """Whether a preview has enough samples for identical ones to mean mode collapse, and not chance.

    A preview of large images has few samples. If it has four, and the dataset has ten images, even a perfect generator
    draws four identical ones once in 1,000 previews.
    """
    return real_images ** (samples - 1) >= _ODDS_AGAINST_CHANCE


@functools.partial(jax.jit, static_argnums=0)
def _augment(groups: tuple[str, ...], pixels: Array, uniforms: Array, p: Array) -> Array:
    return images.to_pixels(augment(images.from_pixels(pixels), uniforms, p, groups))
