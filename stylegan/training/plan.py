"""Settling what a run will do, from its config, its data and its devices. Nothing in the run is written."""

import dataclasses
import logging
import math

import jax

from stylegan import parallel, runtime
from stylegan.config import Config, keys
from stylegan.config.derive import DEFAULT_KIMG, check_batch, derive, fill
from stylegan.config.sizes import format_size
from stylegan.data import Dataset, open_dataset
from stylegan.errors import InputError
from stylegan.gan.config import StepConfig
from stylegan.networks.discriminator import block_layers
from stylegan.training.origin import Progress

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Plan:
    config: Config  # with every default settled
    dataset: Dataset
    recipe: StepConfig


def last_step(config: Config, progress: Progress | None) -> int:
    """Where a run that has come so far will end. Its batch may have been another until now."""
    assert config.train.batch is not None
    step, images_seen = (progress.step, progress.images_seen) if progress else (0, 0)
    images_left = round((config.train.kimg or DEFAULT_KIMG) * 1000) - images_seen
    return config.train.steps or max(step + math.ceil(images_left / config.train.batch), 1)


def make_plan(config: Config, progress: Progress | None, *, write_cache: bool = True) -> Plan:
    """Open the data, start the devices, and derive what follows from the two."""
    check_batch(config)
    _warn_of_idle_keys(config)
    dataset = open_dataset(config.data, write_cache=write_cache)
    info = dataset.info
    if progress:
        info.check_resume(progress.dataset)
        for line in progress.changes(config).values():
            log.info("Changed %s", line)
    size, labelled = format_size(info.width, info.height), info.label_dim > 0
    config = fill(config, {"data.resolution": size, "data.channels": info.channels, "data.labels": labelled})
    if config.adapt.enabled:
        config = fill(config, {"adapt.anchors": len(dataset)})

    # The CPU is split into devices to suit the batch, whereas a batch is chosen to suit the accelerators.
    settled = derive(config, accelerators=1)
    batch, group = settled.train.batch, settled.train.mbstd_group
    assert batch is not None and group is not None
    runtime.start(batch // _share(settled, batch, group), deterministic=config.train.deterministic)
    if jax.process_count() != parallel.host_count():
        raise InputError(f"This machine is one of {jax.process_count()} hosts. Set distributed.detect to true on each.")
    if jax.default_backend() != "cpu" or batch % parallel.device_count():
        settled = derive(config, parallel.device_count())
    check_batch(settled, parallel.device_count())

    recipe = StepConfig.from_config(settled, info.label_dim)
    if recipe.freeze_d > (most := len(block_layers(recipe.architecture))):
        raise InputError(f"init.freeze_d is {recipe.freeze_d}, but this discriminator has {most} layers to freeze.")
    return Plan(settled, dataset, recipe)


def _warn_of_idle_keys(config: Config) -> None:
    """These are no errors, since a flag may turn off what a file sets up."""
    switches: dict[str | tuple[str, ...], tuple[object, str]] = {
        "eval.": (config.eval.every_steps, "eval.every_steps is not set"),
        ("augment.p", "augment.groups"): (config.augment.mode != "none", "augment.mode is none"),
        "augment.target": (config.augment.mode == "ada", "augment.mode is not ada"),
        "adapt.": (config.adapt.enabled, "adapt.enabled is false"),
        "distributed.coordinator": (parallel.host_count() > 1, "distributed.processes is 1"),
    }
    given = [key for key, value in keys.values_of(config).items() if value != keys.KEYS[key].default]
    for prefix, (is_on, reason) in switches.items():
        if not is_on and (idle := [key for key in given if key.startswith(prefix)]):
            log.warning("Since %s, these keys have no effect: %s.", reason, ", ".join(idle))


def _share(config: Config, batch: int, group: int) -> int:
    """The fewest samples that a CPU device should hold: whole groups, and whole micro-batches."""
    share = math.lcm(group, config.train.micro_batch or 1)
    return batch if batch % share else share
