"""Turning the user's config into the complete one that a run uses. This writes none of the run's files.

An unset key is filled in from the first of these that provides a value: the checkpoint or `init.source`, the data, the
devices. The functions here pass flat dicts keyed by `section.key`, and `resolve` finally validates the result as a
`Config`.
"""

import logging
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax

from stylegan import parallel, runtime
from stylegan.config import Config, keys
from stylegan.config.data import DataConfig
from stylegan.config.derive import DEFAULT_GROUP, DEFAULT_KIMG, check_batch, derived_values, fill, length_in_kimg
from stylegan.config.fast import (
    BATCH_A_DEVICE,
    LARGEST,
    ON_A_CPU,
    ON_ACCELERATORS,
    Sizing,
    fast_defaults,
    reconstructs,
    usual_detail_blocks,
)
from stylegan.config.keys import Values
from stylegan.config.loading import FROM_PYTHON
from stylegan.config.schema import ModelConfig
from stylegan.config.sizes import format_size, parse_size
from stylegan.data import Dataset, open_dataset
from stylegan.data.in_memory import dataset_from
from stylegan.errors import InputError
from stylegan.training.resume import Progress, ResumeSource, without_secrets

log = logging.getLogger(__name__)

_MODEL_KEYS = [f"model.{name}" for name in ModelConfig.model_fields]
_ARCHITECTURE_KEYS = (
    *("model.", "data.resolution", "data.channels", "data.labels", "adapt.enabled", "adapt.anchors"),
    *("feature_d.enabled", "feature_d.backbone", "feature_d.resolution", "feature_d.width"),
    *("train.recipe", "train.optimizer", "feature_d.reconstruct", "reconstruction.colour_grid"),
    *("reconstruction.components", "reconstruction.features_to_colours", "reconstruction.first_contrast"),
)
_TUNED_KEYS = "train.batch", "train.mbstd_group", "train.lr", "train.r1_gamma", "train.ema_kimg"
_LAUNCH_KEYS = "run_dir", "distributed.", "checkpoint.resume_from"
# Each machine may keep its files where it likes.
LOCAL_KEYS = (
    *_LAUNCH_KEYS,
    "data.path",
    "data.tfds_dir",
    "checkpoint.dir",
    "init.source",
    "eval.weights",
    "feature_d.weights",
)
LENGTH_KEYS = "train.steps", "train.kimg", "train.max_minutes"
_NO_HYPERPARAMETERS = (*LOCAL_KEYS, *LENGTH_KEYS, "checkpoint.", "log.", "eval.", "train.stop_on_divergence")


def inherit(config: Config, source: ResumeSource) -> Values:
    """Fill in and check the config keys that come from the checkpoint or `init.source`. This opens no data."""
    values = without_secrets(keys.values_of(config))
    if config.adapt.enabled and config.feature_d.reconstruct:
        raise InputError("adapt.enabled and feature_d.reconstruct both choose the latents to train on. Keep one.")
    if source.progress:
        return _continued(values, source.progress.config)
    if source.architecture:
        of_heads = {"feature_d.width": source.heads_width} if config.feature_d.enabled else {}
        return _shaped_like(fill(values, of_heads), source.architecture)
    if config.adapt.enabled:
        raise InputError("adapt.enabled needs a trained network to adapt. Name one in init.source.")
    if config.init.only or config.init.ignore or config.init.freeze_d:
        raise InputError("init.only, init.ignore and init.freeze_d are for fine-tuning. Set init.source too.")
    return values


def resolve(
    values: Values,
    progress: Progress | None = None,
    data: Any = None,
    *,
    write_cache: bool = True,
    check_data: Callable[[Dataset], None] = lambda _: None,
) -> tuple[Config, Dataset]:
    """Open the data, start the devices, and fill in the keys that depend on them. Returns the config and dataset.

    `data` is the argument of that name to `stylegan.train`.
    """
    _warn_of_idle_keys(values)
    values, dataset = open_data(values, data, write_cache=write_cache)
    check_data(dataset)
    info, sizing = dataset.info, _fast_sizing(values)
    if progress:
        for line in changes(progress.config, values).values():
            log.info("Changed %s", line)
    size, labelled = format_size(info.width, info.height), info.label_dim > 0
    values = fill(values, {"data.resolution": size, "data.channels": info.channels, "data.labels": labelled})
    values = fill(values, info.derived_keys)
    if values["adapt.enabled"]:
        values = fill(values, {"adapt.anchors": len(dataset)})
    if sizing:
        defaults = fast_defaults(values, sizing, parallel.device_count(), len(dataset))
        if progress:  # What the run has left unset is part of its architecture too.
            defaults = {key: value for key, value in defaults.items() if not key.startswith(_ARCHITECTURE_KEYS)}
        values = fill(values, defaults)
    config = keys.build(_on_devices(values))
    check_batch(config, parallel.device_count())
    if config.model.detail_blocks:
        _warn_if_it_ends_in_the_first_stage(keys.values_of(config))
    return config, dataset


def open_data(values: Values, data: Any, *, write_cache: bool = True) -> tuple[Values, Dataset]:
    """Open the dataset, first filling in the config keys needed for that. Returns the new `values` and the dataset."""
    if data is not None:
        values = {**values, "data.path": FROM_PYTHON}
    if _fast_sizing(values):
        values = fill(values, {"data.max_resolution": LARGEST})
    return values, _open(values, data, write_cache)


def last_step(values: Values, progress: Progress | None) -> int:
    """The step at which the run will end: `train.steps`, or else the step at which it reaches `train.kimg`.

    The remaining steps are counted from the checkpoint's `progress`, since the batch size may have changed.
    """
    step, images_seen = (progress.step, progress.images_seen) if progress else (0, 0)
    images_left = round((values["train.kimg"] or DEFAULT_KIMG) * 1000) - images_seen
    return values["train.steps"] or max(step + math.ceil(images_left / values["train.batch"]), 1)


def changes(saved: Values, values: Values) -> dict[str, str]:
    """Map each config key that differs between `values` and the checkpoint's `saved` to a message that says how."""
    return {
        key: f"{key}: {keys.shown(saved[key])} in the checkpoint, {keys.shown(value)} now"
        for key, value in values.items()
        if not key.startswith(_LAUNCH_KEYS) and saved[key] != value
    }


def hyperparameters(values: Values) -> dict[str, Any]:
    """The config values that affect the trained weights."""
    return {key: value for key, value in values.items() if not key.startswith(_NO_HYPERPARAMETERS)}


def changed_hyperparameters(saved: Values, values: Values) -> dict[str, tuple[Any, Any]]:
    """The old and the new value of each changed config key that affects the trained weights."""
    return {key: (saved[key], values[key]) for key in changes(saved, values) if not key.startswith(_NO_HYPERPARAMETERS)}


def _continued(given: Values, saved: Values) -> Values:
    """The config values for a resume: unset keys take the checkpoint's values. Raises if the architecture differs."""
    # The source of a fine-tuned run decided its model then, whatever the config said.
    values = _with_model(given, {key: saved[key] for key in _MODEL_KEYS}) if saved["init.source"] else given
    values = fill(values, saved)
    if not values["model.detail_blocks"] and not saved["model.detail_blocks"]:  # 0 is the same as unset.
        values = {**values, "model.detail_blocks": saved["model.detail_blocks"]}
    if given["train.kimg"] == "auto":
        values = {**values, "train.steps": saved["train.steps"]}
    if lines := [line for key, line in changes(saved, values).items() if key.startswith(_ARCHITECTURE_KEYS)]:
        place = values["checkpoint.dir"] or values["run_dir"]
        new_place = "checkpoint.dir and run_dir" if values["checkpoint.dir"] else "run_dir"
        raise InputError(
            "\n  ".join([f"The run in {place} has another architecture:", *lines])
            + f"\nPut these keys back to resume it, or choose a new {new_place}."
        )
    if kept := [f"{key} {keys.shown(values[key])}" for key in _TUNED_KEYS if values[key] != given[key]]:
        log.info("Unset keys keep the run's values: %s.", ", ".join(kept))
    return {**values, "init.source": saved["init.source"]}


def _shaped_like(values: Values, architecture: Mapping[str, Any]) -> Values:
    """Fill in the config for fine-tuning, from the source network's `architecture`.

    The `model` keys come from the source, and so does the image size unless `data.resolution` is set. The number of
    channels is that of the training images, but at least the source's. Only the blocks that the source lacks, or itself
    trained on windows, become detail blocks.
    """
    model = {key: architecture.get(key.removeprefix("model."), keys.KEYS[key].default) for key in _MODEL_KEYS}
    values = _with_model(values, model | {"model.detail_blocks": values["model.detail_blocks"]})
    size = format_size(architecture["width"], architecture["height"])
    if values["data.resolution"] is None:
        log.info("data.resolution is %s, as in the source. Set that key to change it.", size)
    elif values["data.resolution"] != size:
        log.info("data.resolution is %s here, but %s in the source.", values["data.resolution"], size)
    values = fill(values, {"data.resolution": size, "data.min_channels": architecture["channels"]})
    coarse_pixels = architecture["width"] * architecture["height"] >> 2 * (model["model.detail_blocks"] or 0)
    values = fill(values, {"model.detail_blocks": usual_detail_blocks(values, coarse_pixels) or None})
    if values["model.detail_blocks"]:  # The source has had its first stage.
        return fill(values, {"reconstruction.coarse_kimg": 0})
    is_too_narrow = model["model.detail_blocks"] and math.prod(parse_size(values["data.resolution"])) > coarse_pixels
    return {**values, "model.d_channel_base": None} if is_too_narrow else values


def _with_model(values: Values, model: Values) -> Values:
    if overruled := [key for key in model if values[key] not in (model[key], keys.KEYS[key].default, "auto")]:
        lines = (f"{key} is {keys.shown(model[key])}, not {keys.shown(values[key])}" for key in overruled)
        log.info("The architecture comes from the source: %s.", "; ".join(lines))
    return {**values, **model}


def _open(values: Values, data: Any, write_cache: bool) -> Dataset:
    settings = DataConfig(**{name: values[f"data.{name}"] for name in DataConfig.model_fields})
    if data is not None:
        return dataset_from(data, settings)
    if settings.path == FROM_PYTHON:
        raise InputError("data.path is required. Set it, or give the images as stylegan.train(config, data=...).")
    return open_dataset(settings, write_cache=write_cache)


def _fast_sizing(values: Values) -> Sizing | None:
    """The `fast` preset's `Sizing` for this hardware, or None for another preset. With `fast`, this starts JAX."""
    if values["defaults"] != "fast":
        return None
    on_cpu = fill(values, {"train.batch": BATCH_A_DEVICE, "train.mbstd_group": DEFAULT_GROUP})
    runtime.compile_sooner()
    # With less to do, narrow networks run faster on one device, whose threads share the cores.
    _start_devices(on_cpu, least_share=BATCH_A_DEVICE)
    return ON_A_CPU if jax.default_backend() == "cpu" else ON_ACCELERATORS


def _on_devices(values: Values) -> Values:
    """Start the JAX devices, and fill in the batch size and the other derived config keys.

    A CPU is split into as many devices as suit the batch size. On accelerators, the default batch size depends on how
    many there are.
    """
    _start_devices(on_cpu := derived_values(values, accelerators=1))
    if jax.default_backend() == "cpu" and on_cpu["train.batch"] % parallel.device_count() == 0:
        return on_cpu
    return derived_values(values, parallel.device_count())


def _start_devices(values: Values, least_share: int = 1) -> None:
    """Start the JAX devices, splitting a CPU into several if the batch allows it.

    Each CPU device must get whole minibatch-stddev groups, whole micro-batches, and a multiple of `least_share` images.
    """
    batch = values["train.batch"]
    share = math.lcm(values["train.mbstd_group"], values["train.micro_batch"] or 1, least_share)
    runtime.start(1 if batch % share else batch // share, deterministic=values["train.deterministic"])
    if jax.process_count() != parallel.host_count():
        raise InputError(f"This machine is one of {jax.process_count()} hosts. Set distributed.detect to true on each.")


def _warn_if_it_ends_in_the_first_stage(values: Values) -> None:
    if length_in_kimg(values) <= (kimg := values["reconstruction.coarse_kimg"]):
        log.warning("The run ends before its detail is trained. Lower reconstruction.coarse_kimg, which is %g.", kimg)


def _warn_of_idle_keys(values: Values) -> None:
    """Warn of keys that are set for a feature which is off. It is no error, since a flag may have turned it off."""
    switches: dict[str | tuple[str, ...], tuple[object, str]] = {
        "eval.": (values["eval.every_steps"] or values["eval.copy_check"], "eval.every_steps is not set"),
        ("augment.p", "augment.groups"): (values["augment.mode"] != "none", "augment.mode is none"),
        "augment.target": (values["augment.mode"] == "ada", "augment.mode is not ada"),
        "adapt.": (values["adapt.enabled"], "adapt.enabled is false"),
        "feature_d.": (values["feature_d.enabled"], "feature_d.enabled is false"),
        "reconstruction.": (values["feature_d.enabled"] and reconstructs(values), "feature_d.reconstruct is off"),
        "distributed.coordinator": (parallel.host_count() > 1, "distributed.processes is 1"),
    }
    given = [key for key, value in values.items() if value != keys.KEYS[key].default]
    for prefix, (is_on, reason) in switches.items():
        if not is_on and (idle := [key for key in given if key.startswith(prefix)]):
            log.warning("Since %s, these keys have no effect: %s.", reason, ", ".join(idle))
