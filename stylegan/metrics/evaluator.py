"""Scoring any images against a data set."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stylegan import parallel
from stylegan.config.data import DataConfig
from stylegan.config.evaluation import EvalConfig
from stylegan.config.sizes import format_size
from stylegan.console import progress
from stylegan.data import Dataset, open_dataset
from stylegan.errors import InputError
from stylegan.features import load_features
from stylegan.metrics.cache import read_statistics, write_statistics
from stylegan.metrics.distances import NEIGHBOURS, fid, kid, precision_recall
from stylegan.metrics.extraction import Check, Extractor, Images
from stylegan.metrics.statistics import Statistics, fixed_choice

_READ_AT_ONCE = 32
_FEWEST_IMAGES, _MOST_SAMPLES = NEIGHBOURS + 1, 10_000_000


class Evaluator:
    """Making one checks the settings and loads the feature network. The reals are read at the first `score`."""

    def __init__(self, settings: EvalConfig, reals: Dataset) -> None:
        _check_enough("the data", reals)
        if settings.samples > _MOST_SAMPLES:
            raise InputError(f"{settings.samples:,} samples are too many to score. Ask for {_MOST_SAMPLES:,} at most.")
        self._settings, self._reals, info = settings, reals, reals.info
        self._remembered: Statistics | None = None
        network = load_features(settings.features, settings.weights)
        self.extractor = Extractor(network, (info.height, info.width, info.channels))
        self.names = {score: f"{score}/{settings.features}/{settings.samples}" for score in settings.scores}

    def score(self, fakes: Images, check: Check = lambda: None) -> dict[str, float]:
        """The scores of the first `settings.samples` images, by their full names. Every host must call it."""
        real = self._real_statistics(check)
        fake = self.extractor.statistics("Images to score", fakes, self._settings.samples, check)
        watching, scores = functools.partial(_watching, check), {}
        if "fid" in self.names:
            scores["fid"] = fid(real, fake, functools.partial(watching, "FID"))
        if "kid" in self.names:
            scores["kid"] = kid(real.features, fake.features, functools.partial(watching, "KID"))
        if "precision" in self.names:
            watch = functools.partial(watching, "Precision and recall")
            scores["precision"], scores["recall"] = precision_recall(real.features, fake.features, watch)
        # Hosts with different processors may round differently, yet must agree on which checkpoint is the best.
        return parallel.on_every_host({name: scores[score] for score, name in self.names.items()})[0]

    def _real_statistics(self, check: Check) -> Statistics:
        fingerprint = self._reals.info.fingerprint
        key = f"{fingerprint} {self.extractor.identity}"
        known = self._remembered or (read_statistics(key) if fingerprint else None)
        # If any host has to compute them, all must take their share.
        if not all(parallel.on_every_host(known is not None)) or known is None:
            images = _images_of(self._reals, np.arange(len(self._reals)))
            known = self.extractor.statistics("Real images", images, len(self._reals), check)
            if fingerprint:
                write_statistics(key, known)
        self._remembered = known
        return known


def score_images(source: str, data: DataConfig, settings: EvalConfig) -> dict[str, float]:
    """Score the images at `source`, fitted to the shape of `data`. Unless `settings.samples` was given, all count."""
    reals = open_dataset(data.model_copy(update={"labels": False}))
    shape = {"resolution": format_size(reals.info.width, reals.info.height), "channels": reals.info.channels}
    images = open_dataset(data.model_copy(update={"path": source, "labels": False, **shape}))
    _check_enough(source, images)
    count = settings.samples if "samples" in settings.model_fields_set else len(images)
    if count > len(images):
        raise InputError(f"--samples is {count:,}, but {source} has only {len(images):,} images. Leave it out for all.")
    evaluator = Evaluator(settings.model_copy(update={"samples": count}), reals)
    return evaluator.score(_images_of(images, fixed_choice(len(images), count)))


def _check_enough(name: str, images: Dataset) -> None:
    if len(images) < _FEWEST_IMAGES:
        raise InputError(f"A score needs {_FEWEST_IMAGES} images or more, but {name} has only {len(images)}.")


def _images_of(dataset: Dataset, chosen: np.ndarray) -> Images:
    def read(indices: range) -> Iterator[np.ndarray]:
        for start in range(0, len(indices), _READ_AT_ONCE):
            yield from dataset.images(chosen[indices[start : start + _READ_AT_ONCE]])

    return read


def _watching(check: Check, description: str, pieces: Sequence[Any]) -> Iterator[Any]:
    check()
    with progress(description, len(pieces)) as advance:
        for piece in pieces:
            yield piece
            advance(1)
            check()
