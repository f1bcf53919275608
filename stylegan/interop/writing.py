"""Converting a checkpoint's entries to the arrays of another program's format."""

import dataclasses
import logging
import math
from typing import Any

import numpy as np

from stylegan.interop.layout import (
    MAPPING_MULTIPLIER,
    Layout,
    Shapes,
    discriminator_shapes,
    generator_shapes,
    is_mapping_layer,
)
from stylegan.interop.reading import Unsupported
from stylegan.io import trees
from stylegan.networks.architecture import Architecture
from stylegan.networks.generator import EMA_ENTRIES

log = logging.getLogger(__name__)

# Each export has this mark among its first bytes, which tells a later export that it may overwrite the file.
MARK, MARKED_BYTES = "exported-by-stylegan2-flax", 128
SAMPLING_ENTRIES = "architecture", "dataset", *EMA_ENTRIES
TRAINING_ENTRIES = *SAMPLING_ENTRIES, "config/train", "state_G/params", "state_D/params"

Arrays = dict[str, np.ndarray]


def is_marked(start: bytes) -> bool:
    return MARK.encode() in start


def averaged_generator(entries: dict[str, Any]) -> Arrays:
    """The averaged generator's parameters, noise maps and mean w, by our paths."""
    return _generator(entries["params_ema_G"], entries)


def live_generator(entries: dict[str, Any]) -> Arrays | None:
    return _generator(entries["state_G"]["params"], entries) if "state_G" in entries else None


def discriminator(entries: dict[str, Any], fitting: Architecture, program: str) -> Arrays:
    """The discriminator weights to export: the checkpoint's own, or random ones if it has none that fit.

    `fitting` is the architecture that the format requires. `program` names the format's reader in the warning.
    """
    shapes = discriminator_shapes(fitting)
    if "state_D" not in entries:
        reason = "The network has no discriminator"
    else:
        arrays = dict(trees.leaves(entries["state_D"]["params"]))
        # Adaptation's head and the feature discriminator's are only for training here.
        arrays = {path: array for path, array in arrays.items() if not path.startswith(("patch/", "heads/"))}
        if not (misfit := _misfit(arrays, shapes)):
            return arrays
        reason = f"{program} cannot hold the network's discriminator, which {misfit}"
    log.warning("%s, so the export has a new, untrained one. The images are not affected.", reason)
    rng = np.random.default_rng(0)

    def initial(path: str, shape: tuple[int, ...]) -> np.ndarray:
        if path.endswith("bias"):
            return np.zeros(shape, np.float32)
        return rng.standard_normal(shape, np.float32) / (MAPPING_MULTIPLIER if is_mapping_layer(path) else 1)

    return {path: initial(path, shape) for path, shape in shapes.items()}


def widened(generator: Arrays, architecture: Architecture) -> Arrays:
    """A generator's arrays with the widths of `architecture`. The new channels are zeros, so no pixel changes."""

    def padded(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        if array.shape == shape:
            return array
        gain = math.sqrt(shape[2] / array.shape[2]) if array.ndim == 4 else 1  # A kernel is divided by √fan-in.
        return np.pad(array * gain, [(0, new - old) for new, old in zip(shape, array.shape, strict=True)])

    return generator | {path: padded(generator[path], shape) for path, shape in generator_shapes(architecture).items()}


def stock(architecture: Architecture, *fields: str) -> Architecture:
    """A copy of the architecture with `fields` reset to their defaults, for a format that cannot store other values."""
    return dataclasses.replace(architecture, **{name: getattr(Architecture, name) for name in fields})


def check_square(architecture: Architecture) -> None:
    if architecture.grid(4) != (4, 4):
        size = f"{architecture.width}x{architecture.height}"
        raise Unsupported(f"makes {size} images, and the format holds only squares whose side is a power of two")


def in_layout(arrays: Arrays, layout: Layout) -> Arrays:
    """The arrays under the other format's names, with their axes in its order."""
    return {layout(path).name: layout(path).to_theirs(array) for path, array in arrays.items()}


def _generator(params: dict[str, Any], entries: dict[str, Any]) -> Arrays:
    arrays = dict(trees.leaves(params))
    if misfit := _misfit(arrays, generator_shapes(Architecture(**entries["architecture"]))):
        raise Unsupported(f"{misfit}, unlike StyleGAN2's")
    noise = {f"noise_const/{index}": noise[0] for index, noise in enumerate(entries["noise_const"])}
    return arrays | noise | {"w_avg": entries["w_avg"]}


def _misfit(arrays: Arrays, shapes: Shapes) -> str | None:
    for path in (*shapes, *arrays):
        if path not in arrays or path not in shapes:
            return f"has {path}" if path in arrays else f"has no {path}"
        if arrays[path].shape != shapes[path]:
            return f"has {path} of shape {arrays[path].shape} in place of {shapes[path]}"
    return None
