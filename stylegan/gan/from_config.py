"""Building the `StepConfig` that a training step is compiled with, from a run's config."""

import dataclasses

from stylegan.config import Config
from stylegan.config.choices import DISCRIMINATORS, LOSSES, OPTIMIZERS, RECIPES
from stylegan.config.sizes import parse_size
from stylegan.errors import InputError
from stylegan.gan.config import ANCHORS, Ada, StepConfig
from stylegan.gan.recipes.fast.detail import with_detail
from stylegan.gan.recipes.fast.heads import with_heads
from stylegan.networks.architecture import Architecture
from stylegan.networks.compute import Compute

_NAMED = {"recipe", "loss", "optimizer"}  # The config has their names, and the step needs the objects.
_SWITCHES = {
    "stylegan2": "adapt.enabled and feature_d.reconstruct to be off",
    "adapt": "adapt.enabled, as in --config adapt",
    "fast": "feature_d.enabled and feature_d.reconstruct, as in --config fast",
}


def step_config_of(config: Config, label_dim: int, compute: Compute | None = None) -> StepConfig:
    """Build the step's settings from a config whose defaults are already derived.

    `compute` defaults to the config's precision and formulation, with each `auto` chosen for this machine.
    """
    data, train, augment = config.data, config.train, config.augment
    assert data.resolution and data.channels and augment.kimg
    name = _recipe_name(config)
    recipe = with_heads(RECIPES[name]) if config.feature_d.enabled else RECIPES[name]
    if config.model.detail_blocks and name != "fast":
        raise InputError(f"model.detail_blocks is for the fast recipe, which needs {_SWITCHES['fast']}.")
    return StepConfig(
        Architecture(*parse_size(data.resolution), data.channels, label_dim, **config.model.model_dump()),
        compute or Compute.for_device(train.precision, train.remat, train.formulation),
        with_detail(recipe) if config.model.detail_blocks else recipe,
        **train.model_dump(include={field.name for field in dataclasses.fields(StepConfig)} - _NAMED),
        uses_r1=bool(train.r1_gamma),
        augment_groups=() if augment.mode == "none" else tuple(augment.groups),
        ada=Ada(augment.target, augment.kimg) if augment.mode == "ada" else None,
        anchors=config.adapt.anchors or ANCHORS,
        clears_transparent=bool(data.clear_transparent) and data.channels == 4,
        freeze_d=config.init.freeze_d or 0,
        loss=LOSSES[train.loss],
        optimizer=OPTIMIZERS[train.optimizer] if train.optimizer else None,
        discriminator_factory=DISCRIMINATORS[config.model.discriminator],
        adapt=config.adapt,
        feature_d=config.feature_d,
        reconstruction=config.reconstruction,
    )


def _recipe_name(config: Config) -> str:
    """The name of the recipe to train with: `train.recipe`, or else the one that `adapt` and `feature_d` imply.

    Naming a built-in recipe that those sections do not imply raises InputError, because they also decide its defaults.
    """
    reconstructs = config.feature_d.enabled and config.feature_d.reconstruct
    switched = "adapt" if config.adapt.enabled else "fast" if reconstructs else "stylegan2"
    named = config.train.recipe or switched
    if named in _SWITCHES and named != switched:
        raise InputError(f"train.recipe is {named}, which needs {_SWITCHES[named]}.")
    return named
