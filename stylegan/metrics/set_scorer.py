"""Measuring the metrics that the settings ask for, and naming their scores."""

import functools
import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np

from stylegan import parallel
from stylegan.config.data import DataConfig
from stylegan.config.evaluation import EvalConfig
from stylegan.config.metrics import ERROR, METRICS, describe_copy_check
from stylegan.config.sizes import format_size
from stylegan.data import Dataset, open_dataset
from stylegan.errors import InputError
from stylegan.features import load_features
from stylegan.features.lpips import Lpips, load_lpips
from stylegan.images import save_png
from stylegan.metrics import measures
from stylegan.metrics.estimates import Estimate, Watch, mean_of_repeats
from stylegan.metrics.extraction import Check, Extractor, Images
from stylegan.metrics.pair_sheet import draw_pairs
from stylegan.metrics.sets import Reals, Samples

log = logging.getLogger(__name__)

_FEWEST_IMAGES, _MOST_SAMPLES = 4, 10_000_000


class SetScorer:
    """Scores sets of images against the real ones, with the metrics that the settings ask for.

    The constructor checks the settings and loads the pretrained networks. The real images are read at the first call of
    `score`. `reals` may be None if no metric needs real images. `data` is the config that `reals` was opened with, and
    is also used to open any held-out images.
    """

    def __init__(self, settings: EvalConfig, reals: Dataset | None, data: DataConfig | None = None) -> None:
        if settings.samples > _MOST_SAMPLES:
            raise InputError(f"{settings.samples:,} samples are too many to score. Ask for {_MOST_SAMPLES:,} at most.")
        self._settings, self._metrics = settings, [METRICS[name] for name in dict.fromkeys(settings.metrics)]
        needed, judges = {metric.judge for metric in self._metrics}, {"pixels": "pixels"}
        self.extractor: Extractor | None = None
        self._lpips: Lpips | None = None
        if reals is not None and "features" in needed:
            check_enough("the data", reals)
            network, info = load_features(settings.features, settings.weights), reals.info
            self.extractor = Extractor(network, (info.height, info.width, info.channels))
            judges["features"] = network.name
        if "lpips" in needed:
            self._lpips = load_lpips(settings.lpips_weights, settings.weights if settings.features == "vgg16" else None)
            judges["lpips"] = self._lpips.name
        held_out = None
        if reals is not None and settings.held_out and "pixels" in needed:
            held_out = open_like(reals, settings.held_out, data)
        self._reals = None if reals is None else Reals(reals, held_out, self.extractor)
        self.names = {
            score.name: f"{score.name}/{judges[metric.judge]}/{settings.samples}"
            for metric in self._metrics
            for score in metric.scores
        }
        """The full name of each score that is measured, as in `{"fid": "fid/dinov2-small/2000"}`."""

    def score(
        self,
        images: Callable[[int], Images],
        check: Check = lambda: None,
        path_lengths: Callable[[Lpips, int, Watch], np.ndarray] | None = None,
    ) -> dict[str, float]:
        """Return a dict of the scores and their standard errors. All hosts must call this, and get the same result.

        Args:
            images: A function from a seed to the `settings.samples` images to score. Each repeat has its own seed.
            check: Called about once a second, the same number of times on every host. It may raise to cancel.
            path_lengths: A function that computes a generator's perceptual path lengths for a seed.
        """
        settings, repeats = self._settings, list[list[Estimate]]()
        for seed in range(settings.seed, settings.seed + settings.repeats):
            lengths = functools.partial(path_lengths, self._lpips, seed) if path_lengths and self._lpips else None
            samples = Samples(images(seed), settings.samples, lengths, self.extractor, check)
            measured = (getattr(measures, metric.function)(self._reals, samples) for metric in self._metrics)
            repeats.append([estimate for estimates in measured for estimate in estimates])
        scores: dict[str, float] = {}
        for name, estimates in zip(self.names.values(), zip(*repeats, strict=True), strict=True):
            scores[name], scores[name + ERROR] = mean_of_repeats(estimates)
        # Hosts with different processors may round differently, yet must agree on which checkpoint is the best.
        return parallel.on_every_host(scores)[0]

    def report_copy_check(self, scores: dict[str, float], sheet: Path | None) -> None:
        """If a copy check was run, log its result, and save a picture of its nearest pairs at the path `sheet`."""
        if self._reals is None or (found := self._reals.last_copy_check) is None or not parallel.is_main_process():
            return
        if found.duplicate_share:
            count = len(self._reals.dataset)
            duplicates = max(round(found.duplicate_share * count), 2)
            log.info(f"About {duplicates:,} of the {count:,} training images have a duplicate among the others.")
        log.info(f"Copy check: {describe_copy_check(scores)}")
        if sheet is not None:
            try:
                sheet.parent.mkdir(parents=True, exist_ok=True)
                save_png(sheet, draw_pairs(found, self._reals.dataset))
                log.info(f"Look at the nearest pairs in {sheet}. It shows training images, so share it with care.")
            except OSError as error:
                log.warning(f"Cannot write the nearest pairs to {sheet}: {error.strerror}.")


def open_like(reals: Dataset, source: str, data: DataConfig | None) -> Dataset:
    """Open the images at `source` without labels, with the config `data` and the size and channels of `reals`."""
    shape = {"resolution": format_size(reals.info.width, reals.info.height), "channels": reals.info.channels}
    keys = {} if data is None else data.model_dump(exclude_unset=True)
    keys["pixel_art"] = bool(reals.info.pixel_art)
    return open_dataset(DataConfig.model_validate(keys | shape | {"path": source, "labels": False}))


def check_enough(name: str, images: Dataset) -> None:
    if len(images) < _FEWEST_IMAGES:
        raise InputError(f"A score needs {_FEWEST_IMAGES} images or more, but {name} has only {len(images)}.")
