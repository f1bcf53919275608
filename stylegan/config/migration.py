"""Filling in a stored run's config with the keys that did not exist when it was saved."""

from stylegan.config.keys import Values

# What `fast` used before its numbers were keys. These describe stored runs, so they never follow the defaults.
_HEADS = {"feature_d.width": 64}
_EARLY_STEPS = 2000
_RECONSTRUCTION = {
    "reconstruction.later_paired_every": 2,
    "reconstruction.later_heads_gain": 3,
    "reconstruction.least_heads_gain": 3,
    "reconstruction.colour_weight": 3,
    "reconstruction.feature_weight": 2,
    "reconstruction.colour_grid": 8,
    "reconstruction.components": 48,
    "reconstruction.features_to_colours": 0.5,
    "reconstruction.first_contrast": 0.2,
    "reconstruction.lr_multiplier": 2,
    "reconstruction.mapping_lr_multiplier": 20,
    "reconstruction.bias_lr_multiplier": 0.4,
    "reconstruction.torgb_lr_factor": 1,
    "reconstruction.heads_lr_multiplier": 1,
    "reconstruction.beta1": 0.5,
    "reconstruction.beta2": 0.99,
}


def with_recipe_numbers(saved: Values, step: int, images_seen: int) -> Values:
    """Add to an older checkpoint's config the `fast` recipe's keys that it lacks, with the values it trained with.

    `step` and `images_seen` are the checkpoint's. Keys that `saved` already has are kept.
    """
    if not saved.get("feature_d.enabled"):
        return saved
    if not saved["feature_d.reconstruct"]:
        return {**_HEADS, **saved}
    # The old schedule counted steps. Convert from the images seen, since the batch size may have changed on the way.
    early_images = max(images_seen + (_EARLY_STEPS - step) * saved["train.batch"], 0)
    return {**_HEADS, **_RECONSTRUCTION, "reconstruction.early_kimg": early_images / 1000, **saved}
