"""Giving each job of an array, or each trial of a sweep, folders of its own."""

import os
import re

from stylegan.config import Config
from stylegan.errors import InputError

_VARIABLE = re.compile(r"\$\{(\w+)\}")


def with_own_folders(config: Config) -> Config:
    """`${NAME}` in `run_dir` or `checkpoint.dir` is that variable. A trial of `wandb agent` always gets its id."""
    directory = config.checkpoint.dir and _filled("checkpoint.dir", config.checkpoint.dir)
    checkpoint = config.checkpoint.model_copy(update={"dir": directory})
    return config.model_copy(update={"run_dir": _filled("run_dir", config.run_dir), "checkpoint": checkpoint})


def _filled(key: str, location: str) -> str:
    if unset := [name for name in _VARIABLE.findall(location) if not os.environ.get(name)]:
        raise InputError(f"{key} is {location}, but the environment variable {unset[0]} is not set.")
    location = _VARIABLE.sub(lambda match: os.environ[match[1]], location)
    trial = os.environ.get("WANDB_SWEEP_ID") and os.environ.get("WANDB_RUN_ID")
    return f"{location.rstrip('/')}/{trial}" if trial and trial not in location else location
