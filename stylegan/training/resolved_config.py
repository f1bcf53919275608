"""From the config as given to the one that a run uses. Nothing in the run is written.

An unset key takes its value from the first that has one: the checkpoint or `init.source`, the data, the devices.
The keys travel as flat values, and become a `Config` once, at the end of `resolve`.
"""

import logging
import math
from collections.abc import Mapping
from typing import Any

import jax

from stylegan import parallel, runtime
from stylegan.config import Config, keys
from stylegan.config.data import DataConfig
from stylegan.config.derive import DEFAULT_GROUP, DEFAULT_KIMG, check_batch, derived_values, fill
from stylegan.config.fast import ON_A_CPU, ON_ACCELERATORS, Sizing, fast_defaults
from stylegan.config.keys import Values
from stylegan.config.loading import FROM_PYTHON
from stylegan.config.schema import ModelConfig
from stylegan.config.sizes import format_size
from stylegan.data import Dataset, open_dataset
from stylegan.data.in_memory import dataset_from
from stylegan.errors import InputError
from stylegan.training.resume import Progress, ResumeSource, without_secrets

log = logging.getLogger(__name__)

_MODEL_KEYS = [f"model.{name}" for name in ModelConfig.model_fields]
_ARCHITECTURE_KEYS = (
    *("model.", "data.resolution", "data.channels", "data.labels", "adapt.enabled", "adapt.anchors"),
    *("feature_d.enabled", "feature_d.backbone", "feature_d.resolution", "feature_d.reconstruct"),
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
    """Fill in and check the keys that depend on where the state comes from. This is quick, and opens no data."""
    values = without_secrets(keys.values_of(config))
    if config.adapt.enabled and config.feature_d.reconstruct:
        raise InputError("adapt.enabled and feature_d.reconstruct both choose the latents to train on. Keep one.")
    if source.progress:
        return _continued(values, source.progress.config)
    if source.architecture:
        return _shaped_like(values, source.architecture)
    if config.adapt.enabled:
        raise InputError("adapt.enabled needs a trained network to adapt. Name one in init.source.")
    if config.init.only or config.init.ignore or config.init.freeze_d:
        raise InputError("init.only, init.ignore and init.freeze_d are for fine-tuning. Set init.source too.")
    return values


def resolve(
    values: Values, progress: Progress | None = None, data: Any = None, *, write_cache: bool = True
) -> tuple[Config, Dataset]:
    """Open the data, start the devices, and derive what follows from the two. `data` is that of `stylegan.train`."""
    _warn_of_idle_keys(values)
    if data is not None:
        values = {**values, "data.path": FROM_PYTHON}
    if sizing := _fast_sizing(values):
        values = fill(values, {"data.max_resolution": sizing.largest})
    dataset = _open(values, data, write_cache)
    info = dataset.info
    if progress:
        info.check_resume(progress.dataset)
        for line in changes(progress.config, values).values():
            log.info("Changed %s", line)
    size, labelled = format_size(info.width, info.height), info.label_dim > 0
    values = fill(values, {"data.resolution": size, "data.channels": info.channels, "data.labels": labelled})
    if values["adapt.enabled"]:
        values = fill(values, {"adapt.anchors": len(dataset)})
    if sizing:
        defaults = fast_defaults(values, sizing, parallel.device_count(), len(dataset))
        if progress:  # What the run has left unset is part of its architecture too.
            defaults = {key: value for key, value in defaults.items() if not key.startswith(_ARCHITECTURE_KEYS)}
        values = fill(values, defaults)
    config = keys.build(_on_devices(values))
    check_batch(config, parallel.device_count())
    return config, dataset


def last_step(values: Values, progress: Progress | None) -> int:
    """Where a run that has come so far will end. Its batch may have been another until now."""
    step, images_seen = (progress.step, progress.images_seen) if progress else (0, 0)
    images_left = round((values["train.kimg"] or DEFAULT_KIMG) * 1000) - images_seen
    return values["train.steps"] or max(step + math.ceil(images_left / values["train.batch"]), 1)


def changes(saved: Values, values: Values) -> dict[str, str]:
    """A line for each key that is not as it was `saved`."""
    return {
        key: f"{key}: {keys.shown(saved[key])} in the checkpoint, {keys.shown(value)} now"
        for key, value in values.items()
        if not key.startswith(_LAUNCH_KEYS) and saved[key] != value
    }


def changed_hyperparameters(saved: Values, values: Values) -> dict[str, tuple[Any, Any]]:
    """The old and the new value of each changed key that bears on the weights."""
    return {key: (saved[key], values[key]) for key in changes(saved, values) if not key.startswith(_NO_HYPERPARAMETERS)}


def _continued(given: Values, saved: Values) -> Values:
    """Keep the values that the run derived when it began, and refuse another architecture."""
    # The source of a fine-tuned run decided its model then, whatever the config said.
    values = _with_model(given, {key: saved[key] for key in _MODEL_KEYS}) if saved["init.source"] else given
    values = fill(values, saved)
    if given["train.kimg"] == "auto":
        values = {**values, "train.steps": saved["train.steps"]}
    if lines := [line for key, line in changes(saved, values).items() if key.startswith(_ARCHITECTURE_KEYS)]:
        place = values["checkpoint.dir"] or values["run_dir"]
        new_place = "checkpoint.dir and run_dir" if values["checkpoint.dir"] else "run_dir"
        raise InputError(
            "\n  ".join([f"The run in {place} has another architecture:", *lines])
            + f"\nPut these keys back to resume it, or choose a new {new_place}."
        )
    if values["init.source"] != saved["init.source"]:
        advice = "choose a new run_dir" + (
            " and unset checkpoint.resume_from" if values["checkpoint.resume_from"] else ""
        )
        log.warning("The run continues from a checkpoint, so init.source is not used. To fine-tune it, %s.", advice)
    if kept := [f"{key} {keys.shown(values[key])}" for key in _TUNED_KEYS if values[key] != given[key]]:
        log.info("Unset keys keep the run's values: %s.", ", ".join(kept))
    return {**values, "init.source": saved["init.source"]}


def _shaped_like(values: Values, architecture: Mapping[str, Any]) -> Values:
    """The source's model, and unless they are set its image size and channels."""
    model = {key: architecture.get(key.removeprefix("model."), keys.KEYS[key].default) for key in _MODEL_KEYS}
    values = _with_model(values, model)
    size = format_size(architecture["width"], architecture["height"])
    images = {"data.resolution": size, "data.channels": architecture["channels"]}
    for key, theirs in images.items():
        if values[key] is None:
            log.info("%s is %s, as in the source. Set that key to change it.", key, theirs)
        elif values[key] != theirs:
            log.warning("%s is %s here, but %s in the source, so some layers will not fit.", key, values[key], theirs)
    return fill(values, images)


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
    """Even the images' size depends on the hardware, so this starts the devices before the data is opened."""
    if values["defaults"] != "fast":
        return None
    on_cpu = fill(values, {"train.batch": ON_A_CPU.batch, "train.mbstd_group": DEFAULT_GROUP})
    # With less to do, narrow networks run faster on one device, whose threads share the cores.
    _start_devices(on_cpu, least_share=ON_A_CPU.batch)
    return ON_A_CPU if jax.default_backend() == "cpu" else ON_ACCELERATORS


def _on_devices(values: Values) -> Values:
    """The CPU is split into devices to suit the batch, whereas a batch is chosen to suit the accelerators."""
    _start_devices(on_cpu := derived_values(values, accelerators=1))
    if jax.default_backend() == "cpu" and on_cpu["train.batch"] % parallel.device_count() == 0:
        return on_cpu
    return derived_values(values, parallel.device_count())


def _start_devices(values: Values, least_share: int = 1) -> None:
    """A CPU device should hold whole groups, whole micro-batches, and a multiple of `least_share` images."""
    batch = values["train.batch"]
    share = math.lcm(values["train.mbstd_group"], values["train.micro_batch"] or 1, least_share)
    runtime.start(1 if batch % share else batch // share, deterministic=values["train.deterministic"])
    if jax.process_count() != parallel.host_count():
        raise InputError(f"This machine is one of {jax.process_count()} hosts. Set distributed.detect to true on each.")


def _warn_of_idle_keys(values: Values) -> None:
    """These are no errors, since a flag may turn off what a file sets up."""
    switches: dict[str | tuple[str, ...], tuple[object, str]] = {
        "eval.": (values["eval.every_steps"], "eval.every_steps is not set"),
        ("augment.p", "augment.groups"): (values["augment.mode"] != "none", "augment.mode is none"),
        "augment.target": (values["augment.mode"] == "ada", "augment.mode is not ada"),
        "adapt.": (values["adapt.enabled"], "adapt.enabled is false"),
        "feature_d.": (values["feature_d.enabled"], "feature_d.enabled is false"),
        "distributed.coordinator": (parallel.host_count() > 1, "distributed.processes is 1"),
    }
    given = [key for key, value in values.items() if value != keys.KEYS[key].default]
    for prefix, (is_on, reason) in switches.items():
        if not is_on and (idle := [key for key in given if key.startswith(prefix)]):
            log.warning("Since %s, these keys have no effect: %s.", reason, ", ".join(idle))
