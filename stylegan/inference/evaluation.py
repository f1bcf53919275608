"""`stylegan.evaluate`: opening a saved generator or a set of images, and the real images to score it against."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stylegan import parallel, runtime
from stylegan.config.data import READING_KEYS, DataConfig
from stylegan.config.evaluation import EvalConfig, Features
from stylegan.config.keys import explain_unknown, from_flags
from stylegan.config.metrics import METRICS, NEAREST_PAIRS, copy_check_samples
from stylegan.config.schema import Precision
from stylegan.config.sizes import format_size
from stylegan.config.stored_data import migrated_data
from stylegan.data import Dataset, open_dataset
from stylegan.data.pixel_art import PixelArt
from stylegan.errors import InputError
from stylegan.inference.arguments import one_hot
from stylegan.inference.device_weights import shared_sampler
from stylegan.inference.generator import TrainedGenerator, model_of
from stylegan.inference.generator_scorer import LabelPool, Scorer
from stylegan.interop import read_network
from stylegan.locations import expand_home
from stylegan.metrics.set_scorer import SetScorer, check_enough, open_like
from stylegan.metrics.sets import images_of
from stylegan.metrics.statistics import fixed_choice
from stylegan.networks.architecture import Architecture
from stylegan.networks.compute import Compute
from stylegan.networks.generator import EMA_ENTRIES

log = logging.getLogger(__name__)

Source = str | os.PathLike[str]
ENTRIES = *EMA_ENTRIES, "architecture", "dataset", "label_sample", "config", "meta/platform"


def evaluate(
    network: Source | TrainedGenerator | None = None,
    data: Source | Mapping[str, Any] | None = None,
    *,
    images: Source | None = None,
    metrics: str | Sequence[str] = "fid",
    features: Features = "inception",
    weights: Source | None = None,
    samples: int | None = None,
    precision: Precision | None = None,
    seed: int = 0,
    repeats: int = 1,
    held_out: Source | None = None,
    lpips_weights: Source | None = None,
    outdir: Source | None = None,
) -> dict[str, float]:
    """Score a generator, or a set of images, against real images.

    Returns each score under a name such as `fid/inception/50000`, and its standard error under that name plus `/error`.

    Args:
        network: The generator to score: a TrainedGenerator, or any path or URL that `stylegan.load` takes.
        data: The real images' path, or a dict of the config's `data` keys. By default, the network's training data.
        images: Images to score in place of a generator's.
        metrics: Any of fid, kid, pr, dc, copies and ppl.
        features: The pretrained network in whose features the images are compared.
        weights: A local file of that network's weights. By default they are downloaded.
        samples: The number of images to score. By default all of `images`, or as many as the metrics usually take.
        precision: The precision to run the generator in. By default as in its training.
        seed: The random seed for drawing the samples.
        repeats: How many sets of samples to score and average. Their seeds are `seed`, `seed + 1`, and so on.
        held_out: Optional real images that were not trained on, to calibrate the copy check (the metric copies).
        lpips_weights: A local file of LPIPS's channel weights, for ppl. By default they are downloaded.
        outdir: A folder for the copy check's picture of samples beside their nearest training images.
    """
    if (network is None) == (images is None):
        raise InputError("Give one thing to score: a generator as network, or a set of images as images.")
    files = {"weights": weights, "held_out": held_out, "lpips_weights": lpips_weights}
    paths: dict[str, Any] = {name: path and os.fspath(path) for name, path in files.items()}
    settings = from_flags(
        EvalConfig, metrics=metrics, features=features, samples=samples, seed=seed, repeats=repeats, **paths
    )
    keys: dict[str, Any] = dict(data) if isinstance(data, Mapping) else {"path": data}
    if unknown := keys.keys() - DataConfig.model_fields.keys():
        raise InputError(explain_unknown(f"data.{min(unknown)}"))
    keys = {key: os.fspath(value) if key == "path" else value for key, value in keys.items() if value is not None}
    sheet = None if outdir is None else Path(expand_home(outdir)) / NEAREST_PAIRS
    if network is None:
        return _score_images(expand_home(images or ""), keys, settings, sheet)
    saved = model_of(network).entries() if isinstance(network, TrainedGenerator) else read_network(network, ENTRIES)
    if samples is None:
        settings = settings.model_copy(update={"samples": max(METRICS[name].samples for name in settings.metrics)})
    needs_data = "path" in keys or any(METRICS[name].compares_sets for name in settings.metrics)
    reading = _data_for(saved, keys) if needs_data else None
    return _score_generator(saved, open_dataset(reading) if reading else None, reading, settings, precision, sheet)


def check_for_copies(saved: dict[str, Any], data: str | None) -> dict[str, float]:
    """Check whether a saved network's samples copy the images in `data`, and return the scores.

    `saved` is the result of `read_network(network, ENTRIES)`. Without `data`, the network's training images are used.
    If those are unknown, or have moved or changed, no scores are returned.
    """
    try:
        reading = _data_for(saved, {} if data is None else {"path": data, "labels": False})
        dataset = open_dataset(reading)
        if data is None and dataset.info.fingerprint != saved["dataset"].get("fingerprint"):
            raise InputError(f"{reading.path} has changed since.")
    except InputError:
        if data is not None:
            raise
        log.warning("The training images are not known, or have moved or changed. For a copy check, give --data.")
        return {}
    settings = EvalConfig(metrics=["copies"], samples=copy_check_samples(len(dataset)))
    return _score_generator(saved, dataset, reading, settings, None, None)


def _score_images(source: str, keys: dict[str, Any], settings: EvalConfig, sheet: Path | None) -> dict[str, float]:
    if name := next((name for name in settings.metrics if not METRICS[name].compares_sets), None):
        raise InputError(f"{name} measures a generator, and not a set of images. Give --network, or leave it out.")
    if "path" not in keys:
        raise InputError("Give the real images to compare --images with, as --data.")
    data = from_flags(DataConfig, path_flag="data", **keys | {"labels": False})
    reals = open_dataset(data)
    images = open_like(reals, source, data)
    if any(METRICS[name].judge == "features" for name in settings.metrics):
        check_enough(source, images)
    count = settings.samples if "samples" in settings.model_fields_set else len(images)
    if count > len(images):
        raise InputError(f"--samples is {count:,}, but {source} has only {len(images):,} images. Leave it out for all.")
    set_scorer = SetScorer(settings.model_copy(update={"samples": count}), reals, data)
    scores = set_scorer.score(lambda seed: images_of(images, fixed_choice(len(images), count, seed)))
    set_scorer.report_copy_check(scores, sheet)
    return scores


def _score_generator(
    saved: dict[str, Any],
    dataset: Dataset | None,
    data: DataConfig | None,
    settings: EvalConfig,
    precision: Precision | None,
    sheet: Path | None,
) -> dict[str, float]:
    architecture, trained = Architecture(**saved["architecture"]), saved.get("config") or {}
    # Score a run's checkpoint in the run's precision. Any other network may come from another kind of device.
    as_in_run = trained.get("train", {}).get("precision") if "platform" in saved.get("meta", {}) else None
    sampler = shared_sampler(architecture, Compute.for_sampling(saved, precision or as_in_run or "auto"))
    labels = _labels_for(saved, architecture.label_dim, dataset)
    scorer = Scorer(settings, dataset, sampler, labels, data, PixelArt.of_entry(saved["dataset"]))
    weights = parallel.replicate({name: saved[name] for name in EMA_ENTRIES})
    runtime.compile_ahead(scorer.programs(weights))
    scores = scorer.score(weights)
    scorer.set_scorer.report_copy_check(scores, sheet)
    return scores


def _data_for(saved: dict[str, Any], keys: dict[str, Any]) -> DataConfig:
    """The config for reading the real images that a network is scored against.

    It is the data config of the network's training, overridden by `keys`, with the generator's size and channels.
    """
    architecture, section = Architecture(**saved["architecture"]), (saved.get("config") or {}).get("data", {})
    trained = migrated_data(section, saved["dataset"]) if section else {}
    if "path" not in keys:
        if not trained.get("path"):
            raise InputError(
                "Give the real images as --data. Only a run and its checkpoints know what they were trained on."
            )
        log.info("Scoring against %s, the data that it was trained on.", trained["path"])
    given = from_flags(DataConfig, path_flag="data", **{"path": trained.get("path")} | keys).model_dump(
        exclude_unset=True
    )
    if os.path.realpath(given["path"]) != os.path.realpath(trained.get("path", given["path"])):
        trained = {key: value for key, value in trained.items() if f"data.{key}" not in READING_KEYS}
    shape = {"resolution": format_size(architecture.width, architecture.height), "channels": architecture.channels}
    for key, value in shape.items():
        if given.get(key, value) != value:
            raise InputError(f"--{key} is {given[key]}, but the generator's images have {value}. Leave it out.")
    inherited = {key: value for key, value in trained.items() if key in DataConfig.model_fields}
    labels = given.get("labels") if architecture.label_dim else False
    return DataConfig.model_validate(inherited | given | shape | {"labels": labels})


def _labels_for(saved: dict[str, Any], label_dim: int, dataset: Dataset | None) -> LabelPool:
    """The pool from which the samples' labels are drawn: the real images' labels, with classes matched by name.

    If the real images have no labels, the pool is the generator's own classes or label vectors, each equally likely.
    """
    if dataset is None or not dataset.info.label_dim:
        if (sample := saved.get("label_sample")) is not None:
            return LabelPool(len(sample), sample.__getitem__)
        if dataset is not None and label_dim:
            log.info("The real images have no labels, so all the generator's classes are drawn equally often.")
        return LabelPool(max(label_dim, 1), lambda rows: one_hot(rows, label_dim))
    ours, theirs = list(saved["dataset"]["class_names"]), list(dataset.info.class_names)
    if theirs and theirs != ours and set(theirs) <= set(ours):
        places = np.array([ours.index(name) for name in theirs])
        return LabelPool(len(dataset), lambda rows: one_hot(places[dataset.labels(rows).argmax(1)], label_dim))
    if dataset.info.label_dim != label_dim:
        raise InputError(
            f"The generator takes {label_dim} classes or label values, but the real images have "
            f"{dataset.info.label_dim}. Give data with the same ones, or --labels false to pass over its labels."
        )
    if ours and ours != theirs:
        log.warning("The real images' classes have other names than the generator's. They are matched by number.")
    return LabelPool(len(dataset), dataset.labels)
