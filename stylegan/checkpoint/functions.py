"""Save, find and load a GAN's state in three calls, with no object to keep."""

import os
from collections.abc import Mapping
from typing import Any

from stylegan import parallel
from stylegan.checkpoint import placement, sources
from stylegan.checkpoint.checkpointer import Checkpointer
from stylegan.checkpoint.decoding import CheckpointFile
from stylegan.checkpoint.folder import Folder, explaining_read_errors
from stylegan.io import stores
from stylegan.io.stores import Location
from stylegan.io.trees import Selection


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
    pl_mean: Any,
    **extras: Any,
) -> str:
    """Write `ckpt_<step>.pickle` atomically, keep the newest `keep`, and return the path.

    Leaves that have a device axis lose it. `config` may be a dict, a pydantic model, a dataclass or an argparse
    Namespace, and is stored as plain data. Each of `extras` becomes an entry of its own.
    """
    meta = extras.pop("meta", None)
    entries = {
        "config": config,
        "state_G": state_G,
        "state_D": state_D,
        "params_ema_G": params_ema_G,
        "pl_mean": pl_mean,
        "z_latent_anchors": z_latent_anchors,
        **extras,
    }
    with Checkpointer(ckpt_dir, keep=keep, replicated=True) as checkpointer:
        return checkpointer.save(parallel.unreplicate(step), entries, meta=meta, required=True)


def load_checkpoint(
    filename: Location, replicate: bool = True, *, template: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Read a checkpoint as a dict, checking every byte.

    Args:
        filename: A checkpoint, or any other source that `read_checkpoint` takes.
        replicate: Whether each array outside `config` and `meta` is copied to every device, behind a device axis.
        template: Objects by entry name, such as `{"state_G": a_train_state}`, replicated or not, or their shapes
            from `jax.eval_shape`. Those entries are checked against them and come back as the same types.
    """
    place = placement.on_each_device if replicate else placement.on_host
    return sources.load(filename, Selection(), template or {}, place)


def get_latest_checkpoint(ckpt_dir: Location) -> str | None:
    """The path of the good checkpoint with the highest step, or None if the folder has never been used.

    Damaged files are named in a warning and passed over. If there is no other kind, that is an error.
    """
    folder = Folder(stores.store_at(ckpt_dir))
    with explaining_read_errors(os.fspath(ckpt_dir)):
        search = folder.newest(CheckpointFile.verify)
    search.warn_of_damage()
    return folder.store.locate(search.found[0].file_name) if search.found else None
