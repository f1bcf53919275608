"""Where a run's state comes from, and what that settles in its config. Only host 0 reads the files.

The first of these that there is wins: the run's own checkpoint, `checkpoint.resume_from`, `init.source`, the seed.
"""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any, Self

from stylegan import parallel
from stylegan.checkpoint import Checkpointer
from stylegan.config import Config, keys
from stylegan.config.derive import fill
from stylegan.config.schema import ModelConfig
from stylegan.config.sizes import format_size
from stylegan.data import DatasetInfo
from stylegan.errors import InputError
from stylegan.gan.finetune import SOURCE_ENTRIES
from stylegan.interop import read_network
from stylegan.io.download import is_web_url, without_query

log = logging.getLogger(__name__)

_PROGRESS_ENTRIES = "step", "images_seen", "config", "dataset"
_MODEL_KEYS = [f"model.{name}" for name in ModelConfig.model_fields]
_ARCHITECTURE_KEYS = "model.", "data.resolution", "data.channels", "data.labels", "adapt.enabled", "adapt.anchors"
_TUNED_KEYS = "train.batch", "train.mbstd_group", "train.lr", "train.r1_gamma", "train.ema_kimg"
_LAUNCH_KEYS = "run_dir", "distributed.", "checkpoint.resume_from"


@dataclasses.dataclass(frozen=True)
class Progress:
    """How far a run has come, and what it was trained with."""

    step: int
    images_seen: int
    settings: dict[str, Any]
    dataset: DatasetInfo
    evaluation: dict[str, Any]

    @classmethod
    def of(cls, saved: Mapping[str, Any]) -> Self:
        settings, dataset = _without_secrets(keys.flatten(saved["config"])), DatasetInfo.from_dict(saved["dataset"])
        return cls(saved["step"], saved["images_seen"], settings, dataset, saved["evaluation"])

    def changes(self, config: Config) -> dict[str, str]:
        """A line for each key that `config` sets otherwise."""
        return {
            key: f"{key}: {keys.shown(self.settings[key])} in the checkpoint, {keys.shown(value)} now"
            for key, value in keys.values_of(config).items()
            if not key.startswith(_LAUNCH_KEYS) and self.settings.get(key, value) != value
        }


@dataclasses.dataclass(frozen=True)
class Origin:
    progress: Progress | None  # None for a new run
    source_architecture: dict[str, Any] | None  # for a new run that fine-tunes
    imported: dict[str, Any] | None  # on host 0, all of checkpoint.resume_from, if the run continues from that
    source: dict[str, Any] | None  # on host 0, the weights of init.source, if the run starts from those

    @classmethod
    def find(cls, config: Config, checkpoints: Checkpointer, go_back_to: int | None = None) -> Self:
        """`go_back_to` is the step of one of the run's own checkpoints, or 0 to pass them all over."""
        own = imported = source = None
        if parallel.is_main_process():
            if go_back_to != 0:
                own = checkpoints.peek([*_PROGRESS_ENTRIES, "evaluation"], source=go_back_to)
            if not own and config.checkpoint.resume_from:
                imported = _read_whole_state(config.checkpoint.resume_from)
            elif not own and config.init.source:
                source = read_network(config.init.source, only=SOURCE_ENTRIES)
        saved = own or imported
        progress, architecture = parallel.on_first_host(
            lambda: (saved and _plain_progress(saved), source and source["architecture"])
        )
        return cls(progress and Progress.of(progress), architecture, imported, source)

    def settle(self, config: Config) -> Config:
        """Fill in and check the keys of `config` that depend on where the state comes from."""
        config = keys.build(_without_secrets(keys.values_of(config)))
        if self.progress:
            return _continued(config, self.progress)
        if self.source_architecture:
            return _shaped_like(config, self.source_architecture)
        if config.adapt.enabled:
            raise InputError("adapt.enabled needs a trained network to adapt. Name one in init.source.")
        if config.init.only or config.init.ignore or config.init.freeze_d:
            raise InputError("init.only, init.ignore and init.freeze_d are for fine-tuning. Set init.source too.")
        return config


def _without_secrets(values: Mapping[str, Any]) -> dict[str, Any]:
    """A signed URL's query is a password. It has served by now, and logs, reports and checkpoints get shared."""
    return {key: without_query(value) if is_web_url(value) else value for key, value in values.items()}


def _plain_progress(saved: Mapping[str, Any]) -> dict[str, Any]:
    entries = {name: saved[name] for name in _PROGRESS_ENTRIES}
    return entries | {"images_seen": int(saved["images_seen"]), "evaluation": saved.get("evaluation", {})}


def _read_whole_state(location: str) -> dict[str, Any]:
    entries = read_network(location)
    if not {*_PROGRESS_ENTRIES, "state_G", "state_D"} <= entries.keys():
        raise InputError(
            "checkpoint.resume_from names a network that does not hold a whole training state. "
            "To start a new run from its weights, name it in init.source."
        )
    return entries


def _continued(config: Config, progress: Progress) -> Config:
    """Keep the values that the run derived when it began, and refuse another architecture."""
    given = keys.values_of(config)
    # The source of a fine-tuned run decided its model then, whatever the config said.
    if progress.settings["init.source"]:
        config = _with_model(config, {key: progress.settings.get(key, keys.KEYS[key].default) for key in _MODEL_KEYS})
    config = fill(config, progress.settings)
    if changes := [line for key, line in progress.changes(config).items() if key.startswith(_ARCHITECTURE_KEYS)]:
        new_place = "checkpoint.dir and run_dir" if config.checkpoint.dir else "run_dir"
        raise InputError(
            "\n  ".join([f"The run in {config.checkpoint.dir or config.run_dir} has another architecture:", *changes])
            + f"\nPut these keys back to resume it, or choose a new {new_place}."
        )
    if config.init.source != progress.settings["init.source"]:
        advice = "choose a new run_dir" + (" and unset checkpoint.resume_from" if config.checkpoint.resume_from else "")
        log.warning("The run continues from a checkpoint, so init.source is not used. To fine-tune it, %s.", advice)
        config = keys.build(keys.values_of(config) | {"init.source": progress.settings["init.source"]})
    filled = {key: value for key, value in keys.values_of(config).items() if value != given[key]}
    if kept := [f"{key} {keys.shown(value)}" for key, value in filled.items() if key in _TUNED_KEYS]:
        log.info("Unset keys keep the run's values: %s.", ", ".join(kept))
    return config


def _shaped_like(config: Config, architecture: Mapping[str, Any]) -> Config:
    """The source's model, and unless they are set its image size and channels."""
    model = {key: architecture.get(key.removeprefix("model."), keys.KEYS[key].default) for key in _MODEL_KEYS}
    config = _with_model(config, model)
    size = format_size(architecture["width"], architecture["height"])
    given, images = keys.values_of(config), {"data.resolution": size, "data.channels": architecture["channels"]}
    for key, theirs in images.items():
        if given[key] is None:
            log.info("%s is %s, as in the source. Set that key to change it.", key, theirs)
        elif given[key] != theirs:
            log.warning("%s is %s here, but %s in the source, so some layers will not fit.", key, given[key], theirs)
    return fill(config, images)


def _with_model(config: Config, model: Mapping[str, Any]) -> Config:
    given = keys.values_of(config)
    if overruled := [key for key in model if given[key] not in (model[key], keys.KEYS[key].default)]:
        lines = (f"{key} is {keys.shown(model[key])}, not {keys.shown(given[key])}" for key in overruled)
        log.info("The architecture comes from the source: %s.", "; ".join(lines))
    return keys.build({**given, **model})
