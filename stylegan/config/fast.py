"""The defaults of the `fast` preset, which follow the images and the hardware."""

import math
from typing import NamedTuple

from stylegan.config.keys import Values
from stylegan.config.sizes import base_grid, parse_size


class Sizing(NamedTuple):
    largest: int  # resolution
    top_channels: int  # at the highest resolution
    channel_max: int
    batch: int
    lr: float
    kimg_a_device: int
    most_epochs: int
    backbone_zoom: int


ON_A_CPU = Sizing(
    64, top_channels=16, channel_max=64, batch=8, lr=0.0075, kimg_a_device=128, most_epochs=300, backbone_zoom=1
)
ON_ACCELERATORS = Sizing(
    256, top_channels=32, channel_max=256, batch=32, lr=0.0025, kimg_a_device=2000, most_epochs=3000, backbone_zoom=2
)
_MOST_DEVICES = 4  # More of them shorten the run, and no longer add to it.
_FEWEST_IMAGES = 100  # Fewer are learned no sooner.


def fast_defaults(values: Values, sizing: Sizing, devices: int, images: int) -> Values:
    """`data.resolution` must be known."""
    width, height = parse_size(values["data.resolution"])
    resolution, unit = math.sqrt(width * height), math.lcm(values["train.mbstd_group"] or 4, devices)
    least_base = 4 << base_grid(width, height)[2]
    base = values["model.channel_base"] or sizing.top_channels * least_base
    # A network to fine-tune has its own widths, keeps the usual, gentler rate, and has no ramp to shorten its EMA.
    from_scratch = {"train.lr": sizing.lr, "train.ema_kimg": 10, "model.d_channel_base": max(base // 2, least_base)}
    backbone = {"feature_d.resolution": backbone_resolution(sizing.backbone_zoom * resolution)}
    enough = max(images, _FEWEST_IMAGES) * sizing.most_epochs / 1000
    if not values["init.source"]:
        backbone["feature_d.reconstruct"] = True
    return {
        **({} if values["init.source"] else from_scratch),
        **(backbone if values["feature_d.enabled"] else {}),
        "model.channel_base": base,
        "model.channel_max": sizing.channel_max,
        "train.batch": math.ceil(sizing.batch / unit) * unit,
        "train.kimg": min(sizing.kimg_a_device * min(devices, _MOST_DEVICES), enough),
        "augment.kimg": 50,
        "train.r1_gamma": resolution / 128,
    }


def backbone_resolution(wanted: float) -> int:
    """From where its deepest map is 4×4, to about the size at which it was trained."""
    return min(max(round(wanted), 64), 256)
