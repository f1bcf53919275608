"""Save, find and load a GAN's state in three calls, with no object to keep."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from stylegan.checkpoint import device_axes, placement, sources, templates
from stylegan.checkpoint.checkpointer import Checkpointer
from stylegan.checkpoint.decoding import CheckpointFile
from stylegan.checkpoint.folder import Folder, explaining_read_errors
from stylegan.io import stores
from stylegan.io.stores import Location
from stylegan.io.trees import Selection

_LAYOUT = "device_axes"  # in `meta`


def save_checkpoint(
    ckpt_dir: Location,
    state_G: Any,
    state_D: Any,
    params_ema_G: Any,
    config: Any,
    step: Any,
    z_latent_anchors: Any,
    keep: int | None = 2,
    *,
    pl_mean: Any = None,
    **extras: Any,
) -> str:
    """Write `ckpt_<step>.pickle` atomically, keep the newest `keep`, and return the path.

    The states may be replicated, on the devices or on the host. They are saved without their device axis. `config` may
    be a dict, a pydantic model, a dataclass or an argparse Namespace, and is stored as plain data. `pl_mean` is 0 by
    default.
    Each of `extras` becomes an entry of its own, and may differ between devices, as PRNG keys do.
    """
    meta = dict(extras.pop("meta", None) or {})
    core = {
        "config": config,
        "state_G": state_G,
        "state_D": state_D,
        "params_ema_G": params_ema_G,
        "pl_mean": np.float32(0) if pl_mean is None else pl_mean,
        "z_latent_anchors": z_latent_anchors,
    }
    step = step[0] if np.ndim(step) == 1 else step
    entries, layout = device_axes.without_device_axes(core, extras, step)
    if layout != device_axes.Layout():
        meta[_LAYOUT] = dataclasses.asdict(layout)
    with Checkpointer(ckpt_dir, keep=keep, replicated=True) as checkpointer:
        return checkpointer.save(step, entries, meta=meta, required=True)


def load_checkpoint(
    filename: Location, replicate: bool = True, *, template: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Read a checkpoint as a dict, and verify the whole file's checksums.

    Args:
        filename: A checkpoint, or any other source that `read_checkpoint` takes.
        replicate: Whether to copy each array outside `config` and `meta` to every device, with a leading device axis.
            An array that differed between devices gets each device's own value back. An EMA that was saved
            unreplicated stays unreplicated.
        template: Objects by entry name, such as `{"state_G": a_train_state}`, replicated or not, or their shapes
            from `jax.eval_shape`. Those entries are checked against them and come back as the same types.
    """
    everything = Selection()
    location, saved = sources.resolve(filename, lambda file: (file.location, file.read(everything)))
    layout = device_axes.Layout(**saved["meta"].pop(_LAYOUT, {}))
    place = device_axes.as_they_were(saved, layout, template or {}) if replicate else placement.on_host
    template = device_axes.unstacked(template or {}, saved)
    templates.check(template, saved, everything, location)
    return templates.rebuild_entries(template, saved, everything, place)


def get_latest_checkpoint(ckpt_dir: Location) -> str | None:
    """The path of the good checkpoint with the highest step, or None if the folder has never been used.

    Damaged files are skipped with a warning. It raises if all the checkpoints are damaged.
    """
    folder = Folder(stores.store_at(ckpt_dir))
    with explaining_read_errors(os.fspath(ckpt_dir)):
        search = folder.newest(CheckpointFile.verify)
    search.warn_of_damage()
    return folder.store.locate(search.found[0].file_name) if search.found else None
