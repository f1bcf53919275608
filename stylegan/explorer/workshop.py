"""The explorer's slow work: projecting, tuning, finding a direction, and making a video.

Each method checks its input at once, raising InputError, and returns a function for `Jobs.start` to run.
"""

import itertools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stylegan.errors import InputError
from stylegan.explorer.jobs import Job, Outcome, Work
from stylegan.explorer.snapshots import Step
from stylegan.explorer.studio import Studio
from stylegan.explorer.view import command
from stylegan.inference import projection, tuning
from stylegan.inference.arguments import checked_whole
from stylegan.inference.generator import model_of
from stylegan.inference.interpolation import walk
from stylegan.inference.perceptual import Features
from stylegan.inference.projection import POOR_PSNR, Space, psnr
from stylegan.inference.style_files import read_direction
from stylegan.inference.targets import read_target
from stylegan.inference.video import Video

DEFAULT_W_FRAMES = 60
_MOST_W_FRAMES = 1000


class MadeVideo(NamedTuple):
    path: Path
    command: str  # It makes the same video from the file of the favourites' styles.


class Workshop:
    def __init__(self, studio: Studio, scratch: Path, features: Features, weights: str | None) -> None:
        """`scratch` is a temporary folder for videos, which lasts until the explorer exits."""
        self._studio, self._collection, self._scratch = studio, studio.collection, scratch
        self._perception: dict[str, Any] = {"features": features, "weights": weights}
        self.last_video: MadeVideo | None = None

    def project(
        self, step: Step, uploads: Sequence[Path], label: str, space: Space, steps: Any, tune_steps: Any
    ) -> Work:
        """Return a job function that projects the uploaded photos.

        Unless `tune_steps` is False, the job then fine-tunes a copy of the generator to each photo.
        """
        if not uploads:
            raise InputError("Upload a photo first.")
        generator, targets = self._studio.snapshots.at(step).generator, self._read(uploads)
        settings: dict[str, Any] = {"label": label or None, "space": space}
        settings["num_steps"] = _whole("The number of steps", steps, projection.DEFAULT_STEPS, projection.MOST_STEPS)
        if tune_steps is not False:
            tune_steps = _whole("The number of tuning steps", tune_steps, tuning.DEFAULT_STEPS, projection.MOST_STEPS)

        def work(job: Job) -> Outcome:
            watch = job.stage(f"Projecting {uploads[0].name if len(uploads) == 1 else f'{len(uploads)} photos'}")
            found = generator.project(targets, on_progress=watch, **settings, **self._perception)
            photos = [(upload.name, w[None], target) for upload, w, target in zip(uploads, found, targets, strict=True)]
            # A run may delete this snapshot later, so each photo keeps a copy of the generator that its styles are for.
            own = None if step is None else generator
            fits = [psnr(drawn, target) for drawn, target in zip(generator.synthesise(found), targets, strict=True)]
            keys = [self._collection.add_photo(*photo, fit, own) for photo, fit in zip(photos, fits, strict=True)]
            for row, (name, w, target) in enumerate(photos if tune_steps else []):
                watch = job.stage(f"Tuning the generator to {name}")
                tuned = generator.tune(target, w, num_steps=tune_steps, on_progress=watch, **self._perception)
                fits[row] = psnr(tuned.synthesise(w)[0], target)
                keys[row] = self._collection.add_photo(name, w, target, fits[row], tuned, is_tuned=True)
            remedy = "Raise the tuning steps" if tune_steps else "Tick “Tune the generator”"
            advice = f" That is a poor fit. {remedy}, or crop the photo as the training images were."
            fit = f"{'The lowest' if len(fits) > 1 else 'The'} PSNR is {min(fits):.1f} dB."
            return Outcome(f"Done. {fit}{advice if min(fits) < POOR_PSNR else ''}", photo=keys[0])

        return work

    def find_direction(self, step: Step, name: str, *sides: tuple[Sequence[Path], str]) -> Work:
        """Return a job function that finds an edit direction.

        `sides` are the direction's positive end and its negative end. Each is a pair (uploaded examples, class name),
        in which exactly one of the two must be given.
        """
        if any(bool(uploads) == bool(label) for uploads, label in sides):
            choice = "either example images or a class" if self._studio.first.class_names else "example images"
            raise InputError(f"Give {choice} for each of the two sides.")
        generator = self._studio.snapshots.at(step).generator
        positive, negative = (self._read(uploads) if uploads else f"class:{label}" for uploads, label in sides)
        name = name.strip() or sides[0][1] or f"Found {len(self._collection.directions()) + 1}"

        def work(job: Job) -> Outcome:
            watch = job.stage(f"Finding the direction {name}")
            found = generator.find_direction(positive, negative, on_progress=watch, **self._perception)
            return self._added(name, found)

        return work

    def import_direction(self, upload: Path) -> Work:
        try:
            direction = read_direction(upload, self._studio.first.num_styles, self._studio.first.w_dim)
        except InputError as error:
            raise _by_name(error, upload) from None
        return lambda _: self._added(upload.stem, direction)

    def video(self, step: Step, w_frames: Any) -> Work:
        """Return a job function that makes a looping video through the favourites.

        The video uses the generator of `step`. But if every favourite is drawn with the same generator saved with a
        photo, such as a tuned one, it uses that generator.
        """
        scenes = [self._studio.scene(step, view) for view in self._collection.favourites().values()]
        if len(scenes) < 2:
            raise InputError("A video needs two or more favourites. Keep some pictures first.")
        w_frames = _whole("The number of frames", w_frames, DEFAULT_W_FRAMES, _MOST_W_FRAMES)
        is_one_network = len({scene.network.name for scene in scenes}) == 1
        name, generator = scenes[0].network if is_one_network else self._studio.snapshots.at(step)
        video = Video.plan(Path(tempfile.mkdtemp(dir=self._scratch)) / "favourites.mp4", *generator.image_shape[:2])
        flags = {"network": name, "projected-w": "favourites.npz", "w-frames": str(w_frames), "output": video.path.name}

        def work(job: Job) -> Outcome:
            watch, done = job.stage("Making the video"), itertools.count(1)
            keyframes, frames = np.stack([scene.w for scene in scenes]), len(scenes) * w_frames
            video.write(walk(generator, keyframes, w_frames, 1, lambda _: watch(next(done) / frames)))
            self.last_video = MadeVideo(video.path, command("interpolate", flags))
            return Outcome("The video is ready, under Favourites.")

        return work

    def _added(self, name: str, direction: np.ndarray) -> Outcome:
        key = self._collection.add_direction(name, direction)
        return Outcome(f"Added the direction {name}. Move along it with the slider under Examples.", direction=key)

    def _read(self, uploads: Sequence[Path]) -> np.ndarray:
        pixels = []
        for upload in uploads:
            try:
                pixels.append(read_target(model_of(self._studio.first), upload))
            except InputError as error:
                raise _by_name(error, upload) from None
        return np.stack(pixels)


def _whole(name: str, typed: Any, default: int, most: int) -> int:
    return checked_whole(name, default if typed is None else typed, 1, most)


def _by_name(error: InputError, upload: Path) -> InputError:
    """A copy of `error` that names the upload by its file name alone, without its temporary folder."""
    return InputError(str(error).replace(str(upload), upload.name))
