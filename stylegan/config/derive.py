"""The defaults that depend on the images and the devices: the `auto` preset of Karras et al. 2020 (ADA)."""

import math

from stylegan.config import keys
from stylegan.config.data import READING_KEYS
from stylegan.config.fast import backbone_resolution
from stylegan.config.keys import Values
from stylegan.config.reconstruction import ReconstructionConfig, detail_defaults, reconstruction_defaults
from stylegan.config.schema import Config
from stylegan.config.sizes import base_grid, is_valid_size, parse_size
from stylegan.errors import InputError

DEFAULT_KIMG = 25_000
DEFAULT_GROUP = 4
_DERIVED = (
    *("data.resolution", "data.channels", "data.labels", "model.channel_base"),
    *("train.batch", "train.mbstd_group", "train.lr", "train.r1_gamma", "train.ema_kimg"),
    *("augment.kimg", "init.source", "init.only", "init.ignore", "init.freeze_d", "adapt.anchors"),
    *("data.max_resolution", "data.min_channels", *READING_KEYS, "model.d_channel_base", "feature_d.resolution"),
    *("feature_d.width", "feature_d.reconstruct", "model.detail_blocks"),
    *(f"reconstruction.{name}" for name in ReconstructionConfig.model_fields),
)
_WIDTHS = "model.z_dim", "model.w_dim", "model.channel_max"
# These are derived where they are `auto`, and the others where they are null.
_AUTOMATIC = *_WIDTHS, "train.kimg", "train.ema_rampup", "data.pixel_art"


def fill(values: Values, defaults: Values) -> Values:
    """Copy the config `values`, filling in from `defaults` the keys that were left to be derived (None or "auto")."""
    unset = [key for key in _DERIVED if values[key] is None] + [key for key in _AUTOMATIC if values[key] == "auto"]
    return {**values, **{key: defaults[key] for key in unset if key in defaults}}


def derive(config: Config, accelerators: int) -> Config:
    """Fill in the model's and the optimiser's unset keys. `data.resolution` must be known."""
    return keys.build(derived_values(keys.values_of(config), accelerators))


def derived_values(values: Values, accelerators: int) -> Values:
    width, height = parse_size(values["data.resolution"])
    resolution, fine_tunes = math.sqrt(width * height), values["init.source"]
    batch = values["train.batch"] or _automatic_batch(values["train.mbstd_group"], resolution, accelerators)
    values = fill(
        values,
        {
            "model.channel_base": 32768 if resolution >= 512 else 16384,
            **{key: keys.KEYS[key].default for key in _WIDTHS},
            "train.kimg": DEFAULT_KIMG,
            "train.batch": batch,
            "train.mbstd_group": min(DEFAULT_GROUP, batch),
            "train.lr": 0.002 if resolution >= 1024 else 0.0025,
            "train.r1_gamma": width * height / batch / 5000,
            "train.ema_kimg": batch * 10 / 32,
            "train.ema_rampup": None if fine_tunes else 0.05,
            "augment.kimg": 100 if fine_tunes else 500,
        },
    )
    if values["feature_d.enabled"]:
        values = fill(values, {"feature_d.resolution": backbone_resolution(resolution), "feature_d.width": 64})
        if values["feature_d.reconstruct"]:
            values = fill(values, reconstruction_defaults(batch, values["model.z_dim"]))
    doublings, detail_blocks = base_grid(width, height)[2], values["model.detail_blocks"] or 0
    if detail_blocks:
        has_whole_windows = math.gcd(width, height) % 4**detail_blocks == 0
        if not (has_whole_windows and is_valid_size(width >> detail_blocks, height >> detail_blocks)):
            raise InputError(f"model.detail_blocks is {detail_blocks}, which is too many for {width}x{height}.")
        values = fill(values, detail_defaults(length_in_kimg(values)))
    for key, blocks in (("model.channel_base", doublings), ("model.d_channel_base", doublings - detail_blocks)):
        least_base = 4 << blocks
        if (base := values[key] or least_base) < least_base:
            advice = f"It must be at least {least_base}."
            if fine_tunes:
                advice = "It comes from init.source, so lower data.resolution."
            raise InputError(f"{key} is {base}, which leaves no channels at {width}x{height}. {advice}")
    return values


def length_in_kimg(values: Values) -> float:
    steps = values["train.steps"]
    return steps * values["train.batch"] / 1000 if steps else values["train.kimg"] or DEFAULT_KIMG


def check_batch(config: Config, devices: int | None = None) -> None:
    """Raise InputError unless `train.batch` divides into groups of `train.mbstd_group`.

    If `devices` is given, the batch must also divide among the devices and into micro-batches.
    """
    batch, micro_batch = config.train.batch, config.train.micro_batch
    if batch is None:
        return
    group = config.train.mbstd_group or min(DEFAULT_GROUP, batch)
    unit = math.lcm(group, devices or 1)
    batches = " or ".join(str(n * unit) for n in (batch // unit, batch // unit + 1) if n)
    if batch % group:
        raise InputError(
            f"train.batch is {batch}, which does not divide into groups of {group} (train.mbstd_group). "
            f"Use a batch of {batches}, or a group of {_either(_divisors(batch))}."
        )
    if devices is None:
        return
    if batch % devices:
        raise InputError(
            f"train.batch is {batch}, which does not divide among {devices} devices. "
            f"Use a batch of {batches}, or {_either(_divisors(batch))} devices."
        )
    valid = [size for size in _divisors(batch // devices) if size * devices % group == 0]
    if micro_batch is not None and micro_batch < batch // devices and micro_batch not in valid:
        raise InputError(
            f"train.micro_batch is {micro_batch}, which does not divide a batch of {batch} on {devices} device(s) "
            f"into whole groups of {group} (train.mbstd_group). Use {_either(valid)}."
        )


def _automatic_batch(group: int | None, resolution: float, accelerators: int) -> int:
    wanted = max(min(accelerators * min(int(4096 / resolution), 32), 64), accelerators)
    unit = math.lcm(group or min(DEFAULT_GROUP, wanted), accelerators)
    return max(wanted // unit, 1) * unit


def _divisors(number: int) -> list[int]:
    return [n for n in range(1, number + 1) if number % n == 0]


def _either(numbers: list[int]) -> str:
    *others, last = map(str, numbers)
    return f"{', '.join(others)} or {last}" if others else last
