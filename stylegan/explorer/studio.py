"""The explorer's jobs, on a network or on the snapshots of a run. A bad input raises InputError."""

import functools
import os
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stylegan import images
from stylegan.errors import InputError, StyleGANError
from stylegan.explorer.view import View, command
from stylegan.inference import projection
from stylegan.inference.arguments import LAST_SEED, checked_whole
from stylegan.inference.generator import TrainedGenerator, load, model_of
from stylegan.inference.interpolation import walk
from stylegan.inference.projected import encode_projected
from stylegan.inference.projection import Features, Search, Space
from stylegan.inference.runs import run_of, scored_rows, steps_of
from stylegan.inference.steering import Steering
from stylegan.inference.targets import read_target
from stylegan.inference.video import Video
from stylegan.io.download import is_download, without_query
from stylegan.tracking.history import score_at

SEEDS_A_PAGE = 24
_LOADED_SNAPSHOTS = 4
_TILE_SIDE = 256
_MOST_W_FRAMES = 1000

Step = int | None  # None for a network that is one file
Watch = Callable[[float], object]  # takes the share of a job that is done


class Picture(NamedTuple):
    name: str
    png: bytes
    styles: bytes  # an .npz file
    commands: list[str]


class Tile(NamedTuple):
    value: int  # what choosing it means: a seed, or the place of a favourite
    caption: str
    png: bytes


class Studio:
    def __init__(
        self,
        network: str,
        first: TrainedGenerator,
        folder: Path,
        features: Features = "none",
        weights: str | None = None,
    ) -> None:
        """`first` is what `network` loads as, and `folder` is for files that last as long as the page."""
        self.first, self._network, self._folder = first, network, folder
        self._features, self._weights = features, weights
        Search(features, weights, "w", 1, 0).feature_network()  # Any download happens now, and not behind the page.
        self.run = run_of(network)
        self.first_step = first.step if self.run else None
        self._load = functools.lru_cache(_LOADED_SNAPSHOTS)(
            lambda step: load(f"{self.run}:{step}", precision=model_of(first).precision)
        )
        self._listed: set[int] = set()
        self.closed = threading.Event()

    @property
    def title(self) -> str:
        return self.run or self._name(None)

    @property
    def identity(self) -> str:
        """The same for every spelling of its path."""
        return os.path.realpath(self.title) if Path(self.title).exists() else self.title

    def warm_up(self) -> None:
        """Compile now, so that no move of a slider waits for that."""
        generator = self._generator(self.first_step)
        w = generator.edit(generator.w([0]), 0, 1)
        generator.synthesise(w)
        model_of(generator).synthesise_one(w)

    def steps(self) -> dict[int, str]:
        """The snapshots that there are now, each with its first score if it has any."""
        if not self.run:
            return {}
        steps, scored = steps_of(self.run), scored_rows(self.run)
        if self._listed - set(steps):  # After going back, a step can return with other weights.
            self._load.cache_clear()
        self._listed = set(steps)
        return {step: f"Step {step:,} · {score_at(scored, step)}".removesuffix(" · ") for step in steps}

    def picture(self, step: Step, view: View) -> Picture:
        generator, network = self._generator(step), self._name(step)
        w = self._styles(generator, view)
        record = view.steering(generator.num_styles).record(generator, network, [] if view.photo else [view.seed])
        return Picture(
            name=Path(view.photo["name"]).stem if view.photo else f"seed{view.seed:04d}",
            png=images.encode_png(model_of(generator).synthesise_one(w), record),
            styles=encode_projected(w),
            commands=view.commands(network, generator.num_styles),
        )

    def seeds(self, step: Step, first: Any, steering: Steering) -> list[Tile]:
        generator, start = self._generator(step), checked_whole("The first seed", first, 0, LAST_SEED)
        seeds = range(start, min(start + SEEDS_A_PAGE, LAST_SEED + 1))
        pixels = generator.synthesise(steering.of_seeds(generator, seeds))
        return [_tile(seed, steering.caption(generator, seed), each) for seed, each in zip(seeds, pixels, strict=True)]

    def favourites(self, step: Step, views: Sequence[View]) -> tuple[list[Tile], bytes]:
        """Their tiles, and a file of their styles."""
        generator = self._generator(step)
        w = np.concatenate([self._styles(generator, view) for view in views])
        captions = [
            view.photo["name"] if view.photo else view.steering(generator.num_styles).caption(generator, view.seed)
            for view in views
        ]
        return list(map(_tile, range(len(w)), captions, generator.synthesise(w))), encode_projected(w)

    def video(self, step: Step, views: Sequence[View], w_frames: Any, watch: Watch) -> tuple[Path, str]:
        """A loop through the views, and the command that makes it from the file of their styles."""
        if len(views) < 2:
            raise InputError("A video needs two or more favourites. Keep some pictures first.")
        generator, w_frames = self._generator(step), checked_whole("The number of frames", w_frames, 1, _MOST_W_FRAMES)
        keyframes = np.stack([self._styles(generator, view) for view in views])
        video = Video.plan(Path(tempfile.mkdtemp(dir=self._folder)) / "favourites.mp4", *generator.image_shape[:2])
        video.write(walk(generator, keyframes, w_frames, 1, self._advancing(watch, len(views) * w_frames)))
        flags = {"projected-w": "favourites.npz", "w-frames": str(w_frames), "output": video.path.name}
        return video.path, command("interpolate", {"network": self._name(step)} | flags)

    def project(
        self, step: Step, upload: Path, label: str, space: Space, steps: Any, watch: Watch
    ) -> tuple[dict[str, Any], bytes]:
        """The `photo` of a view, and a PNG of the upload as the network sees it."""
        model, search = model_of(self._generator(step)), Search(self._features, self._weights, space, steps, 0)
        try:
            target = read_target(model, upload)
        except InputError as error:
            raise InputError(str(error).replace(str(upload), upload.name)) from None
        start, advance = projection.choose_start(model, target, label or None), self._advancing(watch, steps)
        w = projection.project(
            model, target, start, search.feature_network(), space=space, steps=steps, seed=0, advance=advance
        )
        flags = {"network": self._name(step), "target": upload.name, "class": label, "space": space}
        flags |= {"num-steps": str(steps), "features": self._features, "weights": self._weights or ""}
        line = command("project", {flag: value for flag, value in flags.items() if value})
        return {"name": upload.name, "w": w.tolist(), "command": line}, images.encode_png(target)

    def _generator(self, step: Step) -> TrainedGenerator:
        return self.first if step is None else self._load(step)

    def _name(self, step: Step) -> str:
        if step is not None:
            return f"{self.run}:{step}"
        return without_query(self._network) if is_download(self._network) else self._network

    def _styles(self, generator: TrainedGenerator, view: View) -> np.ndarray:
        steering = view.steering(generator.num_styles)
        if view.photo:
            return steering.of_styles(generator, view.photo["w"])
        if view.seed is None:
            raise InputError("Type a seed, or choose one of the pictures.")
        return steering.of_seeds(generator, [view.seed])

    def _advancing(self, watch: Watch, total: int) -> Callable[[int], None]:
        done = 0

        def advance(amount: int) -> None:
            nonlocal done
            if self.closed.is_set():  # Python would wait for this thread before it exits.
                raise StyleGANError("The explorer has been stopped.")
            done += amount
            watch(done / total)

        return advance


def _tile(value: int, caption: str, pixels: np.ndarray) -> Tile:
    image = images.to_pillow(pixels)
    image.thumbnail((_TILE_SIDE, _TILE_SIDE))
    return Tile(value, caption, images.encode_png(np.atleast_3d(np.asarray(image))))
