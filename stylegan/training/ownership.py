"""Checks that a command may continue the run that it finds: the id, the data and the starting network must match.

Each check raises InputError, and none writes anything.
"""

import contextlib
import functools
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from PIL import Image

from stylegan import parallel
from stylegan.checkpoint import RunCheckpointer
from stylegan.config import Config, keys
from stylegan.data import Dataset, OtherDataError
from stylegan.errors import InputError
from stylegan.interop import read_network
from stylegan.io import stores
from stylegan.io.mounts import LimitedStore
from stylegan.io.stores import DiskStore
from stylegan.io.time_limit import TimeLimit
from stylegan.run_files import Identity, RunFiles
from stylegan.run_files.identity import checkpoint_dir_in, saved_config
from stylegan.run_files.moving import is_same_folder
from stylegan.training.command import Command
from stylegan.training.resolved_config import changes, hyperparameters
from stylegan.training.resume import ORIGIN_ENTRIES, Progress, origin_of, without_secrets
from stylegan.training.run_dir import RunDir

_OWN_STORE = "Give each run a checkpoint.dir of its own."
_BRANCH = "To branch off a run, name it in checkpoint.resume_from of a new run_dir."
_IMAGES_AT_ONCE = 256


class AnotherRunError(InputError):
    """The command's data or starting network differs from that of the run which it would continue."""


@parallel.first_host_only
def check_id(run_dir: RunDir) -> None:
    """Refuse a checkpoint store that holds the checkpoints of another run or another program."""
    found, place = run_dir.found, run_dir.store.root
    if not (stored := found.checkpoint):
        return
    if "run_dir" not in stored.config:
        raise InputError(f"The checkpoints in {place} are not this trainer's. Choose another place for the run.")
    if found.in_folder and found.in_folder.has_saved and not found.is_own:
        raise InputError(
            f"{place} holds another run, {stored.run_id} of {stored.config['run_dir']}. The one in {run_dir.path} is "
            f"{found.in_folder.id}. {_OWN_STORE} {_BRANCH}"
        )


@parallel.first_host_only
def check_not_shared(run_dir: RunDir) -> None:
    """Refuse a checkpoint store that another run folder on this machine also uses, as after `cp -r`."""
    found, place = run_dir.found, run_dir.store.root
    if not run_dir.is_elsewhere:
        return
    # A new folder may continue a stored run, as on a new machine. A copy may not, since its original would change.
    others = [] if stores.is_remote(place) else [Path(place), *Path(place).parents]
    if found.in_folder and found.in_folder.folders[-1:] != [str(run_dir.path.resolve())]:
        others += [Path(each.folders[-1]) for each in (found.in_folder, found.in_store) if each and each.folders]
    for other in others:
        with contextlib.suppress(OSError):
            if TimeLimit(run_dir.config.checkpoint.timeout_seconds)(_is_other_owner, other, run_dir):
                raise InputError(
                    f"{place} has the checkpoints of the run folder {other}, so training {run_dir.path} would change "
                    f"that run. {_OWN_STORE} {_BRANCH}"
                )


def _is_other_owner(folder: Path, run_dir: RunDir) -> bool:
    config, stored = saved_config(DiskStore(folder)), run_dir.found.checkpoint
    if "checkpoint" not in config or is_same_folder(folder, run_dir.path):
        return False
    theirs, ours = checkpoint_dir_in(config) or str(RunFiles(folder).checkpoints), run_dir.store.root
    is_same_store = theirs.rstrip("/") == ours or is_same_folder(theirs, ours)
    identity = Identity.in_folder(DiskStore(folder))
    return is_same_store and identity is not None and (stored is None or identity.id in (stored.run_id, ""))


@parallel.first_host_only
def check_nothing_is_missing(run_dir: RunDir, own: Progress | None, *, is_repeat: bool) -> None:
    """Refuse to start if the run's checkpoints are missing, as when a drive is unmounted or `checkpoint.dir` changed.

    Otherwise the run would silently start again from the beginning, or from an earlier step.
    """
    found, place, step = run_dir.found, run_dir.store.root, own.step if own else 0
    has_moved = found.place_before not in (None, place)
    if has_moved and (reached := _newest_step_in(found.place_before, run_dir.config)) > step:
        raise InputError(
            f"The run in {run_dir.path} has reached step {reached} in {found.place_before}, but checkpoint.dir now "
            f"names a place at step {step}. Put the key back, copy the checkpoints over, or pass --go-back-to {step}."
        )
    if found.in_folder and found.in_folder.has_saved and (not own or (found.store_is_empty and not has_moved)):
        where = f" Its last start kept them in {found.place_before}." if has_moved else ""
        way_on = f"pass --go-back-to {step} for the one in the run folder" if own else "choose a new run_dir"
        way_on += "" if is_repeat else ", or pass --start-over"
        raise InputError(
            f"The run in {run_dir.path} has saved checkpoints, but {place} has none.{where} If that is on a drive, "
            f"mount it, and if they have moved, set checkpoint.dir. If they are lost, {way_on}."
        )


def _newest_step_in(place: Any, config: Config) -> int:
    """The step of the newest checkpoint in `place`, or 0 if it has none or cannot be read, like a deleted bucket."""
    seconds = config.checkpoint.timeout_seconds
    with contextlib.suppress(InputError):
        tree = RunCheckpointer.newest_in(LimitedStore(stores.store_at(place, seconds), seconds))
        return tree["step"] if tree else 0
    return 0


@parallel.first_host_only
def check_adoption(run_dir: RunDir, values: keys.Values, own: Progress | None, *, starts_over: bool) -> None:
    """Refuse to take over another run folder's run in `checkpoint.dir`, unless it would continue unchanged.

    This raises if the hyperparameters differ from the stored run's, or if the command would start that run over.
    """
    stored = run_dir.found.checkpoint
    if not stored or run_dir.found.is_own or not run_dir.is_elsewhere:
        return
    lines = []
    # The first checkpoint of a branch still has the config of the run that it was taken from.
    if own and not (values["checkpoint.resume_from"] and own.parent and own.parent["step"] == own.step):
        if own.parent and own.parent["key"] == "init.source":
            values = {**values, "init.source": run_dir.config.init.source and own.config["init.source"]}
        compared = {*hyperparameters(values), "init.source"}
        lines = [line for key, line in changes(own.config, values).items() if key in compared]
    if lines or starts_over:
        heading = f"checkpoint.dir, {run_dir.store.root}, holds the run of {stored.config['run_dir']}, not of"
        raise InputError(
            "\n  ".join([f"{heading} {run_dir.path}.", *lines])
            + f"\n{_OWN_STORE} To continue that run here, use its config, or pass --go-back-to {stored.step}."
        )


def check_origin(run_dir: RunDir, own: Progress) -> None:
    """Refuse an `init.source` or `checkpoint.resume_from` that the run did not begin from. Call it on every host."""
    given = keys.values_of(run_dir.config)
    for key in ("checkpoint.resume_from", "init.source"):
        if not parallel.on_first_host(functools.partial(_is_origin, key, given[key], own, run_dir.identity.id)):
            began = f"{own.parent['key']} {own.parent['source']}" if own.parent else own.config["init.source"]
            place = "checkpoint.dir and run_dir" if run_dir.is_elsewhere else "run_dir"
            raise AnotherRunError(
                f"{key} is {without_secrets(given)[key]}, but the run in {run_dir.store.root} began from "
                f"{began or 'new weights'}. Choose a new {place} to begin from that, or unset the key to continue."
            )


def _is_origin(key: str, source: str | None, own: Progress, run_id: str) -> bool:
    """Whether `source`, the value of the config key `key`, is unset or names the network that the run began from.

    If `source` is the name that the run recorded, the file need not exist any more. Otherwise the file is read and
    compared with the run's record of that network.
    """
    parent = own.parent if own.parent and own.parent["key"] == key else {}
    known = [name for name in (own.config[key], parent.get("source")) if name]
    if source is None or without_secrets({key: source})[key] in known:
        return True
    network = origin_of(read_network(source, only=ORIGIN_ENTRIES))
    if key == "checkpoint.resume_from" and network["run_id"] == run_id:
        return True  # a backup of this very run
    if parent.get("weights"):
        return network["weights"] == parent["weights"]
    # An earlier release kept no hash of the weights.
    if parent.get("run_id"):
        return (network["run_id"], network["step"]) == (parent["run_id"], parent["step"])
    return PurePath(source).name in (PurePath(name).name for name in known)


def check_data(
    run_dir: RunDir, dataset: Dataset, so_far: Progress, command: Command, *, is_imported: bool, is_confirmed: bool
) -> None:
    """Refuse a dataset if most of its images are not those that the run was trained on. Every host must call this.

    A checkpoint of an earlier release can tell that the images have changed, but not by how much. In that case the
    dataset is accepted only if the grid in the run's `reals.png` shows that they are mostly the same, or if
    `is_confirmed` is true because the user passed --go-back-to.
    """
    info, saved = dataset.info, so_far.dataset
    try:
        is_unknown = bool(info.fingerprint and saved.fingerprint) and info.difference_from(saved) is None
        if (
            is_unknown
            and not is_confirmed
            and not parallel.on_first_host(lambda: _shows(run_dir, dataset, saved.count))
        ):
            raise OtherDataError(
                f"The run was trained on {saved.count:,} images, which are not just these {info.count:,}. If they are "
                f"mostly the same, pass --go-back-to {so_far.step}."
            )
        info.check_resume(saved)
    except OtherDataError as error:
        source = run_dir.config.checkpoint.resume_from if is_imported else None
        source = source or (str(run_dir.path) if run_dir.found.is_own else run_dir.store.root)
        place = "run_dir and checkpoint.dir" if run_dir.is_elsewhere else "run_dir"
        raise AnotherRunError(
            f"{error} Other data is another run, so choose a new {place}. To fine-tune this run on it:\n"
            f"  {command.fine_tuning(run_dir.config, source)}"
        ) from None
    except InputError as error:
        raise AnotherRunError(str(error)) from None


def _shows(run_dir: RunDir, dataset: Dataset, count_then: int) -> bool:
    """Whether the run's `reals.png` shows that `dataset` is mostly the images that the run was trained on.

    `reals.png` is a grid of training images. The share of them still in `dataset` estimates how many images the old and
    the new dataset have in common. That must be over half of each. The old dataset had `count_then` images.
    """
    info = dataset.info
    try:
        with Image.open(run_dir.files.reals) as picture:
            grid = np.asarray(picture)
        cells = grid.reshape(grid.shape[0] // info.height, info.height, -1, info.width, info.channels).swapaxes(1, 2)
    except (OSError, ValueError):
        return False
    shown = {cell.tobytes() for row in cells for cell in row}
    missing = shown.copy()
    for start in range(0, len(dataset), _IMAGES_AT_ONCE):
        images = dataset.images(np.arange(start, min(start + _IMAGES_AT_ONCE, len(dataset))))
        missing -= {image.tobytes() for image in images}
    return run_dir.found.is_own and 2 * count_then * (1 - len(missing) / len(shown)) > max(count_then, info.count)
