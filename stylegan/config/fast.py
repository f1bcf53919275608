"""The defaults of the `fast` preset, which depend on the images and the hardware."""

import math
from typing import NamedTuple

from stylegan.config.keys import Values
from stylegan.config.sizes import base_grid, parse_size


class Sizing(NamedTuple):
    coarse_channels: int  # the generator's, at the coarse picture's resolution, at least
    detail_channels: int  # the generator's, at the highest resolution, at least
    channel_max: int
    largest_batch: int
    kimg_a_device: int  # of each stage
    most_epochs: int  # of each stage


ON_A_CPU = Sizing(16, 8, channel_max=128, largest_batch=8, kimg_a_device=128, most_epochs=300)
ON_ACCELERATORS = Sizing(32, 16, channel_max=256, largest_batch=32, kimg_a_device=2000, most_epochs=3000)
BATCH_A_DEVICE, _LR = 8, 0.0075
_D_CHANNELS = 8  # at the discriminators' highest resolution
LARGEST = 256  # resolution, unless the user sets one
_COARSE, _MOST_DETAIL_BLOCKS = 64, 2
_LATENT, _HEADS_WIDTH = 128, 128
_MOST_DEVICES = 4  # Beyond this, more devices finish sooner, and do not train on more images.
_FEWEST_IMAGES = 100  # A smaller data set needs as long a run as one of this size.
# A discriminator knows real pixel art by its flat colours alone, and would leave the generator one shape. So it is
# held back, and reconstruction counts for more.
_FOR_PIXEL_ART = {"train.r1_gamma": 20, "augment.kimg": 10}
_TO_RECONSTRUCT_PIXEL_ART = {
    "reconstruction.colour_weight": 15,
    "reconstruction.later_paired_every": 1,
    "reconstruction.later_heads_gain": 1,
}


def fast_defaults(values: Values, sizing: Sizing, devices: int, images: int) -> Values:
    """The values for the keys that `fast` leaves unset. `data.resolution` must be known."""
    width, height = parse_size(values["data.resolution"])
    resolution, unit = math.sqrt(width * height), math.lcm(values["train.mbstd_group"] or 4, devices)
    detail_blocks = values["model.detail_blocks"]
    if detail_blocks is None:
        detail_blocks = 0 if values["init.source"] else usual_detail_blocks(values)
    top = 4 << base_grid(width, height)[2]
    coarse_top, coarse_resolution = max(top >> detail_blocks, 1), resolution / 2**detail_blocks
    with_heads = {"feature_d.resolution": backbone_resolution(coarse_resolution), "feature_d.width": _HEADS_WIDTH}
    if reconstructs(values):
        with_heads |= {"feature_d.reconstruct": True, **(_TO_RECONSTRUCT_PIXEL_ART if values["data.pixel_art"] else {})}
    enough = max(images, _FEWEST_IMAGES) * sizing.most_epochs / 1000
    stages = 2 if detail_blocks and not values["init.source"] else 1
    return {
        **({} if values["init.source"] else {"model.d_channel_base": _D_CHANNELS * coarse_top}),
        **({} if _has_wide_source(values) else {"train.lr": _LR, "train.ema_kimg": 10, "train.ema_rampup": 0.05}),
        **(with_heads if values["feature_d.enabled"] else {}),
        "model.z_dim": _LATENT,
        "model.w_dim": _LATENT,
        "model.detail_blocks": detail_blocks or None,
        "model.channel_base": max(sizing.coarse_channels * coarse_top, sizing.detail_channels * top),
        "model.channel_max": sizing.channel_max,
        "train.batch": math.ceil(min(BATCH_A_DEVICE * devices, sizing.largest_batch) / unit) * unit,
        "train.kimg": stages * min(sizing.kimg_a_device * min(devices, _MOST_DEVICES), enough),
        "augment.kimg": 50,
        "train.r1_gamma": coarse_resolution / 128,
        **(_FOR_PIXEL_ART if values["data.pixel_art"] else {}),
    }


def reconstructs(values: Values) -> bool:
    """`feature_d.reconstruct`, or its default if it is unset."""
    if (given := values["feature_d.reconstruct"]) is not None:
        return bool(given)
    is_fast = values["defaults"] == "fast" and not values["adapt.enabled"]
    return is_fast and bool(not _has_wide_source(values) or values["model.detail_blocks"])


def usual_detail_blocks(values: Values, coarse_at_least: int = 0) -> int:
    """The default of `model.detail_blocks`. The coarse picture keeps about 64 px, and `coarse_at_least` pixels."""
    is_fast = values["defaults"] == "fast" and values["train.recipe"] in (None, "fast") and not values["adapt.enabled"]
    if not (is_fast and values["feature_d.enabled"]) or values["feature_d.reconstruct"] is False:
        return 0
    above = math.log(math.prod(parse_size(values["data.resolution"])) / max(_COARSE**2, coarse_at_least), 4)
    return min(max(round(above), 0), _MOST_DETAIL_BLOCKS)


def backbone_resolution(wanted: float) -> int:
    """The pretrained backbone's input size: `wanted`, rounded and clamped to between 64 and 256.

    At 64, the backbone's deepest feature map is 4×4.
    """
    return min(max(round(wanted), 64), 256)


def _has_wide_source(values: Values) -> bool:
    """Whether `init.source` is wider than any network of this preset.

    Such a network has taken long to train, so it is fine-tuned at StyleGAN2's gentler rate and with its usual EMA.
    """
    width = values["model.channel_max"]
    return bool(values["init.source"]) and width != "auto" and width > ON_ACCELERATORS.channel_max
