"""Giving each job of a cluster's job array, or each trial of a sweep, its own run and checkpoint folders."""

import os
import re

from stylegan.config import Config
from stylegan.errors import InputError

_VARIABLE = re.compile(r"\$\{(\w+)\}")


def with_own_folders(config: Config) -> Config:
    """Fill in each `${NAME}` of `run_dir` and `checkpoint.dir` from the environment.

    Under `wandb agent`, the trial's id is appended as a subfolder to each path that does not already contain it.
    """
    directory = config.checkpoint.dir and _filled("checkpoint.dir", config.checkpoint.dir)
    checkpoint = config.checkpoint.model_copy(update={"dir": directory})
    return config.model_copy(update={"run_dir": _filled("run_dir", config.run_dir), "checkpoint": checkpoint})


def _filled(key: str, location: str) -> str:
    if unset := [name for name in _VARIABLE.findall(location) if not os.environ.get(name)]:
        raise InputError(f"{key} is {location}, but the environment variable {unset[0]} is not set.")
    location = _VARIABLE.sub(lambda match: os.environ[match[1]], location)
    trial = os.environ.get("WANDB_SWEEP_ID") and os.environ.get("WANDB_RUN_ID")
    return f"{location.rstrip('/')}/{trial}" if trial and trial not in location else location
