"""Settling what a run will do, from its config, its data and its newest checkpoint. Nothing in the run is written."""

import dataclasses
import logging
import math
from typing import Any

import jax

from stylegan import parallel, runtime
from stylegan.checkpoint import Checkpointer
from stylegan.config import Config, keys
from stylegan.config.derive import DEFAULT_KIMG, check_batch, derive, fill
from stylegan.config.sizes import format_size
from stylegan.data import Dataset, DatasetInfo, open_dataset
from stylegan.errors import InputError
from stylegan.training.recipe import Recipe

log = logging.getLogger(__name__)

_ARCHITECTURE_KEYS = "model.", "data.resolution", "data.channels", "data.labels"


@dataclasses.dataclass(frozen=True)
class Progress:
    """How far a run has come, and what it was trained with."""

    step: int
    images_seen: int
    settings: dict[str, Any]
    dataset: DatasetInfo

    @classmethod
    def read(cls, checkpoints: Checkpointer, step: int | None = None) -> "Progress | None":
        """From the checkpoint of `step`, or the newest. None if there is none, or at step 0."""
        saved = None if step == 0 else checkpoints.peek(["step", "images_seen", "config", "dataset"], source=step)
        if saved is None:
            return None
        dataset = DatasetInfo.from_dict(saved["dataset"])
        return cls(saved["step"], int(saved["images_seen"]), keys.flatten(saved["config"]), dataset)


@dataclasses.dataclass(frozen=True)
class Plan:
    config: Config  # with every default settled
    dataset: Dataset
    recipe: Recipe


def continued(config: Config, progress: Progress | None) -> Config:
    """Keep the values that the run derived when it began, and refuse another architecture."""
    if progress is None:
        return config
    given, config = keys.values_of(config), fill(config, progress.settings)
    if changes := [line for key, line in _changes(config, progress).items() if key.startswith(_ARCHITECTURE_KEYS)]:
        new_place = "checkpoint.dir and run_dir" if config.checkpoint.dir else "run_dir"
        raise InputError(
            "\n  ".join([f"The run in {config.checkpoint.dir or config.run_dir} has another architecture:", *changes])
            + f"\nPut these keys back to resume it, or choose a new {new_place}."
        )
    filled = {key: value for key, value in keys.values_of(config).items() if value != given[key]}
    if kept := [f"{key} {value:g}" for key, value in filled.items() if key.startswith("train.") and value]:
        log.info("Unset keys keep the run's values: %s.", ", ".join(kept))
    return config


def last_step(config: Config, step: int, images_seen: int) -> int:
    """Where a run that has come so far will end. Its batch may have been another until now."""
    assert config.train.batch is not None
    images_left = round((config.train.kimg or DEFAULT_KIMG) * 1000) - images_seen
    return config.train.steps or max(step + math.ceil(images_left / config.train.batch), 1)


def make_plan(config: Config, progress: Progress | None, *, write_cache: bool = True) -> Plan:
    """Open the data, start the devices, and derive what follows from the two."""
    check_batch(config)
    dataset = open_dataset(config.data, write_cache=write_cache)
    info = dataset.info
    if progress:
        info.check_resume(progress.dataset)
        for line in _changes(config, progress).values():
            log.info("Changed %s", line)
    size, labelled = format_size(info.width, info.height), info.label_dim > 0
    config = fill(config, {"data.resolution": size, "data.channels": info.channels, "data.labels": labelled})

    # The CPU is split into devices to suit the batch, whereas a batch is chosen to suit the accelerators.
    settled = derive(config, accelerators=1)
    batch, group = settled.train.batch, settled.train.mbstd_group
    assert batch is not None and group is not None
    runtime.start(batch // _share(settled, batch, group), deterministic=config.train.deterministic)
    if jax.default_backend() != "cpu" or batch % parallel.device_count():
        settled = derive(config, parallel.device_count())
    check_batch(settled, parallel.device_count())
    return Plan(settled, dataset, Recipe.from_config(settled, info.label_dim))


def _share(config: Config, batch: int, group: int) -> int:
    """The fewest samples that a CPU device should hold: whole groups, and whole micro-batches."""
    share = math.lcm(group, config.train.micro_batch or 1)
    return batch if batch % share else share


def _changes(config: Config, progress: Progress) -> dict[str, str]:
    def shown(value: Any) -> str:
        return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)

    return {
        key: f"{key}: {shown(progress.settings[key])} in the checkpoint, {shown(value)} now"
        for key, value in keys.values_of(config).items()
        if key != "run_dir" and progress.settings.get(key, value) != value
    }
