"""Whose checkpoints a run may take. A run is known by its id, which its events and its checkpoints both hold."""

from pathlib import Path
from typing import Any

import yaml

from stylegan import parallel
from stylegan.checkpoint import kept_in
from stylegan.config import keys
from stylegan.errors import InputError
from stylegan.training.resolved_config import LENGTH_KEYS, LOCAL_KEYS, changes
from stylegan.training.resume import Progress, saved_values
from stylegan.training.run_dir import RunDir


@parallel.first_host_only
def check_ownership(run_dir: RunDir, values: keys.Values, so_far: Progress | None, go_back_to: int | None) -> None:
    """Refuse another run's checkpoints, and a place that is behind the one which this run used before."""
    place_before = _place_before(run_dir)
    if stored := run_dir.stored():
        _check_same_run(run_dir, values, stored, go_back_to, place_before)
    if go_back_to is None and place_before not in (None, run_dir.checkpoints.store.root):
        step = so_far.step if so_far else 0
        reached = max((each.step or 0 for each in kept_in(place_before) if each.can_resume), default=0)
        if reached > step:
            raise InputError(
                f"The run in {run_dir.path} has reached step {reached} in {place_before}, but checkpoint.dir now names "
                f"a place at step {step}. Put the key back, copy the checkpoints over, or pass --go-back-to {step}."
            )


def _check_same_run(
    run_dir: RunDir, values: keys.Values, stored: dict[str, Any], go_back_to: int | None, place_before: str | None
) -> None:
    events, place = run_dir.record.events, run_dir.checkpoints.store.root
    if "run_dir" not in stored.get("config", {}):
        raise InputError(f"The checkpoints in {place} are not this trainer's. Choose another place for the run.")
    saved, theirs = saved_values(stored["config"]), stored["meta"].get("run_id")
    ours = None if events.has_never_saved() else events.run_id()
    if ours and theirs:
        if ours != theirs:
            raise InputError(
                f"{place} holds another run, {theirs} of {saved['run_dir']}. The one in {run_dir.path} is {ours}. Give "
                "each run a checkpoint.dir of its own. To branch off that run, set checkpoint.resume_from in a new one."
            )
        return
    has_used_it = place_before == place and not events.has_never_saved()
    is_imported = values["checkpoint.resume_from"] and not theirs
    if not run_dir.checkpoints.is_elsewhere or has_used_it or is_imported or go_back_to:
        return
    # A folder with no run of its own continues the stored one, if that is what its config describes.
    lines = [line for key, line in changes(saved, values).items() if not key.startswith(LOCAL_KEYS + LENGTH_KEYS)]
    if lines or go_back_to == 0:
        heading = f"checkpoint.dir, {place}, holds the run of {saved['run_dir']}, not of {run_dir.path}."
        raise InputError(
            "\n  ".join([heading, *(lines if go_back_to is None else [])])
            + "\nGive each run a checkpoint.dir of its own. To continue that run here, use its config, or pass "
            f"--go-back-to {stored['step']} once."
        )


def _place_before(run_dir: RunDir) -> str | None:
    """Where the folder's last start kept its checkpoints. None if it has had no start."""
    try:
        directory = yaml.safe_load(run_dir.config_file.read_bytes())["checkpoint"]["dir"]
    except (OSError, yaml.YAMLError, TypeError, KeyError, RecursionError):
        return None
    place = str(directory or run_dir.path / "checkpoints")
    return place.rstrip("/") if "://" in place else str(Path(place).absolute())
